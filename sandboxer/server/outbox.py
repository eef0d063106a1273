"""Hooks' writes that are on their way to a member. An answer may be lost, so they wait for a receipt."""

import os
from pathlib import Path
from typing import IO

from sandboxer.team.wire import Batch, Edit, Losses
from sandboxer.workspace.tree import Change, Stale, Tree, contents

_INLINE_BYTES = 2**20
# Far more than can be under way at once. It bounds what a client that sends no receipts can cost.
_MOST_BATCHES = 64


class Outbox:
    """Each batch has a file of its own, since the copy moves on meanwhile. Its owner does the locking."""

    def __init__(self, folder: Path, batches: list[Batch], most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self.batches = {batch.id: batch for batch in batches}

    def add(self, changes: list[Change], tree: Tree, losses: Losses) -> list[Change]:
        """Returns those that it took. A file that a hook is changing again goes with a later batch."""
        name, taken = os.urandom(16).hex(), []
        self._folder.mkdir(exist_ok=True)
        try:
            with open(self._folder / name, "wb") as file:
                for change in changes:
                    start = file.tell()
                    try:
                        file.writelines(contents(tree, change.path, change.new))
                        taken.append(change)
                    except Stale:
                        file.truncate(file.seek(start))
        except OSError:
            self.remove(name)
            raise
        self.batches[name] = Batch(id=name, edits=list(map(Edit.of, taken)), losses=losses)
        return taken

    def give_up(self) -> list[Batch]:
        """Remove and return those that are damaged, and the oldest while there are too many."""
        lost, total = [], 0
        for number, batch in enumerate(reversed(self.batches.values())):
            file, size = self._folder / batch.id, _size(batch)
            total += size
            whole = file.exists() and file.stat().st_size == size
            if not whole or number >= _MOST_BATCHES or total > self._most_bytes:
                lost.append(batch)
        for batch in lost:
            self.remove(batch.id)
        return lost

    def offered(self) -> list[Batch]:
        return [
            batch.model_copy(update={"contents": (self._folder / name).read_bytes()})
            if _size(batch) <= _INLINE_BYTES
            else batch
            for name, batch in self.batches.items()
        ]

    def open(self, name: str) -> IO[bytes] | None:
        return open(self._folder / name, "rb") if name in self.batches else None

    def remove(self, name: str) -> None:
        self.batches.pop(name, None)
        (self._folder / name).unlink(missing_ok=True)


def _size(batch: Batch) -> int:
    return sum(edit.new.size for edit in batch.edits if edit.new)
