"""Interpreters started ahead of the event that will need them.

Most of a script hook's time is its interpreter's start. After such a hook has run, the very same command
is started again, with a preload (`support/`) that stops the interpreter before it opens the script. If
the next run has the same arguments, variables and directory, it gets that process; if not, a new one.

A parked process outlives hooks, so it must hold none of their code: its interpreter is the sandbox's own,
and it gets no variable or folder from which that interpreter would load anything. Nor may a hook write
into it: both are fenced (`fence.py`), or else they never exist at the same time.
"""

from __future__ import annotations

import _socket
import os

from sandboxer.runner import frames, processes
from sandboxer.runner.commands import interpreter_of, language_of, shell_words
from sandboxer.runner.fence import Fence, kernel_separates_processes
from sandboxer.runner.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from sandboxer.runner.limits import Limits, Usage
    from sandboxer.runner.loop import Loop

    Command = tuple[tuple[str, ...], tuple[tuple[str, str], ...], str]
    """Arguments, environment, directory."""

MOST_PARKED = 4
# What one interpreter is reckoned to hold. Those parked may take a quarter of the sandbox's limits.
_MEMORY_EACH, _THREADS_EACH = 32 * 2**20, 16
# The host is still busy with the answer, and would have to share a core with the new interpreter.
_DELAY_SECONDS = 0.005
_SHELLS = ("/bin/sh", "sh", "/bin/bash", "bash")
_LOADS_CODE = (
    "LD_",
    "NODE_",
    "PYTHON",
    "PYENV",
    "BASH_",
    "ENV",
    "OPENSSL_",
    "GCONV_",
    "LOCPATH",
    "PATH",
    "HOME",
)
_HELD_BACK = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


class _Parked:
    def __init__(
        self, argv: Sequence[str], env: dict[str, str], cwd: str, identity: _Identity, fence: Fence | None
    ) -> None:
        self.identity = identity
        self.control, theirs = _socket.socketpair()
        try:
            self.process = Process(argv, env, cwd, fence, theirs.fileno())
        except OSError:
            self.control.close()
            raise
        finally:
            theirs.close()

    def has_stopped(self) -> bool:
        """Whether the preload has said that it is waiting."""
        try:
            return bool(self.control.recv(1, _socket.MSG_DONTWAIT | _socket.MSG_PEEK))
        except OSError:
            return False

    def discard(self) -> None:
        processes.send_signal(-self.process.pid, processes.SIGKILL)
        self.process.close()
        self.control.close()


def _with_preload(env: dict[str, str], interpreter: str) -> dict[str, str]:
    """SANDBOXER_PARKED holds `=` and the value to restore, nothing to unset it, or `?` in a trial."""
    if language_of(interpreter) == "node":
        name = "NODE_OPTIONS"
        preload = {name: f"{env.get(name, '')} --require={frames.SUPPORT}/park.cjs"}
    else:
        name = "PYTHONPATH"
        preload = {name: f"{frames.SUPPORT}/python", "PYTHONUSERBASE": frames.SUPPORT}
    return {**env, **preload, "SANDBOXER_PARKED": f"={env[name]}" if name in env else ""}


class _Identity:
    """What must not have changed between parking a command and using it."""

    def __init__(self, interpreter: str) -> None:
        self.interpreter = interpreter
        program, folder = os.stat(interpreter), os.stat(".")
        self.stamp = (interpreter, program.st_ino, program.st_ctime_ns, folder.st_dev, folder.st_ino)


