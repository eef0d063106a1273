"""The command line. `app.py` gathers the commands; each module here holds one group of them."""
