"""Put a file in place in one step, leaving nothing behind in the tree if the process is killed."""

import errno
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from sandboxer.workspace.paths import FOLDER, closing, join, open_folder, split

_PREFIX = ".sandboxer-"
_JOURNAL = "journal"


class Staging:
    """A private folder in which a new file has its temporary name.

    A rename can't cross file systems. There the name has to be beside its target, so it is written down
    first, and `sweep` removes it after a crash.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._handle = os.open(folder, FOLDER)

    @cached_property
    def umask(self) -> int:
        """Found by trial, since `os.umask` would change it for all threads while it is read."""
        name = f"{_PREFIX}{uuid.uuid4().hex}"
        with closing(os.open(name, os.O_CREAT | os.O_EXCL, 0o777, dir_fd=self._handle)) as handle:
            os.unlink(name, dir_fd=self._handle)
            return ~os.fstat(handle).st_mode & 0o777

    def place_file(
        self, parent: int, path: str, data: Iterable[bytes], finish: Callable[[int], None], replace: bool
    ) -> None:
        """`finish` gets the open, complete file just before it takes its place, and may raise."""
        nameless = _open_nameless(parent)
        if nameless is None:
            with self._temporary_name(parent, path) as (folder, name):
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with closing(os.open(name, flags, 0o600, dir_fd=folder)) as handle:
                    _fill(handle, data)
                    finish(handle)
            return
        with closing(nameless):
            _fill(nameless, data)
            finish(nameless)
            source = f"/proc/self/fd/{nameless}"
            if not replace:
                os.link(source, split(path)[1], dst_dir_fd=parent)
                return
            with self._temporary_name(parent, path) as (folder, name):
                os.link(source, name, dst_dir_fd=folder)

    def replace_with_link(self, parent: int, path: str, target: str) -> None:
        with self._temporary_name(parent, path) as (folder, name):
            os.symlink(target, name, dir_fd=folder)

    def sweep(self, top: int) -> None:
        """Remove the temporary name that a killed process may have left in a tree."""
        with suppress(OSError):
            folder, name = split(os.readlink(_JOURNAL, dir_fd=self._handle))
            os.unlink(_JOURNAL, dir_fd=self._handle)
            with closing(open_folder(top, folder)) as parent:
                os.unlink(name, dir_fd=parent)

    def close(self) -> None:
        os.close(self._handle)

    @contextmanager
    def _temporary_name(self, parent: int, path: str) -> Iterator[tuple[int, str]]:
        """A name for the caller to create, which then replaces `path`."""
        name = f"{_PREFIX}{uuid.uuid4().hex}"
        folder = self._handle if self._can_rename_into(parent, name) else parent
        if folder == parent:
            os.symlink(join(split(path)[0], name), _JOURNAL, dir_fd=self._handle)
        try:
            yield folder, name
            os.rename(name, split(path)[1], src_dir_fd=folder, dst_dir_fd=parent)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            if folder == parent:
                os.unlink(_JOURNAL, dir_fd=self._handle)

    def _can_rename_into(self, parent: int, unused: str) -> bool:
        # Linux also refuses between two mounts of one device, and says so before it looks for the file.
        try:
            os.rename(unused, unused, src_dir_fd=self._handle, dst_dir_fd=parent)
        except OSError as error:
            if error.errno == errno.EXDEV:
                return False
        return os.fstat(parent).st_dev == os.fstat(self._handle).st_dev


def _open_nameless(parent: int) -> int | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=parent)
    return None


def _fill(handle: int, data: Iterable[bytes]) -> None:
    for chunk in data:
        while chunk:
            chunk = chunk[os.write(handle, chunk) :]
