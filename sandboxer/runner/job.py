"""One run of a hook: feeding its input, collecting its output, and knowing when it is over."""

from __future__ import annotations

import os

from sandboxer.runner import frames
from sandboxer.runner.processes import is_lone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from sandboxer.runner.loop import Loop
    from sandboxer.runner.parking import Command
    from sandboxer.runner.processes import Process

# Output waits this long for the exit, so that a quick hook wakes the host only once.
_FLUSH_SECONDS = 0.05
# After the first process exits, its children get this long to finish writing, as in `cmd > >(tee log)`.
_LINGER_SECONDS = 0.1


class Job:
    def __init__(
        self,
        loop: Loop,
        send: Callable[[int, int, bytes], None],
        done: Callable[[Job], None],
        number: int,
        request: dict[str, Any],
        command: Command,
        process: Process,
    ) -> None:
        self._loop, self._send, self._done = loop, send, done
        self.number, self.request, self.command, self.process = number, request, command, process
        self.ending = "exited"
        self.code: int | None = None
        self.was_parked = self.answered_early = False
        self.alone = True
        self.hits_before = (0, 0)
        self._over = False
        self._stdin: int | None = process.stdin
        self._input: list[memoryview] = []
        self._input_to_come: int = request["stdin_size"]
        self._outputs = [
            _Output(self, process.stdout, frames.STDOUT),
            _Output(self, process.stderr, frames.STDERR),
        ]
        for output in self._outputs:
            loop.on_readable(output.fd, output.read)
        if process.control is not None:
            loop.on_readable(process.control, self._read_early_answer)
        loop.after(request["timeout"], self._time_out)
        if not self._input_to_come:
            self._close_input()

    def feed(self, data: bytes) -> None:
        self._input_to_come -= len(data)
        if self._stdin is not None:
            self._input.append(memoryview(data))
            self._write()

    def _write(self) -> None:
        if self._stdin is None:
            return
        try:
            while self._input:
                self._input[0] = self._input[0][os.write(self._stdin, self._input[0]) :]
                if not self._input[0]:
                    del self._input[0]
        except BlockingIOError:
            self._loop.on_writable(self._stdin, self._write)
            return
        except OSError:
            self._input_to_come = 0  # Many hooks never read their input.
        if self._input_to_come <= 0:
            self._close_input()
        else:
            self._loop.on_writable(self._stdin, None)

    def _close_input(self) -> None:
        if self._stdin is not None:
            self._loop.on_writable(self._stdin, None)
            os.close(self._stdin)
            self._stdin = None
            self._input.clear()

    def _read_early_answer(self) -> None:
        assert self.process.control is not None
        try:
            answer = os.read(self.process.control, 1)
        except BlockingIOError:
            return
        except OSError:
            answer = b""
        self._close_control()
        # With children about, the usual way lets them finish writing.
        if answer and self.code is None and is_lone(self.process):
            self.code, self.answered_early = answer[0], True
            for output in self._outputs:
                output.drain()
            self._finish()

    def _close_control(self) -> None:
        if self.process.control is not None:
            self._loop.on_readable(self.process.control, None)
            os.close(self.process.control)
            self.process.control = None

    def exited(self, code: int) -> None:
        self.code = code
        self.process.let_output_end()
        for output in self._outputs:
            output.read()
        if not self._over:
            self._loop.forget(self._time_out)
            self._loop.after(_LINGER_SECONDS, self._finish)

    def _finish_if_quiet(self) -> None:
        stdout, stderr = self._outputs
        if self.code is not None and stdout.closed and stderr.closed:
            self._finish()

    def _time_out(self) -> None:
        for output in self._outputs:
            output.read()
        self.cut_short("timeout")

    def cut_short(self, ending: str) -> None:
        if not self._over:
            self.ending = ending
            self._finish()

    def _finish(self) -> None:
        if self._over:
            return
        self._over = True
        self._loop.forget(self._time_out, self._finish, self._flush)
        self.process.let_output_end()
        self._close_input()
        self._close_control()
        self._flush()
        self._done(self)

    def _flush(self) -> None:
        for output in self._outputs:
            while output.held:
                self._send(output.kind, self.number, bytes(output.held[: frames.CHUNK]))
                del output.held[: frames.CHUNK]


class _Output:
    """Read until its end even after the job is over, so that a background process can keep writing."""

    def __init__(self, job: Job, fd: int, kind: int) -> None:
        self._job, self.fd, self.kind = job, fd, kind
        self._room: int = job.request["output"]
        self.held = bytearray()
        self.closed = False

    def drain(self) -> None:
        room = None
        while room != self._room and not self._job._over:
            room = self._room
            self.read()

    def read(self) -> None:
        job = self._job
        if self.closed:
            return
        try:
            data = os.read(self.fd, frames.CHUNK)
        except BlockingIOError:
            return
        if not data:
            self.closed = True
            job._loop.on_readable(self.fd, None)
            os.close(self.fd)
            job._finish_if_quiet()
        elif not job._over:
            self.held += data[: self._room]
            self._room -= len(data)
            if self._room < 0:
                job.cut_short("output")
            elif len(self.held) >= frames.CHUNK:
                job._flush()
            else:
                job._loop.after(_FLUSH_SECONDS, job._flush)
