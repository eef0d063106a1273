"""The stream to one Docker container.

Attach works everywhere, but passes each message through two other processes. So the container's first
process tries a socket of ours that is mounted into it, and the stream moves there if it can: on Linux, but
not in gVisor or the virtual machine of Docker Desktop. That socket is gone before any hook runs.
"""

import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
from docker.errors import APIError, DockerException

from sandboxer.errors import Transient
from sandboxer.mount import Mount
from sandboxer.runner import frames
from sandboxer.sandbox.backends.base import RUNNER_ARGUMENTS, SEND_SECONDS, receive_plain, send_plain

ENGINE_FAULTS = (DockerException, requests.RequestException, OSError)

_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_SOCKET = "/sandboxer/stream"
_MOVE_STREAM = f"""
import _socket, os
os.read(0, 1)
shortcut = _socket.socket(_socket.AF_UNIX)
moved = shortcut.connect_ex("{_SOCKET}") == 0
os.write(1, b"1" if moved else b"0")
for fd in (0, 1) if moved else ():
    os.dup2(shortcut.fileno(), fd)
shortcut.close()
"""
ARGUMENTS = (*RUNNER_ARGUMENTS[:-1], _MOVE_STREAM + RUNNER_ARGUMENTS[-1])


@dataclass(frozen=True)
class Shortcut:
    listener: socket.socket | None = None
    mounts: tuple[Mount, ...] = ()


@contextmanager
def shortcut(folder: Path, *, possible: bool) -> Iterator[Shortcut]:
    if not possible or sys.platform != "linux":
        yield Shortcut()
        return
    path = folder / f"stream-{os.getpid()}-{os.urandom(4).hex()}"
    with closing(socket.socket(socket.AF_UNIX)) as listener:
        handle = os.open(folder, os.O_PATH)
        try:
            listener.bind(
                f"/proc/self/fd/{handle}/{path.name}"
            )  # The real path may be too long for a socket.
        finally:
            os.close(handle)
        try:
            listener.listen(1)
            listener.settimeout(SEND_SECONDS)
            yield Shortcut(listener, (Mount(str(path), _SOCKET),))
        finally:
            path.unlink(missing_ok=True)


def remove(api: Any, name: str) -> bool:
    """Whether the engine answered."""
    try:
        try:
            api.remove_container(name, force=True, v=True)
        except APIError as error:
            if error.status_code == 409:  # It has exited, and Docker is removing it already.
                api.wait(name, timeout=5, condition="removed")
    except ENGINE_FAULTS as error:
        return isinstance(error, APIError)
    return True


class Container:
    def __init__(self, api: Any, name: str, image: str, abandon: Callable[[str], None]) -> None:
        self._api, self._abandon = api, abandon
        self.name = name
        self.image: str | None = image
        self._buffer = bytearray()
        self._stderr = b""
        self._open: list[Any] = []

    def attach(self) -> None:
        wrapped = self._api.attach_socket(
            self.name, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        )
        self._stream: socket.socket = getattr(wrapped, "_sock", wrapped)
        self._attached = self._stream
        self._open += [wrapped._response, self._attached]
        self._attached.settimeout(3 * SEND_SECONDS)

    def choose_stream(self, offered: Shortcut) -> None:
        try:
            self._attached.sendall(b"?")
            while not (answer := self._receive_attached()):
                pass
            if answer == b"1" and offered.listener:
                self._stream = offered.listener.accept()[0]
                self._open.append(self._stream)
        except (EOFError, OSError) as error:
            raise Transient(f"The sandbox ended as it started: {self.complaint() or error}") from error
        self._stream.settimeout(SEND_SECONDS)

    def fileno(self) -> int:
        return self._stream.fileno()

    def send(self, data: bytes) -> None:
        if self._stream is self._attached:
            self._attached.sendall(data)
        else:
            send_plain(self._stream, data)

    def receive(self) -> bytes:
        if self._stream is self._attached:
            return self._receive_attached()
        return receive_plain(self._stream)

    def _receive_attached(self) -> bytes:
        """Docker sends both output streams on the one socket, in frames of its own."""
        data = self._attached.recv(frames.CHUNK)
        if not data:
            raise EOFError
        buffer, output = self._buffer, b""
        buffer += data
        while len(buffer) >= _HEADER.size:
            stream, length = _HEADER.unpack_from(buffer)
            end = _HEADER.size + length
            if end > len(buffer):
                break
            if stream == _STDOUT:
                output += buffer[_HEADER.size : end]
            else:
                self._stderr = (self._stderr + buffer[_HEADER.size : end])[-2000:]
            del buffer[:end]
        return output

    def complaint(self) -> str:
        """Call once the first process has ended, or is about to."""
        with suppress(EOFError, OSError):
            self._attached.settimeout(1)
            for _ in range(100):
                self._receive_attached()
        return self._stderr.decode(errors="replace")

    def destroy(self) -> None:
        # First, since Docker hangs on removing a container whose output is unread.
        while self._open:
            self._open.pop().close()
        if not remove(self._api, self.name):
            self._abandon(self.name)
