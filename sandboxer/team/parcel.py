"""Changes that have come from another machine, with their files' contents."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import IO

from sandboxer.errors import InputError
from sandboxer.team.wire import Edit
from sandboxer.workspace.local_tree import MOST_DEPTH
from sandboxer.workspace.paths import relative
from sandboxer.workspace.tree import Change, Stale

_LONGEST_NAME = 255
_CHUNK = 2**20
_unclean = re.compile(r"(^|/)\.{0,2}(/|\Z)|\0").search


def check_path(path: str) -> None:
    if _unclean(path) or path.count("/") >= MOST_DEPTH:
        raise InputError(f"{path[:200]!r} is not a plain path of up to {MOST_DEPTH} levels.")
    if max(map(len, os.fsencode(path).split(b"/"))) > _LONGEST_NAME:
        raise InputError(f"{path[:200]!r} has a name of over {_LONGEST_NAME} bytes.", "Rename it.")


def pieces(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    for place in range(start, end, _CHUNK):
        file.seek(place)
        yield file.read(min(_CHUNK, end - place))


class Parcel:
    """A `Tree` that can only be read.

    A `spool` stands in for the edits' own data. From its position on, it has their files' contents in order.
    """

    def __init__(self, edits: list[Edit], spool: IO[bytes] | None = None) -> None:
        self._changes: dict[str, Change] = {}
        self._data: dict[str, bytes | None] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        self._spool, offset = spool, spool.tell() if spool else 0
        for edit in edits:
            path, _, new = change = edit.change()
            check_path(path)
            self._changes[path], self._data[path] = change, edit.data
            self._spans[path] = offset, (offset := offset + max(0, new.size if new else 0))

    def inside(self, folder: str) -> "Parcel":
        """The changes within a folder, with their paths relative to it."""
        part = Parcel([], self._spool)
        for path, change in self._changes.items():
            if inner := relative(path, folder) if folder else path:
                part._changes[inner], part._data[inner] = change._replace(path=inner), self._data[path]
                part._spans[inner] = self._spans[path]
        return part

    def changes(self) -> list[Change]:
        return [self._changes[path] for path in sorted(self._changes)]

    def read(self, path: str) -> Iterable[bytes]:
        if self._spool:
            return pieces(self._spool, *self._spans[path])
        if (data := self._data.get(path)) is None:
            raise Stale(path)
        return [data]

    def apply(self, change: Change, data: Iterable[bytes]) -> None:
        raise Stale(change.path)
