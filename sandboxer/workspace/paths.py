"""Relative paths, and opening them without following links. The top of a tree is the empty path."""

import errno
import os
import stat
import unicodedata
from collections.abc import Container, Iterator
from contextlib import contextmanager

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Non-blocking, in case a FIFO has taken the file's place.
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM, errno.ENAMETOOLONG)

Stamp = tuple[int, ...]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it, ending with the top."""
    while path:
        yield path
        path = split(path)[0]
    yield ""


def within(path: str, folders: Container[str]) -> bool:
    return any(step in folders for step in lineage(path))


def relative(path: str, root: str) -> str | None:
    """An absolute path as seen from `root`, or None if it lies elsewhere."""
    return path[len(root) + 1 :] if f"{path}/".startswith(f"{root}/") else None


def fold(path: str) -> str:
    """One spelling for all that some file system takes for the same name."""
    if path.isascii():
        return path.lower()
    # HFS+ skips invisible formatting characters when it compares names.
    visible = "".join(letter for letter in path if unicodedata.category(letter) != "Cf")
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).casefold())


def stamp_of(status: os.stat_result) -> Stamp:
    """What tells one state of a file from the next. Inode numbers alone don't: they are reused at once."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size


def probe(path: str) -> Stamp:
    """The stamp of what an absolute path leads to; empty if that is nothing."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return ()


def status_in(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno in OUT_OF_REACH:
            return None
        raise


def open_folder(top: int, path: str) -> int:
    handle = os.open(".", FOLDER, dir_fd=top) if not path else top
    for name in path.split("/") if path else ():
        parent = handle
        try:
            if name == "..":
                raise OSError(errno.EACCES, "The path leaves the tree", path)
            handle = os.open(name, FOLDER, dir_fd=parent)
        finally:
            if parent != top:
                os.close(parent)
    return handle


@contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        os.close(handle)


def read_start(path: str, limit: int) -> bytes:
    """The first bytes of a regular file; nothing if it is missing or of another kind."""
    try:
        with closing(os.open(path, READ)) as handle:
            status = os.fstat(handle)
            return os.read(handle, min(limit, status.st_size)) if stat.S_ISREG(status.st_mode) else b""
    except OSError as error:
        if error.errno in (*OUT_OF_REACH, errno.ENXIO, errno.EOPNOTSUPP):
            return b""
        raise
