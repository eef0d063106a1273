"""A running sandbox: the host's end of the stream to its runner.

The runner shares a container with hooks, so nothing that it says is trusted: frames and output are
bounded, the host keeps its own deadline, and any doubt destroys the sandbox.
"""

import itertools
import marshal
import os
import struct
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from weakref import WeakSet

from sandboxer.cancellation import Cancellation
from sandboxer.errors import SandboxError, Transient
from sandboxer.outcome import Connection
from sandboxer.runner import frames
from sandboxer.runner.loop import Loop
from sandboxer.sandbox import bootstrap
from sandboxer.sandbox.backends.base import Backend, Mirrored, OutOfMemory
from sandboxer.sandbox.gateway import Gateway
from sandboxer.sandbox.process import Process, Request, note_connection
from sandboxer.sandbox.spec import Spec
from sandboxer.text import one_line

START_SECONDS = 30.0
# How long past a hook's own timeout the host waits for the runner to report it.
GRACE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Enforcement:
    """Which limits the kernel enforces. The runner enforces the others by watching."""

    memory: bool
    cpu: bool
    processes: bool
    temp_size: int


class Sandbox:
    def __init__(
        self,
        backend: Backend,
        spec: Spec,
        environ: Mapping[str, str],
        progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        """Start one, and wait until its runner answers. `environ` names the user's own proxy."""
        self.backend, self.spec = backend, spec
        self.started_at = time.time()
        self.runs = self.parked = 0
        self.failure: SandboxError | None = None
        self.enforcement: Enforcement | None = None
        self._numbers = itertools.count(1)
        self._processes: dict[int, Process] = {}
        self._unclaimed: list[Connection] = []
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._answered = threading.Event()
        self._loop = Loop()
        self._decoder = frames.Decoder(frames.CHUNK)
        self._gateway = Gateway(self._loop, self._send, self._record, spec.hosts, environ)
        self.instance = backend.start(spec, progress)
        self._mirrored = self.instance if isinstance(self.instance, Mirrored) else None
        self._wake_read, self._wake_write = os.pipe()
        _started.add(self)
        self._reader = threading.Thread(target=self._serve, name=f"sandbox {spec.source}", daemon=True)
        self._reader.start()
        self._write(bootstrap.greeting(spec))
        if not self._answered.wait(START_SECONDS):
            self._fail(SandboxError(f"The sandbox did not answer within {START_SECONDS:g} s of its start."))
        if self.failure:
            self.destroy()
            raise self.failure

    def run(self, request: Request, cancellation: Cancellation) -> Process:
        """Run one process to its end. If the sandbox breaks meanwhile, `failure` on the result says how."""
        if self._mirrored:
            self._carry(self._mirrored.carry_in)
        process, number = Process(request), next(self._numbers)
        with self._lock:
            if self.failure:
                process.finish(self.failure)
                return process
            self._processes[number] = process
            self.runs += 1
            process.connections, self._unclaimed = self._unclaimed, []
        deadline = time.monotonic() + request.timeout + GRACE_SECONDS
        try:
            self._submit(number, request)
            cancellation.on_cancel(lambda: self._cancel(number))
            if not process.wait(max(deadline - time.monotonic(), GRACE_SECONDS)):
                self._fail(
                    SandboxError(f"The sandbox stopped answering ({self.backend.name} may have paused it).")
                )
                process.wait(GRACE_SECONDS)
        except BaseException:
            self._cancel(number)
            if self._mirrored:  # What the hook has half written would come out with the next run's writes.
                self._fail(SandboxError("A run in the sandbox was interrupted."))
            raise
        if self._mirrored and not process.failure and not (self.failure and process.ending == "memory"):
            process.failure = self._carry(self._mirrored.carry_out)
        return process

    def _carry(self, carry: Callable[[], None]) -> SandboxError | None:
        try:
            carry()
        except SandboxError as failure:
            self._fail(failure)
            return self.failure
        except BaseException:
            self._fail(SandboxError("A transfer of the sandbox's files was interrupted."))
            raise
        return None

    def _submit(self, number: int, request: Request) -> None:
        call = request.invocation
        described = {
            "argv": tuple(call.argv),
            "env": {**request.env, **call.env},
            "cwd": call.cwd,
            "stdin_size": len(call.stdin),
            "timeout": request.timeout,
            "output": request.output,
            "env_file": request.env_file,
        }
        data = frames.encode(frames.RUN, number, marshal.dumps(described, 4))
        for start in range(0, len(call.stdin), frames.CHUNK):
            data += frames.encode(frames.STDIN, number, call.stdin[start : start + frames.CHUNK])
            if len(data) >= 4 * frames.CHUNK:
                self._write(data)
                data = b""
                if number not in self._processes:
                    return
        self._write(data)

    def _cancel(self, number: int) -> None:
        if number in self._processes:
            self._send(frames.CANCEL, number, b"")

    def unpark(self) -> None:
        self.parked = 0
        self._send(frames.UNPARK, 0, b"")

    def _send(self, kind: int, channel: int, body: bytes) -> None:
        self._write(frames.encode(kind, channel, body))

    def _write(self, data: bytes) -> None:
        with self._sending:
            try:
                if not self.failure:
                    self.instance.send(data)
            except TimeoutError:
                self._fail(SandboxError("The sandbox stopped reading its input."))
            except OSError:
                pass  # The reader meets the same end, and can say more about it.
            except BaseException:
                self._fail(SandboxError("A message to the sandbox was interrupted."))
                raise

    def _serve(self) -> None:
        try:
            self._loop.on_readable(self.instance.fileno(), self._read)
            self._loop.on_readable(self._wake_read, lambda: None)
            while not self.failure:
                self._loop.step()
        except (frames.ProtocolError, struct.error) as error:
            self._fail(SandboxError(f"The sandbox broke the protocol ({error}) and was destroyed."))
        except (EOFError, OSError):
            self._fail(self._ended())
        finally:
            self._fail(SandboxError("The connection to the sandbox failed."))
            self._gateway.close()
            with self._sending:
                self.instance.destroy()
            os.close(self._wake_read)

    def _ended(self) -> SandboxError:
        # With no run to report on, the sooner it is known to be broken the sooner it is replaced.
        if self._mirrored and self._processes and (known := self._mirrored.cause_of_end()):
            return known
        said = one_line(self.instance.complaint()[-400:], 400)
        if not self.enforcement:
            return Transient(f"The sandbox ended as it started: {said or 'it gave no reason'}")
        cause = said or f"it was killed, or {self.backend.name} stopped"
        return SandboxError(f"The sandbox ended while the hook ran: {cause}.")

    def _read(self) -> None:
        for kind, channel, body in self._decoder.feed(self.instance.receive()):
            if kind == frames.READY and not self.enforcement:
                self.enforcement = Enforcement(*frames.READY_BODY.unpack(body))
                self._answered.set()
            elif frames.OPEN <= kind <= frames.CLOSE:
                self._gateway.receive(kind, channel, body)
            elif not (process := self._processes.get(channel)) or not frames.STDOUT <= kind <= frames.EXIT:
                raise frames.ProtocolError(f"a frame of kind {kind} for run {channel}")
            elif kind != frames.EXIT:
                process.take_output(kind, body)
            else:
                self.parked = process.take_exit(body)
                if self._processes.pop(channel, None):
                    process.finish()

    def _record(self, number: int, connection: Connection) -> None:
        """An attempt by a background process goes on the record of the source's next run."""
        with self._lock:
            process = self._processes.get(number)
            note_connection(process.connections if process else self._unclaimed, connection)
        if process and process.request.on_refusal and not connection.allowed:
            process.request.on_refusal(connection)

    def _fail(self, failure: SandboxError) -> None:
        with self._lock:
            if self.failure:
                return
            self.failure = failure
            os.close(self._wake_write)
        for number in list(self._processes):
            if process := self._processes.pop(number, None):
                if isinstance(failure, OutOfMemory):  # That is the hooks' doing, and no fault of the sandbox.
                    process.ending = "memory"
                process.finish(None if process.ending == "memory" else failure)
        self._answered.set()

    def stop(self) -> None:
        """Begin to destroy it, without waiting."""
        self._fail(SandboxError("The sandbox was stopped."))

    def destroy(self) -> None:
        self.stop()
        self._reader.join()

    @property
    def spent(self) -> bool:
        """Runs under way may finish, but the next needs a new sandbox."""
        return bool(self._mirrored and self._mirrored.spent)

    @property
    def gone(self) -> bool:
        return not self._reader.is_alive()


_started: WeakSet[Sandbox] = WeakSet()


def _leave_to_parent() -> None:
    """A sandbox ends when the last copy of its stream is closed, so a child of a fork must hold none."""
    for sandbox in [it for it in _started if not it.failure]:
        sandbox.failure = SandboxError("The sandbox belongs to the process that this one was forked from.")
        # The stream's object still owns its number, and will close it.
        os.dup2(sandbox._wake_read, sandbox.instance.fileno(), inheritable=False)
        os.close(sandbox._wake_write)


os.register_at_fork(after_in_child=_leave_to_parent)
