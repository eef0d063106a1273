"""What both ends of a mirror use: a tree that takes the other end's entries, and the messages between them.

This runs in the pod too, so it imports only what `keeper.MODULES` lists.
"""

import json
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from types import SimpleNamespace
from typing import Any

from sandboxer.runner import frames
from sandboxer.workspace.local_tree import MOST_DEPTH, CopyTree, LocalTree
from sandboxer.workspace.paths import join, split
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import Change, Entry, Stale, contents, is_kind, is_setuid, same

VOLUME = "/files"
MOST_ENTRIES = 500_000
MOST_BYTES = 4 << 30

_MESSAGE, _DATA, _END = range(3)
_LARGEST_FRAME = 2**24


def alike(one: Entry | None, other: Entry | None) -> bool:
    return same(one, other) and is_setuid(one) == is_setuid(other)


class MountTree(LocalTree):
    """One mount's folder, less the paths that other mounts cover."""

    def __init__(self, root: str, staging: Staging, covered: Iterable[str]) -> None:
        super().__init__(root, staging, MOST_BYTES)
        self.covered = frozenset(covered)
        self.on_entry: Callable[[Entry], None] = lambda entry: None
        """Called for each that a scan meets. It may raise, to end the scan."""

    def __len__(self) -> int:
        return len(self._entries)

    def entry(self, path: str) -> Entry | None:
        return self._entries.get(path)

    def put(self, path: str, new: Entry | None, data: Iterable[bytes]) -> bool:
        """Whether the path now holds `new`. It doesn't if it, or the file being sent, changed meanwhile."""
        old = self._entries.get(path)
        try:
            if old and is_kind(old, "folder") != is_kind(new, "folder"):
                self._remove(path, old)
                old = None
            if not alike(old, new):
                self.apply(Change(path, old, new), data)
        except Stale:
            return False
        self._reported.pop(path, None)
        return True

    def _remove(self, path: str, old: Entry) -> None:
        # The other end may not know of sockets and FIFOs, so they alone don't keep a folder.
        inside = [join(path, name) for name in self._kept.get(path, ())]
        left = [Change(it, entry, None) for it in inside if (entry := self._entries.get(it))]
        if not all(is_kind(change.old, "special") for change in left):
            raise Stale(path)
        for change in (*left, Change(path, old, None)):
            self.apply(change, ())

    def _enters(self, path: str) -> bool:
        return path.count("/") < MOST_DEPTH

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        if path in self.covered:
            return False
        super()._see(path, parent, status, events)
        self.on_entry(self._entries[path])
        return True


class WritableTree(MountTree, CopyTree):
    """One that hooks write. What the filter would refuse gets a harmless stand-in, so that it does refuse."""

    def _apply_bare(self, parent: int, change: Change) -> None:
        if not is_kind(change.new, "special"):
            super()._apply_bare(parent, change)
            return
        if change.old:
            super()._apply_bare(parent, change._replace(new=None))
        os.mkfifo(split(change.path)[1], 0o600, dir_fd=parent)

    def _set_attributes(self, handle: int, new: Entry, replaced: os.stat_result | None) -> None:
        super()._set_attributes(handle, new, replaced)
        if is_setuid(new):
            # Only its owner can run it, who gains nothing by the bit.
            os.fchmod(handle, new.mode & 0o700 | 0o400 | stat.S_ISUID)


def mount_tree(root: str, staging: Staging, covered: Iterable[str], writable: bool) -> MountTree:
    return (WritableTree if writable else MountTree)(root, staging, covered)


class Link:
    """JSON messages and files' contents on a blocking stream. Nothing is written until an answer is due."""

    def __init__(self, send: Callable[[bytes], object], receive: Callable[[], bytes]) -> None:
        self._send, self._receive = send, receive
        self._decoder = frames.Decoder(_LARGEST_FRAME)
        self._frames: deque[tuple[int, int, bytes]] = deque()
        self._outgoing = bytearray()

    def say(self, *message: object) -> None:
        self._queue(_MESSAGE, json.dumps(message).encode())

    def hear(self) -> Any:
        kind, body = self._next()
        if kind != _MESSAGE:
            raise frames.ProtocolError("contents in place of a message")
        return json.loads(body)

    def send_file(self, chunks: Iterable[bytes], start: int, size: int) -> None:
        """Nothing past `size`, so that a file that is being appended to still gets across."""
        # If it can't be read, the other end finds that the digest is wrong.
        with suppress(Stale, PermissionError):
            for chunk in _part(chunks, start, size):
                self._queue(_DATA, chunk)
        self._queue(_END, b"")

    def receive_file(self) -> Iterator[bytes]:
        while (frame := self._next())[0] == _DATA and frame[1]:
            yield frame[1]

    def take_file(self, tree: MountTree, path: str, entry: Entry | None, start: int) -> bool:
        """As `MountTree.put`. A file's contents come next, less the `start` bytes that the old one gives."""
        incoming = self.receive_file() if is_kind(entry, "file") else iter(())
        joined: Any = SimpleNamespace(read=lambda _: chain(_part(tree.read(path), 0, start), incoming))
        taken = tree.put(path, entry, contents(joined, path, entry))
        room = entry.size if entry else 0
        for unwanted in incoming:
            if (room := room - len(unwanted)) < 0:
                raise frames.ProtocolError("a file longer than its size")
        return taken

    def _queue(self, kind: int, body: bytes) -> None:
        self._outgoing += frames.encode(kind, 0, body)
        if len(self._outgoing) >= frames.CHUNK:
            self._flush()

    def _flush(self) -> None:
        if self._outgoing:
            self._send(bytes(self._outgoing))
            self._outgoing.clear()

    def _next(self) -> tuple[int, bytes]:
        while not self._frames:
            self._flush()
            self._frames += self._decoder.feed(self._receive())
        kind, _, body = self._frames.popleft()
        return kind, body


def _part(chunks: Iterable[bytes], start: int, end: int) -> Iterator[bytes]:
    at = 0
    for chunk in chunks if start < end else ():
        if part := chunk[max(0, start - at) : end - at]:
            yield part
        if (at := at + len(chunk)) >= end:
            return
