"""Sandboxes: their description, their backends, and the host's end of the stream to each."""
