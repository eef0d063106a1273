"""A tree's entries with a digest of them all, by which two machines see that they hold the same."""

import hashlib
import os
from collections.abc import Iterator, Mapping

from sandboxer.workspace.tree import Entry


def _mark(path: str, entry: Entry | None) -> int:
    """Equal for entries that are `same`."""
    if entry is None:
        return 0
    executable = entry.kind == "file" and bool(entry.mode & 0o100)
    text = f"{path}\0{entry.kind}\0{executable}\0{entry.content}"
    return int.from_bytes(hashlib.sha256(os.fsencode(text)).digest())


class Listing(Mapping[str, Entry]):
    """The digest is a sum, so a change costs the same in a tree of any size."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._sum = 0
        self.bytes = 0

    def put(self, path: str, entry: Entry | None) -> None:
        old = self._entries.pop(path, None)
        self._sum += _mark(path, entry) - _mark(path, old)
        self.bytes += (entry.size if entry else 0) - (old.size if old else 0)
        if entry:
            self._entries[path] = entry

    @property
    def digest(self) -> str:
        return f"{self._sum % 2**256:064x}"

    def __getitem__(self, path: str) -> Entry:
        return self._entries[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
