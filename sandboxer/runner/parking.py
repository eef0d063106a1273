"""Interpreters started ahead of the event that will need them.

Most of a script hook's time is its interpreter's start. After such a hook has run, the very same command
is started again, with a preload (`support/`) that stops the interpreter before it opens the script. If
the next run has the same arguments, variables and directory, it gets that process; if not, a new one.

A parked process outlives hooks, so it must hold none of their code: its interpreter is the sandbox's own,
and it gets no variable or folder from which that interpreter would load anything.
"""

from __future__ import annotations

import _socket
import os

from sandboxer.runner import frames, processes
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
_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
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
_HARMLESS_FLAGS = ("-u", "-B", "--no-warnings", "--no-deprecation")


def shell_words(command: str, env: dict[str, str]) -> list[str] | None:
    """The words of a command that has only quotes and plain variables; None if a shell would do more."""
    words: list[str | None] = [None]
    quote, at = "", 0
    while at < len(command):
        text, at = command[at], at + 1
        if text == quote or (not quote and text in "\"'"):
            quote, text = "" if quote else text, ""
        elif quote == "'":
            pass
        elif text == "$":
            name, at = _variable(command, at)
            if not name or name not in env or (not quote and not _is_one_word(env[name])):
                return None
            text = env[name]
        elif text in "\\`" or not (quote or text == " " or _is_one_word(text)):
            return None
        elif text == " " and not quote:
            words.append(None)
            continue
        words[-1] = (words[-1] or "") + text
    return None if quote else [word for word in words if word is not None]


def _variable(command: str, at: int) -> tuple[str, int]:
    braced = command.startswith("{", at)
    start = end = at + braced
    while end < len(command) and command[end] in _PLAIN:
        end += 1
    closed = not braced or command.startswith("}", end)
    return command[start:end] if closed else "", end + braced


def _is_one_word(text: str) -> bool:
    return bool(text) and all(letter in _PLAIN or letter in "/.-+,:@%=" or letter > "\x7f" for letter in text)


def _language(program: str) -> str | None:
    name = os.path.basename(program)
    return (
        "node" if name in ("node", "nodejs") else "python" if name.rstrip("0123456789.") == "python" else None
    )


def interpreter_of(words: Sequence[str], env: dict[str, str]) -> str | None:
    """The interpreter that these words would run a script with, if that is all they do."""
    if "=" in words[0]:
        return None
    if not _language(words[0]):
        script = processes.which(words[0], env)
        if not (os.path.isfile(script) and os.access(script, os.X_OK)):
            return None
        with open(script, "rb", buffering=0) as file:
            line = file.read(256).partition(b"\n")[0]
        shebang = os.fsdecode(line[2:]).strip(" ").split(" ") if line.startswith(b"#!") else []
        shebang = shebang[1:] if shebang[:1] == ["/usr/bin/env"] else shebang
        if len(shebang) != 1 or not _language(shebang[0]):
            return None
        words = [shebang[0], script]
    operands = [word for word in words[1:] if word not in _HARMLESS_FLAGS]
    if not operands or operands[0].startswith("-") or not os.path.isfile(operands[0]):
        return None
    return processes.which(words[0], env)


class _Parked:
    def __init__(self, argv: Sequence[str], env: dict[str, str], cwd: str, identity: _Identity) -> None:
        self.identity = identity
        self.control, theirs = _socket.socketpair()
        try:
            self.process = Process(argv, env, cwd, theirs.fileno())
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
    if _language(interpreter) == "node":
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

    @property
    def count(self) -> int:
        return min(self._room, len(self._parked) + len(self._trials) + len(self._wanted))

    @property
    def sessions(self) -> set[int]:
        return {parked.process.pid for group in (self._parked, self._trials) for parked in group.values()}

    def take(self, command: Command) -> Process | None:
        parked = self._parked.pop(command, None)
        if not parked:
            return None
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
            self._loop.after(_DELAY_SECONDS, self._park_wanted)

    def _identify(self, command: Command) -> _Identity | None:
        argv, env, cwd = command
        if command not in self._words:
            if len(self._words) > 256:
                self._words.clear()
            through_shell = len(argv) == 3 and argv[0] in _SHELLS and argv[1] == "-c"
            self._words[command] = shell_words(argv[2], dict(env)) if through_shell else argv
        words = self._words[command]
        try:
            os.chdir(cwd)
            interpreter = interpreter_of(words, dict(env)) if words else None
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
        if _language(interpreter) == "python" and os.path.lexists(f"{self._env['HOME']}/.local/lib"):
            return False
        changed = (name for name, value in command[1] if self._env.get(name) != value)
        return not any(name.startswith(_LOADS_CODE) and name not in _HELD_BACK for name in changed)

    def _park_wanted(self) -> None:
        wanted, self._wanted = self._wanted, {}
        for command in list(wanted)[-self._room :]:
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
                self._parked[command] = _Parked(argv, preloading, cwd, identity)
            elif obeys is None:
                # A program that ignores the preload (bun, installed as `node`) would run the hook with no
                # event. So each is first tried on an empty script.
                trial = _Parked(
                    (identity.interpreter, os.devnull), {**preloading, "SANDBOXER_PARKED": "?"}, cwd, identity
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
