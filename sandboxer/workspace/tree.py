"""All that the sync needs of either side. The values are plain, so a tree can sit across a stream."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

UNREAD = "\0unread"
"""The content of a file that lies beyond its tree's size limit. No link can have this target."""


class Entry(NamedTuple):
    kind: Literal["file", "folder", "link", "special"]
    mode: int = 0
    size: int = 0
    content: str = ""
    """A file's SHA-256, or a link's target."""
    modified_ns: int = 0


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None


class Stale(Exception):
    """A tree no longer holds what it last reported."""


class Tree(Protocol):
    def changes(self) -> list[Change]:
        """What others changed since the last call. The first call lists everything."""

    def read(self, path: str) -> Iterable[bytes]:
        """A file's contents, or `Stale`."""

    def apply(self, change: Change, data: Iterable[bytes]) -> None:
        """Make one change in one step; `Stale` unless the path still holds `change.old`.

        A folder is only ever made or removed, never swapped for something else.
        """


EMPTY_FILE = Entry("file", 0o444, 0, hashlib.sha256().hexdigest())


def same(one: Entry | None, other: Entry | None) -> bool:
    """As in git, times don't count, and of the mode only whether a file is executable."""
    if one is None or other is None:
        return one is other
    if one.kind == other.kind == "file" and (one.mode ^ other.mode) & 0o100:
        return False
    return one.kind == other.kind and one.content == other.content


def is_kind(entry: Entry | None, kind: str) -> bool:
    return entry is not None and entry.kind == kind


def is_setuid(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "file" and bool(entry.mode & 0o6000)


def contents(tree: Tree, path: str, entry: Entry | None) -> Iterator[bytes]:
    """The very bytes that `entry` describes, or `Stale` before the end: what was judged is what travels."""
    if entry is None or entry.kind != "file":
        return
    digest, size = hashlib.sha256(), 0
    for chunk in tree.read(path) if entry.size else ():
        size += len(chunk)
        if size > entry.size:
            raise Stale(path)
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != entry.content:
        raise Stale(path)
