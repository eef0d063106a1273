"""The sandbox's end of the proxy: a loopback port whose connections are tunnelled to the host."""

from __future__ import annotations

import _socket

from sandboxer.runner import frames
from sandboxer.runner.tunnels import Tunnels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from sandboxer.runner.loop import Loop


class Proxy:
    def __init__(
        self, loop: Loop, send: Callable[[int, int, bytes], None], run_of_port: Callable[[int], int]
    ) -> None:
        self._tunnels = Tunnels(loop, send)
        self._send = send
        self._run_of_port = run_of_port
        self._next = 1
        self._listener = _socket.socket()
        self._listener.bind(("127.0.0.1", frames.PROXY_PORT))
        self._listener.listen(128)
        self._listener.setblocking(False)
        loop.on_readable(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            fd, (_, port) = self._listener._accept()  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionError):
            return
        connection = _socket.socket(fileno=fd)
        if self._tunnels.full:
            connection.close()
            return
        connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._next += 2
        self._send(frames.OPEN, self._next, frames.NUMBER.pack(self._run_of_port(port)))
        self._tunnels.attach(self._next, connection)

    def receive(self, kind: int, number: int, body: bytes) -> None:
        if kind != frames.OPEN:
            self._tunnels.receive(kind, number, body)
            return
        connection = _dial(frames.NUMBER.unpack(body)[0])
        self._send(frames.OPENED, number, b"\1" if connection else b"")
        if connection:
            self._tunnels.attach(number, connection)


def _dial(port: int) -> _socket.socket | None:
    """Reach a server that a hook runs on the sandbox's own loopback."""
    if port == frames.PROXY_PORT:
        return None
    for family, address in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
        try:
            connection = _socket.socket(family)
        except OSError:
            continue
        connection.settimeout(0.2)
        if connection.connect_ex((address, port)) == 0:
            return connection
        connection.close()
    return None
