"""HTTP/1.1 on a socket, with h11 as the parser and a bound on every wait."""

import select
import socket
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import h11

from sandboxer.sandbox.egress import limits
from sandboxer.sandbox.egress.route import EgressError

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection expect host keep-alive proxy-authenticate proxy-authentication-info proxy-authorization "
    b"proxy-connection te trailer transfer-encoding upgrade".split()
)


class Peer:
    """One end of an HTTP exchange. Whatever goes wrong with it is an EgressError."""

    def __init__(
        self,
        sock: socket.socket,
        role: type[h11.CLIENT] | type[h11.SERVER],
        name: str,
        deadline: float | None = None,
        on_behalf_of: socket.socket | None = None,
    ) -> None:
        self.sock = sock
        self.http = h11.Connection(role, max_incomplete_event_size=limits.HEAD_BYTES)
        self.name = name
        self.deadline = deadline
        self._on_behalf_of = on_behalf_of

    def send(self, event: h11.Event) -> None:
        with self._errors():
            self.sock.settimeout(seconds_until(self.deadline))
            if data := self.http.send(event):
                self.sock.sendall(data)

    def receive(self) -> object:
        with self._errors():
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(self._read())
        # h11 bounds only a head that is still incomplete.
        if isinstance(event, h11.Request | h11.Response) and _size(event) > limits.HEAD_BYTES:
            raise self._bad_http(431)
        return event

    def response(self) -> h11.Response:
        """The final response, after any interim ones."""
        while isinstance(event := self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise self._bad_http(502)
        return event

    def body(self) -> Iterator[h11.Data]:
        while isinstance(event := self.receive(), h11.Data):
            yield event

    def _read(self) -> bytes:
        timeout = seconds_until(self.deadline)
        if self._on_behalf_of and not (isinstance(self.sock, ssl.SSLSocket) and self.sock.pending()):
            # Stop waiting for a slow server once nobody is left to answer. A half-close is not a hang-up.
            ready = wait({self.sock: select.POLLIN, self._on_behalf_of: 0}, timeout)
            if self._on_behalf_of in ready:
                raise EgressError("The client hung up.")
        self.sock.settimeout(timeout)
        return self.sock.recv(limits.CHUNK_BYTES)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EgressError.of(error, self.name) from None
        except h11.ProtocolError as error:
            # h11's message quotes the peer's bytes, which from the user's proxy could hold their password.
            raise self._bad_http(error.error_status_hint) from None

    def _bad_http(self, status: int) -> EgressError:
        problem = "too large" if status == 431 else "malformed or cut short"
        message = f"The HTTP message from {self.name} is {problem}."
        return EgressError(message, status if self.http.our_role is h11.SERVER else 502)


def seconds_until(deadline: float | None) -> float:
    """How long the next wait may last."""
    if deadline is None:
        return limits.IDLE_SECONDS
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def wait(events: dict[socket.socket, int], timeout: float) -> list[socket.socket]:
    """The sockets that are ready. One given with no events is ready when it hangs up."""
    poll = select.poll()
    for sock, mask in events.items():
        poll.register(sock, mask)
    if not (ready := dict(poll.poll(timeout * 1000))):
        raise TimeoutError
    return [sock for sock in events if sock.fileno() in ready]


def end_to_end(message: h11.Request | h11.Response) -> Headers:
    """The headers to pass on, with the body's length stated in one way only."""
    values = (value for name, value in message.headers if name == b"connection")
    named = {token.strip().lower() for value in values for token in value.split(b",")}
    dropped = (_HOP_BY_HOP | named) - {b"content-length"}
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        return [
            *without(message.headers.raw_items(), dropped | {b"content-length"}),
            (b"Transfer-Encoding", b"chunked"),
        ]
    return without(message.headers.raw_items(), dropped)


def without(headers: Iterable[tuple[bytes, bytes]], names: frozenset[bytes] | set[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def _size(message: h11.Request | h11.Response) -> int:
    line = message.target if isinstance(message, h11.Request) else message.reason
    return len(line) + sum(len(name) + len(value) + 4 for name, value in message.headers)
