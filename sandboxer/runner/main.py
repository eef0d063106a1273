"""The sandbox's first process: it runs hooks for the host until the stream ends.

As PID 1 it gets no signal that it has no handler for, and when it exits the kernel ends all others.
gVisor does not protect PID 1 so, which is one reason why the host distrusts the runner.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import errno
import marshal
import os
import struct

from sandboxer.runner import frames, processes
from sandboxer.runner.job import Job
from sandboxer.runner.limits import Limits, Usage
from sandboxer.runner.loop import Loop
from sandboxer.runner.parking import Parking
from sandboxer.runner.proxy import Proxy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 4, 22, 2
_WATCH_SECONDS = 0.02
_LARGEST_REQUEST = 2**24


class Runner:
    def __init__(self, config: dict[str, Any]) -> None:
        self._loop = Loop()
        self._decoder = frames.Decoder(_LARGEST_REQUEST)
        self._outgoing = bytearray()
        key = os.environ.pop(frames.VEIL_KEY, None)
        self._veil = frames.Veil(key.encode()) if key else None
        self._env: dict[str, str] = {**os.environ, **config["env"]}
        self._env["PATH"] = ":".join((*config["first_on_path"], self._env.get("PATH", os.defpath)))
        self._background: bool = config["background"]
        self._jobs: dict[int, Job] = {}
        self._limits = Limits(config["memory"], config["cpus"], config["processes"])
        self._parking = Parking(self._loop, self._limits, config["parking"], self._env, config["mounted"])
        self._proxy = Proxy(self._loop, self._send, self._run_of_port)
        self._child_signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        for fd in (0, 1):
            os.set_blocking(fd, False)
        self._loop.on_readable(0, self._read)
        self._loop.on_readable(self._child_signals, self._reap)
        limits, temp = self._limits, os.statvfs("/tmp")
        enforced = (limits.kernel_memory, limits.kernel_cpu, limits.kernel_processes)
        self._send(frames.READY, 0, frames.READY_BODY.pack(*enforced, temp.f_blocks * temp.f_frsize))
        while True:
            if self._outgoing:
                self._write()
            self._loop.step()

    def _send(self, kind: int, channel: int, body: bytes) -> None:
        frame = frames.encode(kind, channel, body)
        self._outgoing += self._veil.apply(frame) if self._veil else frame

    def _write(self) -> None:
        try:  # noqa: SIM105
            del self._outgoing[: os.write(1, self._outgoing)]
        except BlockingIOError:
            pass
        self._loop.on_writable(1, self._write if self._outgoing else None)

    def _read(self) -> None:
        try:
            data = os.read(0, frames.CHUNK)
        except BlockingIOError:
            return
        if not data:
            os._exit(0)
        for kind, channel, body in self._decoder.feed(data):
            if kind == frames.RUN:
                self._start(channel, marshal.loads(body))
            elif kind == frames.UNPARK:
                self._parking.clear()
            elif kind >= frames.OPEN:
                self._proxy.receive(kind, channel, body)
            elif job := self._jobs.get(channel):
                job.feed(body) if kind == frames.STDIN else job.cut_short("cancelled")

    def _start(self, number: int, request: dict[str, Any]) -> None:
        command = request["argv"], tuple({**self._env, **request["env"]}.items()), request["cwd"]
        try:
            if request["env_file"]:
                os.close(os.open(request["env_file"], os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            process, was_parked = self._parking.start(command)
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None) or errno.EINVAL
            self._report(number, code, "not_started")
            return
        job = Job(self._loop, self._send, self._finish, number, request, command, process)
        job.was_parked, job.alone = was_parked, not self._jobs
        job.hits_before = (self._limits.oom_kills.update(), self._limits.refused_forks.update())
        for other in self._jobs.values():
            other.alone = False
        self._jobs[number] = job
        self._loop.after(_WATCH_SECONDS, self._watch)

    def _reap(self) -> None:
        try:
            os.read(self._child_signals, 4096)
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                self._parking.ended(pid)
                for job in [job for job in self._jobs.values() if job.process.pid == pid]:
                    job.exited(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status))
        except (BlockingIOError, ChildProcessError):
            pass

    def _finish(self, job: Job) -> None:
        del self._jobs[job.number]
        ending = self._ending(job)
        left = self._end_leftovers(job, ending)
        if path := job.request["env_file"]:
            self._send(frames.ENV_FILE, job.number, _take_file(path))
        elif ending == "exited":
            self._parking.expect(job.command)
        if not self._jobs:
            self._parking.hooks_are_gone()
            if not self._background:
                self._loop.forget(self._watch)
                self._limits.release()
        self._report(job.number, -1 if job.code is None else job.code, ending, job.was_parked, left)

    def _report(
        self, number: int, code: int, ending: str, was_parked: bool = False, left: bool = False
    ) -> None:
        body = frames.EXIT_BODY.pack(
            code, frames.ENDINGS.index(ending), was_parked, left, self._parking.count
        )
        self._send(frames.EXIT, number, body)
        self._write()

    def _ending(self, job: Job) -> str:
        """The counters are the sandbox's, so among neighbours only a job that has failed gets the blame."""
        if job.ending == "exited":
            oom_kills, refused_forks = job.hits_before
            if (
                job.alone or job.code == 128 + processes.SIGKILL
            ) and self._limits.oom_kills.update() > oom_kills:
                return "memory"
            if (
                job.code
                and (job.alone or job.code != 2)
                and self._limits.refused_forks.update() > refused_forks
            ):
                return "processes"
        return job.ending

    def _end_leftovers(self, job: Job, ending: str) -> bool:
        """Returns whether a hook that ended by itself had left processes that it meant to go on."""
        if self._background:
            if ending != "exited":
                processes.send_signal(-job.process.pid, processes.SIGKILL)
                processes.sweep(lambda pid: processes.mark_of(pid) == job.process.mark)
            return False
        if not processes.any_left():
            return False
        living = (
            processes.living_with(job.process.mark) if ending == "exited" and not job.answered_early else ()
        )
        # A crowd behind a hook that failed is what a refused fork leaves, where no cgroup counts those.
        left = bool(living) and not (job.code and 2 * len(living) >= self._limits.processes)
        marks = {other.process.mark for other in self._jobs.values()}
        sessions = self._parking.sessions | {other.process.pid for other in self._jobs.values()}
        if not sessions:
            processes.send_signal(-1, processes.SIGKILL)
        processes.sweep(
            lambda pid: processes.session_of(pid) not in sessions and processes.mark_of(pid) not in marks,
            wait=not job.answered_early,
        )
        return left

    def _watch(self) -> None:
        """Only hooks that last longer than one tick pay for any of this."""
        if self._limits.kernel_memory:
            processes.expose_to_oom_killer()
        busy = self._limits.watched or self._parking.sessions
        if busy:
            self._enforce(Usage())
        if self._jobs or (self._background and self._limits.watched and processes.others()):
            self._loop.after(_WATCH_SECONDS if busy else 10 * _WATCH_SECONDS, self._watch)

    def _enforce(self, usage: Usage) -> None:
        had_parked = self._parking.sessions
        self._parking.make_way(usage)
        if had_parked and not self._parking.sessions:
            return
        if passed := self._limits.enforce(usage):
            ending, pid = passed
            mark = processes.mark_of(pid)
            processes.send_signal(pid, processes.SIGKILL)
            for job in [job for job in self._jobs.values() if job.process.mark == mark]:
                job.cut_short(ending)

    def _run_of_port(self, port: int) -> int:
        """The run that a connection to the proxy comes from; 0 if it is none that is under way."""
        if len(self._jobs) == 1 and not self._background:
            return next(iter(self._jobs))
        mark = processes.mark_of_port(port)
        return next((number for number, job in self._jobs.items() if job.process.mark == mark), 0)


def _take_file(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.unlink(path)
            content = os.read(fd, frames.CHUNK)
        finally:
            os.close(fd)
    except OSError:
        return b""
    # Half a line could read as another value.
    return content if len(content) < frames.CHUNK else content.rpartition(b"\n")[0]


def _shut_out_hooks() -> None:
    """Hooks run as our user. Without this they could trace us, or open the stream through /proc/1/fd."""
    if os.getpid() != 1 or ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise SystemExit("The runner could not be put out of the hooks' reach.")
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def _install_filter(program: bytes) -> None:
    steps = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    if ctypes.CDLL(None).prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, described, 0, 0) != 0:
        raise SystemExit("The system call filter could not be installed. Is the image for another processor?")


def main(config: dict[str, Any]) -> None:
    _shut_out_hooks()
    if program := os.environ.pop(frames.FILTER, ""):
        _install_filter(bytes.fromhex(program))
    os.closerange(3, 1024)
    Runner(config).serve()