class Parking:
    def __init__(
        self, loop: Loop, limits: Limits, enabled: bool, env: dict[str, str], mounted: Sequence[str]
    ) -> None:
        """`env` is the sandbox's own; `mounted` folders hold what hooks have brought or written."""
        self._loop, self._limits, self._env = loop, limits, env
        self._mounted = tuple(f"{folder}/" for folder in (*mounted, "/tmp", "/dev", "/proc"))
        self._users_path = set(os.environ.get("PATH", "").split(":"))
        room = min(limits.memory // (4 * _MEMORY_EACH), limits.processes // (4 * _THREADS_EACH), MOST_PARKED)
        self._room = room if enabled else 0
        self._parked: dict[Command, _Parked] = {}
        self._trials: dict[Command, _Parked] = {}
        self._wanted: dict[Command, None] = {}
        self._words: dict[Command, Sequence[str] | None] = {}
        self._obeys: dict[object, bool] = {}
        self._needs_fence = not kernel_separates_processes()
        self._unfenced_hooks = False
        try:
            self._fence = Fence() if self._room and self._needs_fence else None
        except OSError:
            self._fence = None

    @property
    def count(self) -> int:
        return min(self._room, len(self._parked) + len(self._trials) + len(self._wanted))

    @property
    def sessions(self) -> set[int]:
        return {parked.process.pid for group in (self._parked, self._trials) for parked in group.values()}

    def start(self, command: Command) -> tuple[Process, bool]:
        """The process for a run, and whether it had been parked."""
        # A fence takes time, which the hooks of a sandbox that parks nothing need not spend.
        fence = self._fence if self.count else None
        parked = self._parked.pop(command, None)
        if self._needs_fence and not fence:
            self._unfenced_hooks = True
            if self.count:
                self._put_off()
        if parked and (process := self._wake(parked, command)):
            return process, True
        argv, env, cwd = command
        return Process(argv, dict(env), cwd, fence), False

    def _put_off(self) -> None:
        commands = [*self._parked, *self._trials, *self._wanted]
        self.clear()
        self._wanted = dict.fromkeys(commands)

    def hooks_are_gone(self) -> None:
        """No process of a hook is left, but for those that `--background` allows."""
        self._unfenced_hooks = False
        if self._wanted:
            self._loop.after(_DELAY_SECONDS, self._park_wanted)

    def _wake(self, parked: _Parked, command: Command) -> Process | None:
        identity = self._identify(command)
        if not identity or identity.stamp != parked.identity.stamp:
            parked.discard()
            return None
        try:
            parked.control.send(b"\1")
        except OSError:
            parked.discard()
            return None
        parked.control.setblocking(False)
        parked.process.control = parked.control.detach()
        return parked.process

    def expect(self, command: Command) -> None:
        """Prepare for a command that has just run to be run again."""
        if self._room and command not in self._parked and self._identify(command):
            self._wanted[command] = None
            if len(self._wanted) > self._room:
                del self._wanted[next(iter(self._wanted))]
            self._loop.after(_DELAY_SECONDS, self._park_wanted)

    def _identify(self, command: Command) -> _Identity | None:
        argv, env, cwd = command
        if command not in self._words:
            if len(self._words) > 256:
                self._words.clear()
            through_shell = len(argv) == 3 and argv[0] in _SHELLS and argv[1] == "-c"
            self._words[command] = shell_words(argv[2], dict(env)) if through_shell else argv
        if not (words := self._words[command]):
            return None
        try:
            os.chdir(cwd)
            interpreter = interpreter_of(words, dict(env))
            return _Identity(interpreter) if interpreter and self._is_clean(interpreter, command) else None
        except (OSError, ValueError):
            return None

    def _is_clean(self, interpreter: str, command: Command) -> bool:
        """Whether starting it runs nothing of the hook's."""
        folder = os.path.dirname(interpreter)
        if folder not in self._users_path:
            places = (interpreter, os.path.realpath(interpreter), f"{os.path.realpath(folder)}/")
            if not os.path.isabs(folder) or any(place.startswith(self._mounted) for place in places):
                return False
        if language_of(interpreter) == "python" and os.path.lexists(f"{self._env['HOME']}/.local/lib"):
            return False
        changed = (name for name, value in command[1] if self._env.get(name) != value)
        return not any(name.startswith(_LOADS_CODE) and name not in _HELD_BACK for name in changed)

    def _park_wanted(self) -> None:
        if self._unfenced_hooks:
            return
        wanted, self._wanted = self._wanted, {}
        for command in wanted:
            identity = self._identify(command)
            if not identity or command in self._parked or command in self._trials:
                continue
            while self._parked and len(self._parked) + len(self._trials) >= self._room:
                self._parked.pop(next(iter(self._parked))).discard()
            if len(self._trials) < self._room:
                self._start(command, identity)

    def _start(self, command: Command, identity: _Identity) -> None:
        argv, env, cwd = command
        preloading = _with_preload(dict(env), identity.interpreter)
        obeys = self._obeys.get(identity.stamp)
        try:
            if obeys:
                self._parked[command] = _Parked(argv, preloading, cwd, identity, self._fence)
            elif obeys is None:
                # A program that ignores the preload (bun, installed as `node`) would run the hook with no
                # event. So each is first tried on an empty script.
                trial = _Parked(
                    (identity.interpreter, os.devnull),
                    {**preloading, "SANDBOXER_PARKED": "?"},
                    cwd,
                    identity,
                    self._fence,
                )
                self._trials[command] = trial
                self._loop.on_readable(trial.control.fileno(), lambda: self._judge(command))
        except OSError:
            pass

    def _judge(self, command: Command) -> None:
        trial = self._trials.pop(command)
        self._obeys[trial.identity.stamp] = trial.has_stopped()
        self._end_trial(trial)
        self.expect(command)

    def _end_trial(self, trial: _Parked) -> None:
        self._loop.on_readable(trial.control.fileno(), None)
        trial.discard()

    def ended(self, pid: int) -> None:
        for command in [command for command, parked in self._parked.items() if parked.process.pid == pid]:
            self._parked.pop(command).discard()

    def make_way(self, usage: Usage) -> None:
        """Give everything back well before a real run could meet a limit."""
        if usage.memory > self._limits.memory // 2 or usage.threads > self._limits.processes // 2:
            self.clear()

    def clear(self) -> None:
        self._wanted.clear()
        while self._parked:
            self._parked.popitem()[1].discard()
        while self._trials:
            self._end_trial(self._trials.popitem()[1])
