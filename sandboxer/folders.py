"""Scratch folders, and removing folders that hooks have written."""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, how)
        yield
    finally:
        os.close(handle)


@contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """It goes at the end or, if this process is killed, at the next `remove_abandoned_scratch`."""
    (home / "trials").mkdir(exist_ok=True)
    with ExitStack() as stack:
        with _locked(home / "trials", fcntl.LOCK_SH):
            folder = Path(tempfile.mkdtemp(dir=home / "trials"))
            stack.enter_context(_locked(folder, fcntl.LOCK_EX))
        stack.callback(remove_tree, folder)
        yield folder


def remove_abandoned_scratch(home: Path) -> None:
    with suppress(OSError), _locked(home / "trials", fcntl.LOCK_EX | fcntl.LOCK_NB):
        for folder in (home / "trials").iterdir():
            with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                remove_tree(folder)
