"""The frames that the host and the runner exchange: kind, channel, length, body.

The host's bodies may be `marshal` data. The runner's never are, because the host distrusts them.
"""

from __future__ import annotations

import struct

HEADER = struct.Struct(">BII")
CHUNK = 2**16

# Host to runner. The channel is the run's number.
RUN, STDIN, CANCEL, UNPARK = range(1, 5)
# Runner to host.
READY, STDOUT, STDERR, ENV_FILE, EXIT = range(10, 15)
# Both ways. The channel is the tunnel's number: odd if the runner opened it.
OPEN, OPENED, DATA, ACK, FINISH, CLOSE = range(20, 26)

NUMBER = struct.Struct(">I")
# The exit code (or errno, if it never started), the ending, whether the process had been parked, whether it
# left others behind, and how many interpreters will now be parked.
EXIT_BODY = struct.Struct(">iB??B")
ENDINGS = ("exited", "not_started", "timeout", "cancelled", "output", "memory", "processes")
# Whether the kernel enforces memory, CPU and processes; the size of /tmp.
READY_BODY = struct.Struct(">???Q")

PROXY_PORT = 47313
SUPPORT = "/sandboxer/support"
# The variable in which a backend hands the runner the key for its `Veil`.
VEIL_KEY = "SANDBOXER_VEIL_KEY"
# The one in which it hands over a system call filter that it can't install itself, in hexadecimal.
FILTER = "SANDBOXER_FILTER"


class ProtocolError(Exception):
    pass


def encode(kind: int, channel: int, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, channel, len(body)) + body


class Veil:
    """XORs a stream with SHAKE-256 of a key that is used for nothing else. Applied again, it undoes that.

    A Kubernetes node writes all of a container's output to a log, which others read and collect. The key
    comes on standard input, which is not logged.
    """

    def __init__(self, key: bytes) -> None:
        from hashlib import shake_256

        self._keyed = shake_256(key)
        self._blocks = 0
        self._unused = bytearray()

    def apply(self, data: bytes) -> bytes:
        size = len(data)
        while len(self._unused) < size:
            block = self._keyed.copy()
            block.update(self._blocks.to_bytes(8, "big"))
            self._blocks += 1
            self._unused += block.digest(4096)
        mixed = int.from_bytes(data, "little") ^ int.from_bytes(self._unused[:size], "little")
        del self._unused[:size]
        return mixed.to_bytes(size, "little")


class Decoder:
    def __init__(self, max_body: int) -> None:
        self._max_body = max_body
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """The frames that this data completes."""
        buffer, frames, start = self._buffer, [], 0
        buffer += data
        while len(buffer) - start >= HEADER.size:
            kind, channel, length = HEADER.unpack_from(buffer, start)
            if length > self._max_body:
                raise ProtocolError(f"a frame of {length} bytes")
            end = start + HEADER.size + length
            if end > len(buffer):
                break
            frames.append((kind, channel, bytes(buffer[end - length : end])))
            start = end
        del buffer[:start]
        return frames
