"""The team server, and the web page that `sandboxer ui` shares with it. Needs the `server` extra."""
