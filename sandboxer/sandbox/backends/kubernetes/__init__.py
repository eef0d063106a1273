"""Sandboxes as pods, with no host path and no shared file system.

A pod has two containers. `hooks` holds the runner. `files` holds the keeper, which writes the volume that
`hooks` has mounted, mostly read-only. `keeper.py` and `files.py` are sent there, and the host distrusts them.
"""
