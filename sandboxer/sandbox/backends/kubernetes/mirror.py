"""Keeps a pod's volume like the host's side of each mount, and brings hooks' writes back to that side.

It is no filter. A writable mount is one of sandboxer's private folders, and what lands there reaches the
user's tree only as on any other backend. Where both sides changed a path, the host's version stays.
"""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sandboxer.errors import SandboxError
from sandboxer.runner import frames
from sandboxer.sandbox.backends.kubernetes.files import (
    MOST_BYTES,
    MOST_ENTRIES,
    Link,
    MountTree,
    WritableTree,
    alike,
    mount_tree,
)
from sandboxer.sandbox.backends.kubernetes.layout import Place
from sandboxer.stamps import Stamps
from sandboxer.workspace.local_tree import MOST_DEPTH
from sandboxer.workspace.paths import READ, lineage, split, within
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import UNREAD, Entry, is_kind

_BATCH = 500
_TRIES = 3
_LONGEST_PATH = 4096
# Of all the paths and links' targets in one mount. The server holds them, and hooks choose them.
_MOST_LETTERS = 2**27
# Below this, sending a file whole costs less than the round trip after a wrong guess.
_LEAST_SAVING = 2**14


class Mirror:
    """Its owner does the locking. `stand_ins` are the contents for some targets, in place of the host's."""

    def __init__(self, link: Link, staging: Path, stand_ins: Mapping[str, bytes]) -> None:
        self._link, self._stand_ins = link, stand_ins
        self._staging = Staging(staging)
        self._folders: dict[int, _Folder] = {}
        self._files: dict[str, list[Place]] = {}
        self._stamps: dict[str, Stamps] = {}
        self.mounts_moved = False
        """A hook has renamed a folder with a mount inside, which only a new pod can put right."""

    def add(self, place: Place) -> None:
        assert place.mount.source
        if place.is_folder:
            tree = mount_tree(place.mount.source, self._staging, place.covered, place.mount.writable)
            self._folders[place.number] = _Folder(self._link, place.number, tree)
            self._link.say("mount", place.number, list(place.covered), place.mount.writable)
        elif place.mount.target in self._stand_ins:
            content = self._stand_ins[place.mount.target]
            self._write(place, 0o444, [content], len(content))
        else:
            self._files.setdefault(place.mount.source, []).append(place)

    def carry_in(self) -> None:
        """Sends nothing if nothing has changed."""
        for source, places in self._files.items():
            if source not in self._stamps or not self._stamps[source].fresh():
                self._stamps[source] = Stamps([source])
                self._send_file(source, places)
        if behind := [folder for folder in self._folders.values() if not folder.carry_in()]:
            # What a running hook has done may be in the way.
            self.carry_out()
            for folder in behind:
                folder.carry_in()

    def carry_out(self) -> None:
        self._link.say("changes")
        count = 0
        while batch := self._link.hear():
            if (count := count + len(batch)) > 2 * MOST_ENTRIES:
                raise _too_large("The folders that hooks write")
            for number, path, entry in batch:
                self._folders[number].note(path, _checked(entry))
        self.mounts_moved |= any(self._link.hear())
        for folder in self._folders.values():
            folder.carry_out()

    def close(self) -> None:
        while self._folders:
            self._folders.popitem()[1].tree.close()
        self._staging.close()

    def _send_file(self, source: str, places: list[Place]) -> None:
        for place in places if os.path.isfile(source) else ():
            with open(os.open(source, READ), "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_size > MOST_BYTES:
                    raise _too_large(source)
                chunks = iter(partial(file.read, frames.CHUNK), b"")
                self._write(place, status.st_mode & 0o777 | 0o400, chunks, status.st_size)
        self._link.say("failures")
        self._link.hear()

    def _write(self, place: Place, mode: int, chunks: Iterable[bytes], size: int) -> None:
        self._link.say("write", place.number, mode)
        self._link.send_file(chunks, 0, size)


class _Folder:
    """A path waits in `_inward` or `_outward` until it has got across.

    The first try takes a file that is longer for one that was appended to. Its digest shows if that is wrong.
    """

    def __init__(self, link: Link, number: int, tree: MountTree) -> None:
        self._link, self._number, self.tree = link, number, tree
        self._writable = isinstance(tree, WritableTree)
        self._pod: dict[str, Entry] = {}
        self._pod_bytes = self._pod_letters = 0
        self._inward: set[str] = set()
        self._outward: set[str] = set()
        tree.on_entry = self._check_host_size

    def carry_in(self) -> bool:
        """Whether all got across."""
        for attempt in range(_TRIES):
            self._look_at_host()
            if self._inward:
                self._send(whole=attempt > 0)
            if not self._inward:
                return True
        return False

    def _check_host_size(self, entry: Entry) -> None:
        if entry.content == UNREAD or len(self.tree) > MOST_ENTRIES:
            raise _too_large(self.tree.root)

    def _look_at_host(self) -> None:
        for path, old, new in self.tree.changes():
            if not alike(old, new) and not (is_kind(new, "special") and alike(new, self._pod.get(path))):
                self._inward.add(path)
                self._outward.discard(path)

    def _shown(self, path: str) -> Entry | None:
        """A socket or a FIFO is of no use on another machine."""
        entry = self.tree.entry(path)
        return None if is_kind(entry, "special") else entry

    def _send(self, whole: bool) -> None:
        steps = _in_order({path: self._shown(path) for path in self._inward})
        if self._writable:
            self._link.say("scan", self._number)
        for path, entry in steps:
            start = 0 if whole else _saving(self._pod.get(path), entry)
            self._link.say("put", self._number, path, entry, start)
            if entry and entry.kind == "file":
                self._link.send_file(self.tree.read(path), start, entry.size)
        self._link.say("failures")
        self._inward.intersection_update(self._link.hear())
        for path, entry in steps:
            if path not in self._inward:
                self._store(path, entry)

    def note(self, path: str, entry: Entry | None) -> None:
        names = path.split("/")
        unsafe = {"", ".", ".."}.intersection(names) or "\0" in path or len(names) > MOST_DEPTH + 1
        if unsafe or not self._writable or within(path, self.tree.covered):
            raise frames.ProtocolError("a change outside the writable mounts")
        if not alike(self._pod.get(path), entry) and path not in self._inward:
            self._outward.add(path)
        self._store(path, entry)
        too_many = len(self._pod) > MOST_ENTRIES or self._pod_letters > _MOST_LETTERS
        if too_many or len(path) > _LONGEST_PATH or (entry and entry.content == UNREAD):
            raise _too_large(self.tree.root)

    def _store(self, path: str, entry: Entry | None) -> None:
        if old := self._pod.pop(path, None):
            self._pod_bytes -= old.size
            self._pod_letters -= len(path) + len(old.content)
        if entry:
            self._pod[path] = entry
            self._pod_bytes += entry.size
            self._pod_letters += len(path) + len(entry.content)

    def carry_out(self) -> None:
        for whole in (False, True):
            if not self._outward:
                return
            if self._pod_bytes > MOST_BYTES:
                raise _too_large(self.tree.root)
            self._look_at_host()
            self._settle_folders()
            steps, self._outward = _in_order({path: self._pod.get(path) for path in self._outward}), set()
            for first in range(0, len(steps), _BATCH):
                self._fetch(steps[first : first + _BATCH], whole)

    def _settle_folders(self) -> None:
        """A hook's new file brings back a folder that the host removed, but not one that it replaced."""
        for path in [path for path in self._outward if path in self._pod] if self._inward else ():
            above = self._inward.intersection(lineage(split(path)[0]))
            kinds = {entry.kind for step in above if (entry := self.tree.entry(step))}
            if kinds - {"folder"}:
                self._outward.discard(path)
                self._inward.add(path)
            else:
                self._inward -= above
                self._outward |= above

    def _fetch(self, steps: list[tuple[str, Entry | None]], whole: bool) -> None:
        starts = {path: 0 if whole else _saving(self.tree.entry(path), entry) for path, entry in steps}
        if files := [(path, starts[path], it.size) for path, it in steps if it and it.kind == "file"]:
            self._link.say("get", self._number, files)
        for path, entry in steps:
            if not self._link.take_file(self.tree, path, entry, starts[path]):
                # The host has put something in a folder that the hook did away with, or the file is in flux.
                kept = is_kind(self.tree.entry(path), "folder")
                (self._inward if kept else self._outward).add(path)


def _saving(held: Entry | None, new: Entry | None) -> int:
    """How much of a file need not travel, if it has only grown."""
    return held.size if held and new and _LEAST_SAVING <= held.size < new.size else 0


def _in_order(entries: dict[str, Entry | None]) -> list[tuple[str, Entry | None]]:
    """Removals from the leaves up, then the rest from the top down."""
    paths = sorted(entries)
    removed = [path for path in reversed(paths) if not entries[path]]
    return [(path, entries[path]) for path in (*removed, *filter(entries.get, paths))]


def _checked(fields: Any) -> Entry | None:
    if fields is None:
        return None
    entry = Entry(*fields)
    if (
        tuple(map(type, entry)) != (str, int, int, str, int)
        or entry.kind not in ("file", "folder", "link", "special")
        or entry.size < 0
        or len(entry.content) > _LONGEST_PATH
    ):
        raise frames.ProtocolError("a malformed entry")
    return entry


def _too_large(what: str) -> SandboxError:
    return SandboxError(
        f"{what} can't be mirrored to or from a pod: the limit is {MOST_ENTRIES:,} files and "
        f"{MOST_BYTES >> 30} GiB for each folder or file that is mounted.",
        "Clear out build output, or grant narrower folders.",
    )
