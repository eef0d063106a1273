"""The first process of a pod's `files` container: it writes the mounts, and tries the network.

Hooks have its uid, but they can't see it, nor the volume except through their own mounts.
"""

import errno
import os
import socket
from pathlib import Path
from typing import Any

from sandboxer.runner import frames
from sandboxer.sandbox.backends.kubernetes.files import VOLUME, Link, MountTree
from sandboxer.workspace import watcher
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import Entry

MODULES = (
    "sandboxer.runner.frames",
    *(
        f"sandboxer.workspace.{name}"
        for name in ("paths", "protected", "tree", "watcher", "scanner", "staging", "slot", "local_tree")
    ),
    "sandboxer.sandbox.backends.kubernetes.files",
    __name__,
)
"""All the code that the keeper needs, in the order of its imports."""

_BATCH = 200


class Keeper:
    """Each of the host's messages names one of these methods."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._staging = Staging(Path(VOLUME))
        self._trees: dict[int, MountTree] = {}
        self._attempts: list[socket.socket] = []
        self._failed: list[str] = []

    def serve(self) -> None:
        while True:
            name, *arguments = self._link.hear()
            getattr(self, name)(*arguments)

    def mount(self, number: int, covered: list[str], writable: bool) -> None:
        self._trees[number] = MountTree(f"{VOLUME}/{number}", self._staging, covered, writable)
        self._trees[number].scan()

    def scan(self, number: int) -> None:
        self._trees[number].scan()

    def put(self, number: int, path: str, entry: list[Any] | None) -> None:
        if not self._link.take_file(self._trees[number], path, Entry(*entry) if entry else None):
            self._failed.append(path)

    def failures(self) -> None:
        self._link.say(*self._failed)
        self._failed.clear()

    def write(self, number: int, mode: int, offset: int, text: str) -> None:
        """In place, since a file that is a mount can't be replaced."""
        path = Path(VOLUME, str(number))
        path.chmod(0o600)
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(text.encode("latin-1"))
            file.truncate()
        path.chmod(mode)

    def changes(self) -> None:
        """What hooks changed, in batches, of which the last is empty."""
        found = [
            (number, change.path, tree.entry(change.path))
            for number, tree in self._trees.items()
            if tree.writable
            for change in tree.changes()
        ]
        for start in range(0, len(found), _BATCH):
            self._link.say(*found[start : start + _BATCH])
        self._link.say()

    def get(self, number: int, files: list[tuple[str, int]]) -> None:
        for path, size in files:
            self._link.send_file(self._trees[number].read(path), size)

    def service(self) -> None:
        """Where pods find the API. A server outside the cluster may know it by an address that they lack."""
        self._link.say(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))

    def dial(self, addresses: list[tuple[str, int]]) -> None:
        """Begin to connect to each, and to a listener of our own, which shows that the test can succeed."""
        for attempt in self._attempts:
            attempt.close()
        control = socket.create_server(("127.0.0.1", 0))
        self._attempts = [*map(_dial, [control.getsockname(), *addresses]), control]
        self._link.say()

    def reached(self) -> None:
        self._link.say(*map(_is_connected, self._attempts[:-1]))


def _dial(address: tuple[str, int]) -> socket.socket:
    attempt = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    attempt.setblocking(False)
    attempt.connect_ex(tuple(address))
    return attempt


def _is_connected(attempt: socket.socket) -> bool:
    try:
        return bool(attempt.getpeername())
    except OSError:
        # A peer that accepted and has since reset the connection was reached too.
        return attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in (errno.ECONNRESET, errno.EPIPE)


def main(key: bytes, polled: bool) -> None:
    if polled:
        watcher._hub.add = lambda handle, events: None  # type: ignore[method-assign]
    veil, output = frames.Veil(key), open(1, "wb")  # noqa: SIM115

    def send(data: bytes) -> None:
        output.write(veil.apply(data))
        output.flush()

    link = Link(send, lambda: os.read(0, frames.CHUNK) or os._exit(0))
    Keeper(link).serve()
