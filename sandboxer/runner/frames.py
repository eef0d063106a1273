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


class ProtocolError(Exception):
    pass


def encode(kind: int, channel: int, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, channel, len(body)) + body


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
