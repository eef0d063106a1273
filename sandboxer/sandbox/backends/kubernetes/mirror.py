"""Keeps a pod's volume like the host's side of each mount, and brings hooks' writes back to that side.

It is no filter. A writable mount is one of sandboxer's private folders, and what lands there reaches the
user's tree only as on any other backend. Where both sides changed a path, the host's version stays.
"""

import os
import stat
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sandboxer.errors import SandboxError
from sandboxer.runner import frames
from sandboxer.sandbox.backends.kubernetes.files import MOST_BYTES, MOST_ENTRIES, Link, MountTree
from sandboxer.sandbox.backends.kubernetes.layout import Place
from sandboxer.workspace.local_tree import MOST_DEPTH
from sandboxer.workspace.paths import READ, Stamp, probe, within
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import UNREAD, Entry, is_kind, same

_BATCH = 500
_TRIES = 3
_LONGEST_PATH = 4096


class Mirror:
    """Its owner does the locking. `stand_ins` are the contents for some targets, in place of the host's."""

    def __init__(self, link: Link, staging: Path, stand_ins: Mapping[str, bytes]) -> None:
        self._link, self._stand_ins = link, stand_ins
        self._staging = Staging(staging)
        self._folders: dict[int, _Folder] = {}
        self._files: dict[str, list[Place]] = {}
        self._stamps: dict[str, Stamp] = {}

    def add(self, place: Place) -> None:
        assert place.mount.source
        if place.is_folder:
            tree = MountTree(place.mount.source, self._staging, place.covered, place.mount.writable)
            self._folders[place.number] = _Folder(self._link, place.number, tree)
            self._link.say("mount", place.number, list(place.covered), place.mount.writable)
        elif place.mount.target in self._stand_ins:
            self._write(place, 0o444, [self._stand_ins[place.mount.target]])
        else:
            self._files.setdefault(place.mount.source, []).append(place)

    def carry_in(self) -> None:
        """Sends nothing if nothing has changed."""
        for source, places in self._files.items():
            if (stamp := probe(source)) != self._stamps.get(source):
                self._stamps[source] = stamp
                self._send_file(source, places)
        for folder in self._folders.values():
            folder.carry_in()

    def carry_out(self) -> None:
        self._link.say("changes")
        count = 0
        while batch := self._link.hear():
            if (count := count + len(batch)) > 2 * MOST_ENTRIES:
                raise _too_large("The folders that hooks write")
            for number, path, entry in batch:
                self._folders[number].note(path, _checked(entry))
        for folder in self._folders.values():
            folder.carry_out()

    def close(self) -> None:
        while self._folders:
            self._folders.popitem()[1].tree.close()
        self._staging.close()

    def _send_file(self, source: str, places: list[Place]) -> None:
        for place in places if os.path.isfile(source) else ():
            with open(os.open(source, READ), "rb") as file:
                mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode) & 0o777 | 0o400
                self._write(place, mode, iter(partial(file.read, frames.CHUNK), b""))
        self._link.say("failures")
        self._link.hear()

    def _write(self, place: Place, mode: int, chunks: Iterable[bytes]) -> None:
        offset = 0
        for chunk in chunks:
            self._link.say("write", place.number, mode, offset, chunk.decode("latin-1"))
            offset += len(chunk)
        self._link.say("write", place.number, mode, offset, "")


class _Folder:
    """A path waits in `_inward` or `_outward` until it has got across."""

    def __init__(self, link: Link, number: int, tree: MountTree) -> None:
        self._link, self._number, self.tree = link, number, tree
        self._pod: dict[str, Entry] = {}
        self._pod_bytes = 0
        self._inward: set[str] = set()
        self._outward: set[str] = set()

    def carry_in(self) -> None:
        for _ in range(_TRIES):
            self._look_at_host()
            if not self._inward:
                return
            self._send(_in_order({path: self.tree.entry(path) for path in self._inward}))

    def _look_at_host(self) -> None:
        for path, old, new in self.tree.changes():
            if (new and new.content == UNREAD) or len(self.tree) > MOST_ENTRIES:
                raise _too_large(self.tree.root)
            if not same(old, new):
                self._inward.add(path)
                self._outward.discard(path)

    def _send(self, steps: list[tuple[str, Entry | None]]) -> None:
        if self.tree.writable:
            self._link.say("scan", self._number)
        for path, entry in steps:
            self._link.say("put", self._number, path, entry)
            if entry and entry.kind == "file":
                self._link.send_file(self.tree.read(path), entry.size)
        self._link.say("failures")
        failed = self._inward.intersection(self._link.hear())
        for path, entry in steps:
            if path not in failed:
                self._store(path, entry)
            elif not entry and self.tree.writable and is_kind(self._pod.get(path), "folder"):
                # A hook has put something in the folder that the host removed.
                failed.remove(path)
                self._outward.add(path)
        self._inward = failed

    def note(self, path: str, entry: Entry | None) -> None:
        names = path.split("/")
        unsafe = {"", ".", ".."}.intersection(names) or "\0" in path or len(names) > MOST_DEPTH + 1
        if unsafe or not self.tree.writable or within(path, self.tree.covered):
            raise frames.ProtocolError("a change outside the writable mounts")
        if not same(self._pod.get(path), entry) and path not in self._inward:
            self._outward.add(path)
        self._store(path, entry)
        too_many = len(self._pod) > MOST_ENTRIES or len(path) > _LONGEST_PATH
        if too_many or (entry and entry.kind == "file" and entry.content == UNREAD):
            raise _too_large(self.tree.root)

    def _store(self, path: str, entry: Entry | None) -> None:
        if old := self._pod.pop(path, None):
            self._pod_bytes -= old.size
        if entry:
            self._pod[path] = entry
            self._pod_bytes += entry.size

    def carry_out(self) -> None:
        if not self._outward:
            return
        if self._pod_bytes > MOST_BYTES:
            raise _too_large(self.tree.root)
        self._look_at_host()
        steps, self._outward = _in_order({path: self._pod.get(path) for path in self._outward}), set()
        for start in range(0, len(steps), _BATCH):
            batch = steps[start : start + _BATCH]
            files = [(path, entry.size) for path, entry in batch if entry and entry.kind == "file"]
            if files:
                self._link.say("get", self._number, files)
            for path, entry in batch:
                if not self._link.take_file(self.tree, path, entry):
                    # The host has put something in a folder that the hook removed, or the file is in flux.
                    kept = not entry and is_kind(self.tree.entry(path), "folder")
                    (self._inward if kept else self._outward).add(path)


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
        or entry.kind not in ("file", "folder", "link")
        or entry.size < 0
        or len(entry.content) > _LONGEST_PATH
    ):
        raise frames.ProtocolError("a malformed entry")
    return entry


def _too_large(what: str) -> SandboxError:
    return SandboxError(
        f"{what} can't be mirrored to or from a pod: the limit is {MOST_ENTRIES:,} files and "
        f"{MOST_BYTES >> 30} GiB for each folder that is mounted.",
        "Clear out build output, or grant narrower folders.",
    )
