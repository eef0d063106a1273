"""The first process of a pod's `files` container: it writes the mounts, and tries the network.

Hooks have its uid, but they can't see it, nor the volume except through their own mounts.
"""

import errno
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandboxer.runner import frames
from sandboxer.sandbox.backends.kubernetes.files import VOLUME, Link, MountTree, WritableTree, mount_tree
from sandboxer.workspace import watcher
from sandboxer.workspace.paths import closing, open_folder, split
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
        self._mount_points: dict[tuple[MountTree, str], int | None] = {}
        self._attempts: list[socket.socket] = []
        self._failed: list[str] = []

    def serve(self) -> None:
        while True:
            name, *arguments = self._link.hear()
            getattr(self, name)(*arguments)

    def mount(self, number: int, covered: list[str], writable: bool) -> None:
        tree = self._trees[number] = mount_tree(f"{VOLUME}/{number}", self._staging, covered, writable)
        tree.scan()
        if writable:
            self._mount_points |= {(tree, path): _inode(tree, path) for path in covered}

    def scan(self, number: int) -> None:
        self._trees[number].scan()

    def put(self, number: int, path: str, entry: list[Any] | None, start: int) -> None:
        if not self._link.take_file(self._trees[number], path, Entry(*entry) if entry else None, start):
            self._failed.append(path)

    def failures(self) -> None:
        self._link.say(*self._failed)
        self._failed.clear()

    def write(self, number: int, mode: int) -> None:
        """In place, since a file that is a mount can't be replaced."""
        path = Path(VOLUME, str(number))
        path.chmod(mode | 0o200)
        with path.open("r+b") as file:
            file.writelines(self._link.receive_file())
            file.truncate()
        path.chmod(mode)

    def changes(self) -> None:
        """What hooks changed, in batches, of which the last is empty. Then whether a mount has moved."""
        found = [
            (number, change.path, tree.entry(change.path))
            for number, tree in self._trees.items()
            if isinstance(tree, WritableTree)
            for change in tree.changes()
        ]
        for start in range(0, len(found), _BATCH):
            self._link.say(*found[start : start + _BATCH])
        self._link.say()
        self._link.say(any(_inode(*point) != inode for point, inode in self._mount_points.items()))

    def get(self, number: int, files: list[tuple[str, int, int]]) -> None:
        for path, start, size in files:
            self._link.send_file(self._trees[number].read(path), start, size)

    def services(self) -> None:
        """Where pods find the API, and names. A server outside the cluster knows neither."""
        lines: list[list[str]] = []
        with suppress(OSError):
            lines += map(str.split, Path("/etc/resolv.conf").read_text().splitlines())
        name_servers = [words[1] for words in lines if words[:-1] == ["nameserver"]]
        self._link.say(
            os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]), name_servers
        )

    def ask_kubelet(self, host: str, port: int) -> None:
        """The status that it gives a caller with no credentials, or None."""
        import http.client
        import ssl

        # Its certificate is often its own, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        status, connection = None, http.client.HTTPSConnection(host, port, timeout=5, context=context)
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/pods")
            status = connection.getresponse().status
        connection.close()
        self._link.say(status)

    def dial(self, addresses: list[tuple[str, int]]) -> None:
        """Begin to connect to each, and to a listener of our own, which shows that the test can succeed."""
        for attempt in self._attempts:
            attempt.close()
        control = socket.create_server(("127.0.0.1", 0))
        self._attempts = [*map(_dial, [control.getsockname(), *addresses]), control]
        self._link.say()

    def reached(self) -> None:
        self._link.say(*map(_is_connected, self._attempts[:-1]))


def _inode(tree: MountTree, path: str) -> int | None:
    folder, name = split(path)
    with suppress(OSError), closing(open_folder(tree.handle, folder)) as parent:
        return os.lstat(name, dir_fd=parent).st_ino
    return None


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
