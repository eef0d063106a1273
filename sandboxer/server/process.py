"""Listening, and draining on a signal."""

import logging
import resource
import signal
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn

from sandboxer.errors import InputError
from sandboxer.server.app import create_app
from sandboxer.server.team import Team

# Longer than a client keeps a connection idle between an agent's events.
_KEEP_ALIVE_SECONDS = 620


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"The server can't listen on {host}:{port}: {cause}.", "Try another --port."
        ) from error
    # Connections inherit this. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, team: Team, ready: Callable[[], None]) -> None:
        config = uvicorn.Config(
            create_app(team),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(team.options.drain_seconds),
        )
        super().__init__(config)
        self._team, self._ready = team, ready
        self.deadline = 0.0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The port stays open meanwhile, for the clients that come back for a slow event's answer."""
        again = self._team.draining.is_set()
        self.deadline = time.monotonic() + (0 if again else self._team.options.drain_seconds)
        self.force_exit = again and sig == signal.SIGINT
        self._team.draining.set()

    async def on_tick(self, counter: int) -> bool:
        if self._team.draining.is_set() and (self._team.once.is_idle or time.monotonic() > self.deadline):
            for attempt in self._team.once.under_way:
                attempt.cancellation.cancel()
            self.should_exit = True
        return await super().on_tick(counter)


def serve(team: Team, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Until SIGTERM or SIGINT. Then no new request is taken on, and those under way are answered."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Each sandbox and each copy holds a few descriptors.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65536, hard % 2**63)), hard))
    server = _Server(team, ready)
    try:
        server.run([listener])
    finally:
        team.close(max(0.0, server.deadline - time.monotonic()))
