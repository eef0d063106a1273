"""A process in a sandbox, as the host sees it."""

import struct
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, cast

from sandboxer.errors import SandboxError
from sandboxer.hooks import Invocation
from sandboxer.outcome import Connection
from sandboxer.runner import frames

Ending = Literal["exited", "not_started", "timeout", "cancelled", "output", "memory", "processes"]
MAX_CONNECTIONS_LISTED = 200


@dataclass(slots=True)
class Request:
    invocation: Invocation
    timeout: float
    output: int
    """The most bytes on each of stdout and stderr."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables besides the dialect's. They travel with each run, never in the container's configuration."""
    env_file: str | None = None
    """A file to create before the run, and to bring back after it."""
    on_output: Callable[[int, bytes], object] | None = None
    """Takes 1 or 2 and each piece of output as it comes. It must not block."""
    on_refusal: Callable[[Connection], object] | None = None
    """Takes each refused connection as it happens."""


class Process:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.ending: Ending = "exited"
        self.code = -1
        """The exit code; the errno if it was not started; -1 if it was cut short."""
        self.parked = False
        self.left_processes = False
        """Whether it left processes running, which were then ended."""
        self.seconds = 0.0
        self._started = time.monotonic()
        self.stdout, self.stderr, self.env_file = bytearray(), bytearray(), bytearray()
        self.connections: list[Connection] = []
        self.failure: SandboxError | None = None
        # A bare lock wakes its waiter sooner than an Event does.
        self._running = threading.Lock()
        self._running.acquire()

    def take_output(self, kind: int, data: bytes) -> None:
        held = {frames.STDOUT: self.stdout, frames.STDERR: self.stderr, frames.ENV_FILE: self.env_file}[kind]
        if len(held) + len(data) > (frames.CHUNK if kind == frames.ENV_FILE else self.request.output):
            raise frames.ProtocolError("output past its limit")
        held += data
        if self.request.on_output and kind != frames.ENV_FILE:
            self.request.on_output(1 if kind == frames.STDOUT else 2, data)

    def take_exit(self, body: bytes) -> int:
        """Returns how many interpreters the sandbox will now have parked."""
        try:
            self.code, ending, self.parked, self.left_processes, parked_count = frames.EXIT_BODY.unpack(body)
            self.ending = cast(Ending, frames.ENDINGS[ending])
        except (struct.error, IndexError) as error:
            raise frames.ProtocolError("a malformed exit") from error
        return int(parked_count)

    def finish(self, failure: SandboxError | None = None) -> None:
        self.failure = failure
        self.seconds = time.monotonic() - self._started
        self._running.release()

    def wait(self, seconds: float) -> bool:
        return self._running.acquire(timeout=seconds)


def note_connection(connections: list[Connection], connection: Connection) -> None:
    if len(connections) < MAX_CONNECTIONS_LISTED and connection not in connections:
        connections.append(connection)
