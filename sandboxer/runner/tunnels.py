"""Sockets carried over the stream. The host and the runner each run one `Tunnels`.

A side sends at most `WINDOW` bytes that the other has not passed on, so a slow reader stalls only its
own tunnel and buffers stay small.
"""

from __future__ import annotations

from sandboxer.runner import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Callable

    from sandboxer.runner.loop import Loop

WINDOW = 4 * frames.CHUNK
MAX_TUNNELS = 128
_SHUT_WR = 1


class Tunnels:
    def __init__(self, loop: Loop, send: Callable[[int, int, bytes], None]) -> None:
        self.loop = loop
        self.send = send
        self.open: dict[int, _Tunnel] = {}

    @property
    def full(self) -> bool:
        return len(self.open) >= MAX_TUNNELS

    def attach(self, number: int, connection: socket) -> None:
        if number in self.open:
            connection.close()
            raise frames.ProtocolError("a tunnel opened twice")
        self.open[number] = _Tunnel(self, number, connection)

    def receive(self, kind: int, number: int, body: bytes) -> None:
        tunnel = self.open.get(number)
        if not tunnel:
            return  # Frames may cross our CLOSE.
        if kind == frames.DATA:
            tunnel.deliver(body)
        elif kind == frames.ACK:
            tunnel.acknowledge(frames.NUMBER.unpack(body)[0])
        else:
            tunnel.peer_done(gone=kind == frames.CLOSE)

    def close(self) -> None:
        for tunnel in list(self.open.values()):
            tunnel.drop()


class _Tunnel:
    def __init__(self, owner: Tunnels, number: int, connection: socket) -> None:
        self._owner = owner
        self._number = number
        self._connection = connection
        self._fd = connection.fileno()
        self._pending = bytearray()
        self._in_flight = 0
        self._read_all = self._received_all = False
        connection.setblocking(False)
        owner.loop.on_readable(self._fd, self._read)

    def _read(self) -> None:
        try:
            data = self._connection.recv(min(frames.CHUNK, WINDOW - self._in_flight))
        except BlockingIOError:
            return
        except OSError:
            self._abort()
            return
        self._in_flight += len(data)
        self._read_all = not data
        self._owner.send(frames.DATA if data else frames.FINISH, self._number, data)
        self._update()

    def deliver(self, data: bytes) -> None:
        if self._received_all or len(self._pending) + len(data) > WINDOW:
            raise frames.ProtocolError("tunnel data past its window")
        self._pending += data
        self._write()

    def _write(self) -> None:
        try:
            count = self._connection.send(self._pending) if self._pending else 0
            del self._pending[:count]
            if self._received_all and not self._pending:
                self._connection.shutdown(_SHUT_WR)
        except BlockingIOError:
            count = 0
        except OSError:
            # The local end takes no more, but what it has already said must still get through.
            count = len(self._pending)
            self._pending.clear()
            if self._read_all:
                self._abort()
                return
        if count:
            self._owner.send(frames.ACK, self._number, frames.NUMBER.pack(count))
        self._update()

    def acknowledge(self, count: int) -> None:
        if count > self._in_flight:
            raise frames.ProtocolError("an acknowledgement of data never sent")
        self._in_flight -= count
        self._update()

    def peer_done(self, *, gone: bool) -> None:
        self._received_all = True
        self._read_all |= gone
        self._write()

    def _update(self) -> None:
        if self._read_all and self._received_all and not self._pending:
            self.drop()
            return
        may_read = not self._read_all and self._in_flight < WINDOW
        self._owner.loop.on_readable(self._fd, self._read if may_read else None)
        self._owner.loop.on_writable(self._fd, self._write if self._pending else None)

    def _abort(self) -> None:
        self._owner.send(frames.CLOSE, self._number, b"")
        self.drop()

    def drop(self) -> None:
        self._owner.loop.on_readable(self._fd, None)
        self._owner.loop.on_writable(self._fd, None)
        self._connection.close()
        del self._owner.open[self._number]
