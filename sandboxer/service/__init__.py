"""All that commands and the library can ask for, behind one interface: on this machine or on a server."""
