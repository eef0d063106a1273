"""The bytes of a CONNECT tunnel, and the check that TLS in it asks for the host that was allowed."""

import select
import socket
from contextlib import suppress

from sandboxer.policy.hosts import address_of
from sandboxer.sandbox.egress import limits
from sandboxer.sandbox.egress.dial import Link, handshake_deadline
from sandboxer.sandbox.egress.hello import HelloReader
from sandboxer.sandbox.egress.route import Route
from sandboxer.sandbox.egress.target import Target, refuse
from sandboxer.sandbox.egress.wire import seconds_until, wait

# Any type of record counts, since some servers skip an alert that comes before the ClientHello.
_TLS_RECORDS = [bytes([kind, 3]) for kind in range(20, 25)]


class ServerNameGate:
    """Holds a client's first bytes until they prove not to be TLS, or to be TLS for the target."""

    def __init__(self, route: Route, target: Target) -> None:
        self.is_open = False
        self.deadline: float | None = None  # runs from the first byte, since the server may speak first
        self._route = route
        self._target = target
        self._held = bytearray()
        self._hello = HelloReader(self._held)

    def admit(self, data: bytes) -> bytes:
        """What may be passed on now. Raises EgressError to end the tunnel."""
        if self.is_open or not data:
            return data
        self._held += data
        self.deadline = self.deadline or handshake_deadline()
        may_be_tls = any(record.startswith(self._held[:2]) for record in _TLS_RECORDS)
        if may_be_tls and not self._has_checked_hello():
            return b""
        self.is_open, self.deadline = True, None
        return bytes(self._held)

    def _has_checked_hello(self) -> bool:
        host, port = self._target.host, self._target.port
        try:
            name = self._hello.server_name()
        except ValueError:
            reason = f"The TLS handshake with {self._target} can't be read."
            raise refuse(self._route, host, port, reason) from None
        if name is None:
            return False
        if name != host and (name or not address_of(host)):
            reason = f"The TLS server name in a tunnel to {self._target} is not that host."
            raise refuse(self._route, name or host, port, reason)
        return True


class _Flow:
    """One direction of a tunnel. It reads only when it has nothing left to write, which bounds its buffer."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, first: bytes, gate: ServerNameGate | None = None
    ) -> None:
        self.done = False
        self._source, self._sink, self._gate = source, sink, gate
        self._pending = memoryview(b"")
        self._take(first)

    @property
    def awaits(self) -> tuple[socket.socket, int]:
        return (self._sink, select.POLLOUT) if self._pending else (self._source, select.POLLIN)

    def advance(self) -> None:
        try:
            if not self._pending:
                if not (data := self._source.recv(limits.CHUNK_BYTES)):
                    return self._end()
                self._take(data)
            if self._pending:
                self._pending = self._pending[self._sink.send(self._pending) :]
        except BlockingIOError:
            pass
        except OSError:
            self._end()  # the other direction may still have an answer to deliver
        return None

    def _take(self, data: bytes) -> None:
        self._pending = memoryview(self._gate.admit(data) if self._gate else data)

    def _end(self) -> None:
        self.done = True
        with suppress(OSError):
            self._sink.shutdown(socket.SHUT_WR)


def relay(client: socket.socket, first: bytes, link: Link, route: Route) -> None:
    """Copies both ways until both sides have finished. Raises TimeoutError when they fall silent."""
    gate = None if link.inside else ServerNameGate(route, link.target)
    outward = _Flow(client, link.sock, first, gate)
    inward = _Flow(link.sock, client, link.early)
    client.setblocking(False)
    link.sock.setblocking(False)
    while flows := [flow for flow in (outward, inward) if not flow.done]:
        # Once the client has no more to say, watch for its hang-up: a silent server must not hold the thread.
        events = {client: 0} if outward.done else {}
        for sock, mask in (flow.awaits for flow in flows):
            events[sock] = events.get(sock, 0) | mask
        ready = wait(events, seconds_until(gate.deadline if gate else None))
        if client in ready and not events[client]:
            return
        for flow in flows:
            if flow.awaits[0] in ready:
                flow.advance()
