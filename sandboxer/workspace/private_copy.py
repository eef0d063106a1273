"""A copy on this machine: its slot, its two trees and the sync between them."""

import itertools
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from sandboxer.errors import SandboxError
from sandboxer.workspace.local_tree import CopyTree, HostTree
from sandboxer.workspace.paths import lineage, stamp_of
from sandboxer.workspace.slot import Slot
from sandboxer.workspace.sync import MOST_BYTES_OUT, Sync
from sandboxer.workspace.tree import Change, is_kind

MOST_FILES = 500_000
MOST_BYTES = 4 << 30
_NEARLY_FULL = 1 << 20

_generations = itertools.count()


class PrivateCopy:
    def __init__(self, root: str, copies: Path, dry: bool, whole: bool) -> None:
        self.whole = whole
        """Whether it takes in dependency folders that are not sealed."""
        self.generation = next(_generations)
        """Moves on when a mount point in the copy is replaced, which undoes the mount."""
        self._mount_points: frozenset[str] = frozenset()
        self._reusable = False
        with ExitStack() as stack:
            self._slot = Slot(copies, root)
            stack.callback(lambda: self._slot.release(self._reusable))
            self.host = HostTree(root, self._slot.staging, MOST_BYTES)
            stack.callback(self.host.close)
            self.tree = CopyTree(str(self._slot.tree), self._slot.staging, MOST_BYTES + MOST_BYTES_OUT)
            stack.callback(self.tree.close)
            if whole:
                self.host.unentered = self.tree.unentered = frozenset()
            self.sync = Sync(self.host, self.tree, dry)
            self._resources = stack.pop_all()
        self.scratch = self._slot.staging.folder
        self.root_stamp = stamp_of(os.fstat(self.host.handle))

    def focus(self, tops: frozenset[str], sealed: frozenset[str], hidden: frozenset[str]) -> None:
        self.host.focus(tops, sealed)
        self._mount_points = tops | sealed | hidden

    def carry_in(self, busy: bool) -> None:
        if self.sync.unread or len(self.sync.host_entries) > MOST_FILES:
            raise SandboxError(
                f"The folders to copy from {self.host.root} hold more than {MOST_FILES:,} files "
                f"or {MOST_BYTES >> 30} GiB.",
                "Grant narrower folders with `--write`, or clear out build output.",
            )
        if not self._mount_points.isdisjoint(self.sync.carry_in(busy)):
            self.generation = next(_generations)

    def why_no_room(self, changes: list[Change]) -> str | None:
        """A hook that met a full disk may have cut files short, and a full project would take only a part."""
        if _lacks_room(self.tree.root, _NEARLY_FULL):
            return "discarded: the disk that holds sandboxer's state is full"
        if _lacks_room(self.host.root, sum(new.size for _, _, new in changes if new)):
            return "discarded: the project's disk has no room for the run's changes"
        return None

    def source_of(self, top: str) -> str | None:
        """Where the copy of a granted folder is, provided that only folders lie on the way."""
        if all(is_kind(self.sync.copy_entries.get(step), "folder") for step in lineage(top) if step):
            return str(self._slot.tree / top)
        return None

    def close(self, reusable: bool) -> None:
        self._reusable = reusable
        self._resources.close()


def _lacks_room(folder: str, size: int) -> bool:
    usage = shutil.disk_usage(folder)
    return usage.total > 0 and usage.free < size  # Some network file systems report no sizes.
