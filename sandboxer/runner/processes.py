"""Starting a hook's process, and finding and ending all that it leaves behind.

A child can leave its session and lose its parent, so each hook's processes carry a mark that children
inherit: a number in RLIMIT_RSS, which Linux has long ignored. A process that has left its session and
altered its mark belongs to no running hook, and is ended like any leftover.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import os
import resource
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from sandboxer.runner.fence import Fence

SIGKILL: int = _signal.SIGKILL
_MARK_BASE = 2**50
# Python ignores these two, and its children would inherit that.
_RESTORED_SIGNALS = (_signal.SIGPIPE, _signal.SIGXFSZ)


class Process:
    """A hook's first process, in a session of its own, with pipes as its streams."""

    _marks = 0
    control: int | None = None
    """Where a parked interpreter may write its exit code ahead of its exit."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        fence: Fence | None,
        control: int | None = None,
    ) -> None:
        """`control` becomes descriptor 3. Raises `OSError` if the process can't be started."""
        os.chdir(cwd)
        program = which(argv[0], env)
        Process._marks += 1
        self.mark = _MARK_BASE + Process._marks
        resource.setrlimit(resource.RLIMIT_RSS, (self.mark, resource.RLIM_INFINITY))
        (stdin, self.stdin), (self.stdout, stdout), (self.stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        theirs = [stdin, stdout, stderr] if control is None else [stdin, stdout, stderr, control]

        def spawn() -> int:
            return _spawn(program, list(argv), env, theirs)

        # While the runner holds these the streams can't end, so only the exit wakes it.
        self._held = [stdout, stderr]
        try:
            self.pid = fence.around(spawn) if fence else spawn()
        except (OSError, ValueError):
            self.close()
            raise
        finally:
            os.close(stdin)
        for fd in (self.stdin, self.stdout, self.stderr):
            os.set_blocking(fd, False)

    def let_output_end(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def close(self) -> None:
        self.let_output_end()
        for fd in (self.stdin, self.stdout, self.stderr):
            os.close(fd)


def _spawn(program: str, argv: list[str], env: Mapping[str, str], streams: list[int]) -> int:
    actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)]
    try:
        return os.posix_spawn(
            program, argv, env, file_actions=actions, setsid=True, setsigdef=_RESTORED_SIGNALS
        )
    except NotImplementedError:  # No `setsid` in Pythons that were built for an old glibc, such as conda's.
        return _fork_and_exec(program, argv, env, streams)


def _fork_and_exec(program: str, argv: list[str], env: Mapping[str, str], streams: list[int]) -> int:
    failure, report = os.pipe()
    with open(failure, "rb", buffering=0) as reader:
        with open(report, "wb", buffering=0) as writer:
            if not (pid := os.fork()):
                try:
                    os.setsid()
                    for number in _RESTORED_SIGNALS:
                        _signal.signal(number, _signal.SIG_DFL)
                    for number, fd in enumerate(streams):
                        os.dup2(fd, number)
                    os.execve(program, argv, env)
                except OSError as error:
                    writer.write(bytes([error.errno or errno.EINVAL]))
                finally:
                    os._exit(127)
        if code := reader.read(1):
            os.waitpid(pid, 0)
            raise OSError(code[0], os.strerror(code[0]))
    return pid


def which(name: str, env: Mapping[str, str]) -> str:
    if "/" in name:
        return name
    for folder in env.get("PATH", "").split(":"):
        path = f"{folder or '.'}/{name}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise FileNotFoundError(errno.ENOENT, name)


def read(path: str) -> bytes:
    """A small file, or nothing: processes vanish while they are looked at."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def others() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def mark_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, resource.RLIMIT_RSS)[0]
    except OSError:
        return None


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def send_signal(pid: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(pid, number)
    except OSError:
        pass


def sweep(doomed: Callable[[int], bool], *, wait: bool = True) -> None:
    """Kill the chosen processes, and any that they start meanwhile."""
    killed: set[int] = set()
    for _ in range(100):
        found = [pid for pid in others() if pid not in killed and doomed(pid)]
        if not found:
            _await_ends(killed if wait else set())
            return
        for pid in found:
            send_signal(pid, SIGKILL)
        killed.update(found)
    # They fork faster than they can be found, so no one is spared.
    send_signal(-1, SIGKILL)


def any_left() -> bool:
    """Every orphan becomes the runner's child, so if it has none there is no other process."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def living_with(mark: int) -> list[int]:
    marked = (pid for pid in others() if mark_of(pid) == mark)
    return [
        pid for pid in marked if read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1] not in (b"", b"Z", b"X")
    ]


def is_lone(process: Process) -> bool:
    """Whether a hook is one process, or one and the shell that waits for it."""
    family = [pid for pid in others() if mark_of(pid) == process.mark]
    return len(family) <= (2 if read(f"/proc/{process.pid}/comm") in (b"sh\n", b"dash\n") else 1)


def _await_ends(pids: set[int]) -> None:
    """Until it is reaped a killed process counts against the limits, and the next hook would pay."""
    deadline = time.monotonic() + 0.25
    while pids and time.monotonic() < deadline:
        for pid in list(pids):
            try:
                if os.waitpid(pid, os.WNOHANG)[0]:
                    pids.remove(pid)
            except ChildProcessError:
                # It comes to us when its parent, which was killed too, has gone.
                if session_of(pid) is None:
                    pids.remove(pid)
        if pids:
            time.sleep(0.0005)


def expose_to_oom_killer() -> None:
    """Have the kernel pick any hook's process before the runner when memory runs out."""
    for pid in others():
        try:
            with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
                file.write(b"1000")
        except OSError:
            pass


def mark_of_port(port: int) -> int | None:
    """The mark of the process that holds a local TCP port."""
    suffix = b":%04X" % port
    rows = [line.split() for name in ("tcp", "tcp6") for line in read(f"/proc/net/{name}").splitlines()[1:]]
    links = {f"socket:[{row[9].decode()}]" for row in rows if row[1].endswith(suffix)}
    for pid in others():
        try:
            if any(_target(f"/proc/{pid}/fd/{fd}") in links for fd in os.listdir(f"/proc/{pid}/fd")):
                return mark_of(pid)
        except OSError:
            continue
    return None


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
