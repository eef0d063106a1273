"""The server name in a TLS ClientHello (RFC 8446 section 4.1.2, RFC 6066 section 3).

The ssl module can find it too, but it prints a traceback on the host for a name that is not ASCII.
"""

from sandboxer.sandbox.egress import limits

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, b"\0\0"
_VERSION_AND_RANDOM = 34


class HelloReader:
    """Reads from a buffer that its owner keeps adding to. A hello may span any number of records."""

    def __init__(self, received: bytearray) -> None:
        self._received, self._at = received, 0
        self._message = bytearray()

    def server_name(self) -> str | None:
        """Empty if the hello has none; None until it is whole. Raises `ValueError` if it is unsound."""
        received, message = self._received, self._message
        while len(message) < 4 + int.from_bytes(message[1:4]):
            start = self._at + 5
            end = start + int.from_bytes(received[start - 2 : start])
            if end > limits.HEAD_BYTES:
                raise ValueError("too long")
            if end > len(received):
                return None
            if received[self._at] != _HANDSHAKE:
                raise ValueError("not a handshake")
            message += received[start:end]
            self._at = end
        body, rest = _vector(memoryview(bytes(message))[1:], 3)
        if message[0] != _CLIENT_HELLO or rest:
            raise ValueError("not a ClientHello alone")
        return _name_in(body)


def _vector(data: memoryview, width: int) -> tuple[memoryview, memoryview]:
    """A field that starts with its length, and what follows it."""
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise ValueError("cut short")
    return data[width:end], data[end:]


def _name_in(hello: memoryview) -> str:
    rest = hello[_VERSION_AND_RANDOM:]
    for width in (1, 2, 1):  # Session, cipher suites, compression methods.
        _, rest = _vector(rest, width)
    extensions = _vector(rest, 2)[0] if rest else rest
    names = []
    while extensions:
        kind, (content, extensions) = extensions[:2], _vector(extensions[2:], 2)
        entries = _vector(content, 2)[0] if kind == _SERVER_NAME else content[:0]
        while entries:
            name, entries = _vector(entries[1:], 2)
            names.append(str(name, "ascii"))
    if len(names) > 1:
        raise ValueError("servers differ on which name counts")
    return "".join(names).lower().removesuffix(".")
