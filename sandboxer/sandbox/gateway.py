"""The host's end of a sandbox's tunnels: each goes to the egress proxy, on a thread of its own."""

import itertools
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from sandboxer.outcome import Connection
from sandboxer.policy.hosts import HostRules
from sandboxer.runner import frames
from sandboxer.runner.loop import Loop
from sandboxer.runner.tunnels import MAX_TUNNELS, Tunnels
from sandboxer.sandbox import egress

_DIAL_SECONDS = 5


class Gateway:
    """`receive` and `close` belong to the thread that runs the loop."""

    def __init__(
        self,
        loop: Loop,
        send: Callable[[int, int, bytes], None],
        record: Callable[[int, Connection], None],
        hosts: tuple[str, ...],
        environ: Mapping[str, str],
    ) -> None:
        self._tunnels = Tunnels(loop, send)
        self._send, self._record = send, record
        self._rules, self._environ = HostRules(hosts), environ
        self._numbers = itertools.count(2, 2)
        self._dialling: dict[int, Future[socket.socket | None]] = {}
        # A thread can outlast its tunnel while it waits for a name or a server.
        self._threads = threading.BoundedSemaphore(2 * MAX_TUNNELS)

    def receive(self, kind: int, number: int, body: bytes) -> None:
        if kind == frames.OPEN:
            self._open(number, frames.NUMBER.unpack(body)[0])
        elif kind == frames.OPENED:
            if number not in self._dialling:
                raise frames.ProtocolError("an answer to no request")
            self._dialling.pop(number).set_result(self._attach(number) if body else None)
        else:
            self._tunnels.receive(kind, number, body)

    def _attach(self, number: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._tunnels.attach(number, ours)
        return theirs

    def _open(self, number: int, run: int) -> None:
        if self._tunnels.full or not self._threads.acquire(blocking=False):
            self._send(frames.CLOSE, number, b"")
            return
        route = egress.Route(self._rules, self._environ, partial(self._record, run), self._dial_inside)
        threading.Thread(target=self._serve, args=(self._attach(number), route), daemon=True).start()

    def _serve(self, client: socket.socket, route: egress.Route) -> None:
        try:
            egress.serve(client, route)
        finally:
            self._threads.release()

    def _dial_inside(self, port: int) -> socket.socket | None:
        number = next(self._numbers)
        answer = self._dialling[number] = Future()
        self._send(frames.OPEN, number, frames.NUMBER.pack(port))
        try:
            return answer.result(_DIAL_SECONDS)
        except TimeoutError:
            return None

    def close(self) -> None:
        self._tunnels.close()
