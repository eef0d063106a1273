"""What both ends of a mirror use: a tree that takes the other end's entries, and the messages between them.

This runs in the pod too, so it imports only what `keeper.MODULES` lists.
"""

import json
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sandboxer.runner import frames
from sandboxer.workspace.local_tree import MOST_DEPTH, LocalTree
from sandboxer.workspace.paths import split
from sandboxer.workspace.slot import restore_access
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import Change, Entry, Stale, contents, is_kind, same

VOLUME = "/files"
MOST_ENTRIES = 500_000
MOST_BYTES = 4 << 30

_MESSAGE, _DATA, _END = range(3)
_LARGEST_FRAME = 2**24


class MountTree(LocalTree):
    """One mount's folder, less the paths that other mounts cover. Sockets and FIFOs don't exist for it."""

    def __init__(self, root: str, staging: Staging, covered: Iterable[str], writable: bool) -> None:
        super().__init__(root, staging, MOST_BYTES)
        self.covered, self.writable = frozenset(covered), writable

    def __len__(self) -> int:
        return len(self._entries)

    def entry(self, path: str) -> Entry | None:
        entry = self._entries.get(path)
        return None if is_kind(entry, "special") else entry

    def put(self, path: str, new: Entry | None, data: Iterable[bytes]) -> bool:
        """Whether the path now holds `new`. It doesn't if it, or the file being sent, changed meanwhile."""
        old = self._entries.get(path)
        try:
            if old and new and is_kind(old, "folder") != is_kind(new, "folder"):
                self.apply(Change(path, old, None), ())
                old = None
            if not same(old, new):
                self.apply(Change(path, old, new), data)
        except Stale:
            return False
        return True

    def scan(self) -> None:
        if self.writable and os.fstat(self.handle).st_mode & 0o700 != 0o700:
            os.fchmod(self.handle, 0o700)
        super().scan()

    def _enters(self, path: str) -> bool:
        return path.count("/") < MOST_DEPTH

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        if path in self.covered or stat.S_IFMT(status.st_mode) not in (
            stat.S_IFREG,
            stat.S_IFDIR,
            stat.S_IFLNK,
        ):
            return False
        if self.writable:
            restore_access(parent, split(path)[1], status)
        return super()._see(path, parent, status, events)


class Link:
    """JSON messages and files' contents on a blocking stream. Nothing is written until an answer is due."""

    def __init__(self, send: Callable[[bytes], object], receive: Callable[[], bytes]) -> None:
        self._send, self._receive = send, receive
        self._decoder = frames.Decoder(_LARGEST_FRAME)
        self._frames: deque[tuple[int, int, bytes]] = deque()
        self._outgoing = bytearray()
        self._in_file = False

    def say(self, *message: object) -> None:
        self._queue(_MESSAGE, json.dumps(message).encode())

    def hear(self) -> Any:
        kind, body = self._next()
        if kind != _MESSAGE:
            raise frames.ProtocolError("contents in place of a message")
        return json.loads(body)

    def send_file(self, chunks: Iterable[bytes], size: int) -> None:
        """Only the first `size` bytes, so that a file that is being appended to still gets across."""
        try:
            for chunk in chunks if size else ():
                self._queue(_DATA, chunk[:size])
                if (size := size - len(chunk)) <= 0:
                    break
        except (Stale, PermissionError):
            pass  # The other end finds that the digest is wrong.
        self._queue(_END, b"")

    def take_file(self, tree: MountTree, path: str, entry: Entry | None) -> bool:
        """As `MountTree.put`. If the entry is a file, its contents come next."""
        self._in_file = is_kind(entry, "file")
        taken = tree.put(path, entry, contents(self, path, entry))  # type: ignore[arg-type]
        room = entry.size if entry else 0
        for unwanted in self.read(path):
            if (room := room - len(unwanted)) < 0:
                raise frames.ProtocolError("a file longer than its size")
        return taken

    def read(self, path: str) -> Iterator[bytes]:
        while self._in_file:
            kind, body = self._next()
            self._in_file = kind == _DATA and bool(body)
            yield body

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
