"""A folder for one private copy, held by one process at a time."""

import fcntl
import itertools
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from sandboxer.workspace.paths import FOLDER, closing, status_in
from sandboxer.workspace.staging import Staging


class Slot:
    """The first free numbered folder under `copies`."""

    def __init__(self, copies: Path, root: str) -> None:
        copies.mkdir(mode=0o700, parents=True, exist_ok=True)
        number, self._lock = _lock_first_free(copies)
        folder = copies.resolve() / str(number)
        self.tree = folder / "tree"
        self._closed_well = folder / "closed"
        (folder / "staging").mkdir(mode=0o700, parents=True, exist_ok=True)
        self.staging = Staging(folder / "staging")
        with closing(os.open(root, FOLDER)) as top:
            self.staging.sweep(top)
        try:
            self._closed_well.unlink()
        except FileNotFoundError:
            # The last holder was killed, and its sandbox may still be writing here.
            self._throw_away()
        self.tree.mkdir(mode=0o700, exist_ok=True)

    def release(self, reusable: bool) -> None:
        if reusable:
            self._closed_well.touch()
        else:
            self._throw_away()
        self.staging.close()
        os.close(self._lock)

    def _throw_away(self) -> None:
        with suppress(FileNotFoundError):
            self.tree.chmod(0o700)
            self.tree.rename(tempfile.mkdtemp(dir=self.staging.folder))
        _empty(self.staging.folder)


def _lock_first_free(copies: Path) -> tuple[int, int]:
    for number in itertools.count():
        handle = os.open(copies / f"{number}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(handle)
    return number, handle


def restore_access(parent: int, name: str, status: os.stat_result) -> None:
    needed = 0o700 if stat.S_ISDIR(status.st_mode) else 0o400
    if status.st_mode & needed != needed:
        # Python raises the last two if the name has become a link.
        with suppress(OSError, NotImplementedError, ValueError):
            os.chmod(name, stat.S_IMODE(status.st_mode) | needed, dir_fd=parent, follow_symlinks=False)


def remove_folder(folder: Path) -> None:
    _empty(folder)
    with suppress(OSError):
        folder.rmdir()


def _empty(folder: Path) -> None:
    """Delete what can be. Unlike `shutil.rmtree` this copes with any depth, by hoisting sub-folders."""
    with suppress(OSError), closing(os.open(folder, FOLDER)) as top:
        waiting = _clear(top, top)
        while waiting:
            name = waiting.pop()
            with suppress(OSError):
                with closing(os.open(name, FOLDER, dir_fd=top)) as handle:
                    waiting += _clear(handle, top)
                os.rmdir(name, dir_fd=top)


def _clear(folder: int, top: int) -> list[str]:
    """Delete a folder's files and move its folders to `top`. Returns their new names."""
    hoisted = []
    for name in os.listdir(folder):
        with suppress(OSError):
            if (status := status_in(folder, name)) and stat.S_ISDIR(status.st_mode):
                restore_access(folder, name, status)
                hoisted.append(os.urandom(16).hex())
                os.rename(name, hoisted[-1], src_dir_fd=folder, dst_dir_fd=top)
            else:
                os.unlink(name, dir_fd=folder)
    return hoisted
