"""The stream to one container of a pod: a WebSocket whose messages begin with a channel's number."""

import secrets
import select
import socket
import ssl
import threading
from contextlib import suppress

from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Protocol, Side, State

from sandboxer.runner import frames

_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_NOT_YET = (ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError)


class Attachment:
    """One thread may receive while others send. The client library's own stream can't do that over TLS."""

    def __init__(self, connected: socket.socket, patience: float) -> None:
        self._socket, self._patience = connected, patience
        self._socket.setblocking(False)
        self._fileno = connected.fileno()
        self._protocol = Protocol(Side.CLIENT, max_size=2**22)
        self._sending, self._in_use = threading.Lock(), threading.Lock()
        self._channel = _STDOUT
        self._stderr = b""
        self._key = secrets.token_hex(32).encode()
        self._veil = frames.Veil(self._key)

    def fileno(self) -> int:
        return self._fileno

    def send_key(self) -> None:
        self.send(self._key)

    def send(self, data: bytes) -> None:
        """With no data this only keeps the connection from idling out."""
        with self._sending:
            with self._in_use:
                if self._protocol.state is not State.OPEN:
                    raise BrokenPipeError
                self._protocol.send_binary(bytes([_STDIN]) + data) if data else self._protocol.send_ping(b"")
                left = memoryview(b"".join(self._protocol.data_to_send()))
            while left:
                try:
                    with self._in_use:
                        left = left[self._socket.send(left[: frames.CHUNK]) :]
                except _NOT_YET:
                    self._await(select.POLLOUT)

    def receive(self) -> bytes:
        with self._in_use:
            try:
                # This is more than a TLS record, so nothing stays behind where `poll` would not see it.
                data = self._socket.recv(frames.CHUNK) if self._protocol.state is State.OPEN else b""
            except _NOT_YET:
                return b""
            if not data:
                raise EOFError
            self._protocol.receive_data(data)
            output = b"".join(map(self._output_of, self._protocol.events_received()))
            if not output and self._protocol.state is not State.OPEN:
                raise EOFError
        return self._veil.apply(output)

    def wait_and_receive(self) -> bytes:
        self._await(select.POLLIN)
        return self.receive()

    def _output_of(self, frame: object) -> bytes:
        if not isinstance(frame, Frame) or frame.opcode not in DATA_OPCODES or not frame.data:
            return b""
        data = bytes(frame.data)
        if frame.opcode:  # A continuation stays on its message's channel.
            self._channel, data = data[0], data[1:]
        if self._channel == _STDERR:
            self._stderr = (self._stderr + data)[-2000:]
        return data if self._channel == _STDOUT else b""

    def _await(self, event: int) -> None:
        poll = select.poll()
        poll.register(self._fileno, event)
        if not poll.poll(self._patience * 1000):
            raise TimeoutError(f"no answer within {self._patience:g} s")

    @property
    def complaint(self) -> str:
        return self._stderr.decode(errors="replace")

    def interrupt(self) -> None:
        """End the stream, and wake whoever waits on it."""
        with self._in_use, suppress(OSError):
            # TLS's own `shutdown` would let a later `send` go out in the clear.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        with self._sending, self._in_use:
            self._socket.close()
