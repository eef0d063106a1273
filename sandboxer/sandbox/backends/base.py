"""What a backend must do: start a sandbox and give back one byte stream; destroy it."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, runtime_checkable

from sandboxer.errors import SandboxError
from sandboxer.runner import frames
from sandboxer.sandbox.spec import Spec

# It reads the runner from the stream. Until then it is silent, so no early output can be lost.
_BOOTSTRAP = """
import marshal, os
def take(count, data=b""):
    while len(data) < count:
        data += os.read(0, count - len(data)) or os._exit(1)
    return data
loader, *arguments = marshal.loads(take(int.from_bytes(take(4), "big")))
exec(loader)
"""
RUNNER_ARGUMENTS = ("-I", "-S", "-B", "-c", _BOOTSTRAP)

SEND_SECONDS = 10.0


class OutOfMemory(SandboxError):
    """The kernel ended a whole sandbox for passing its memory limit."""


class Instance(Protocol):
    """A started sandbox, whose first process runs Python with `RUNNER_ARGUMENTS`."""

    name: str
    image: str | None

    def fileno(self) -> int: ...

    def send(self, data: bytes) -> None:
        """Raises `OSError` if the stream is broken, or blocked for `SEND_SECONDS`."""

    def receive(self) -> bytes:
        """Call when readable. May return nothing; raises `EOFError` or `OSError` at the stream's end."""

    def complaint(self) -> str:
        """What the first process, or the backend, said on standard error."""

    def destroy(self) -> None:
        """End every process and release everything. Safe to repeat, and never raises."""


@runtime_checkable
class Mirrored(Protocol):
    """An instance on another machine, whose mounts are copies. Carrying may raise `SandboxError`."""

    @property
    def spent(self) -> bool:
        """Whether its copies are past mending, so that it should get no further run."""

    def carry_in(self) -> None:
        """Bring the copies up to date, before a run."""

    def carry_out(self) -> None:
        """Bring what was written to the writable ones back to their sources, after a run."""

    def cause_of_end(self) -> SandboxError | None:
        """Why the stream ended, if that can be learnt. It may take seconds."""


class Backend(Protocol):
    name: str

    def check(self) -> str:
        """Describe what will run the sandboxes, or raise `SandboxError` with the cause and its fix."""

    def prepare(self, image: str | None, progress: Callable[[str], None]) -> None:
        """Do slow set-up that many sandboxes share, such as building the image."""

    def start(self, spec: Spec, progress: Callable[[str], None]) -> Instance:
        """Raises `SandboxError`; `Transient` if another try may work."""

    def close(self) -> None: ...


def send_plain(stream: socket.socket, data: bytes) -> None:
    """On a socket that has a timeout and no TLS. Its own methods poll first, and each call yields the GIL."""
    try:
        sent = os.write(stream.fileno(), data)
    except BlockingIOError:
        sent = 0
    if sent < len(data):
        stream.sendall(memoryview(data)[sent:])


def receive_plain(stream: socket.socket) -> bytes:
    """As `Instance.receive`, on such a socket."""
    try:
        data = os.read(stream.fileno(), frames.CHUNK)
    except BlockingIOError:
        return b""
    if not data:
        raise EOFError
    return data


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    # A killed process can still be signalled until it is reaped, which some inits never do.
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return not status.read().rpartition(b") ")[2].startswith(b"Z")
    return True
