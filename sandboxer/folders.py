"""Removing folders that hooks have written."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path


def remove_tree(path: Path) -> None:
    """Follows no link, and also deletes folders that a hook has made read-only."""
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for _, folders, _, parent in os.fwalk(path):
            for folder in folders:
                # A link is refused here, so that a running hook can't steer this to a folder of the user's.
                with suppress(OSError, ValueError, NotImplementedError):
                    os.chmod(folder, stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)
        shutil.rmtree(path)
