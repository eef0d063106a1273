"""Changes that have come from another machine, with their files' contents."""

import os
import re
from collections.abc import Callable, Iterable

from sandboxer.errors import InputError
from sandboxer.team.wire import Edit, decoded
from sandboxer.workspace.local_tree import MOST_DEPTH
from sandboxer.workspace.tree import Change, Stale

_LONGEST_NAME = 255
_unclean = re.compile(r"(^|/)\.{0,2}(/|\Z)|\0").search


def check_path(path: str) -> None:
    if _unclean(path) or path.count("/") >= MOST_DEPTH:
        raise InputError(f"{path[:200]!r} is not a plain path of up to {MOST_DEPTH} levels.")
    if max(map(len, os.fsencode(path).split(b"/"))) > _LONGEST_NAME:
        raise InputError(f"{path[:200]!r} has a name of over {_LONGEST_NAME} bytes.", "Rename it.")


class Parcel:
    """A `Tree` that can only be read. `read` stands in for the edits' own data."""

    def __init__(self, edits: list[Edit], read: Callable[[str], Iterable[bytes]] | None = None) -> None:
        self._changes = {change.path: change for change in map(Edit.change, edits)}
        self._data = {decoded(edit.path): edit.data for edit in edits}
        self._read = read
        for path in self._changes:
            check_path(path)

    def changes(self) -> list[Change]:
        return [self._changes[path] for path in sorted(self._changes)]

    def read(self, path: str) -> Iterable[bytes]:
        if self._read:
            return self._read(path)
        if (data := self._data.get(path)) is None:
            raise Stale(path)
        return [data]

    def apply(self, change: Change, data: Iterable[bytes]) -> None:
        raise Stale(change.path)
