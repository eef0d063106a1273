"""Hands a command to the daemon: its arguments, directory, environment and the three streams themselves.

This runs before every hook, so it imports only what the interpreter has built in or loaded already.
"""

import _socket
import marshal
import os
import sys

from sandboxer import __version__, locations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Given = TypeVar("Given")
    Got = TypeVar("Got")

# The daemon says ACCEPTED, then ALIVE at every pulse, then DONE and the exit code.
ACCEPTED, ALIVE, DONE = b"+", b".", b"="
PULSE_SECONDS = 0.5
_INTERRUPTED = 130
_SILENT_SECONDS = 1
_HUNG_SECONDS = 15


class DaemonLost(Exception):
    """The daemon took the command and never answered. Its hooks may have run, so it must not be repeated."""


def run_folder(cwd: str) -> str:
    return os.path.join(locations.state_home(os.environ, cwd), "run")


def socket_name() -> str:
    """Each installation has its own daemon, so that an upgrade is never served by old code."""
    status = os.stat(os.path.join(locations.PACKAGE, "__init__.py"))
    return f"{__version__}-{status.st_ino:x}-{status.st_mtime_ns // 1000:x}.sock"


def connect(folder: str, name: str, cwd: str) -> "_socket.socket | None":
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(_SILENT_SECONDS)
    try:
        # By a relative name, since a socket's path may have only a hundred bytes.
        os.chdir(folder)
        try:
            # The caller's environment and terminal must go to no one else.
            if os.stat(name).st_uid != os.getuid():
                raise PermissionError
            connection.connect(name)
        finally:
            os.chdir(cwd)
    except OSError:
        connection.close()
        return None
    return connection


def offer(
    connection: "_socket.socket", arguments: "list[str]", cwd: str, patiently: "_Patience"
) -> "int | None":
    """The command's exit code. None if the daemon did not take it, and so has done nothing."""
    request = marshal.dumps(([*map(os.fsencode, arguments)], os.fsencode(cwd), dict(os.environb)))
    message = len(request).to_bytes(4, "big") + request
    streams = b"".join(_open_stream(fd).to_bytes(4, sys.byteorder) for fd in (0, 1, 2))
    try:
        sent = connection.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        while sent < len(message):
            sent += patiently.call(connection.send, message[sent:])
        if patiently.call(connection.recv, 1) != ACCEPTED:
            return None
    except OSError:
        return None
    try:
        while patiently.call(connection.recv, 1) == ALIVE:
            pass
        return connection.recv(1)[0]
    except (IndexError, OSError):
        how = f"hung for {_HUNG_SECONDS} s, and was ended" if patiently.gave_up else "ended"
        raise DaemonLost(f"The daemon {how} before it had answered.") from None


class _Patience:
    """Wakes a daemon that has been stopped and ends one that hangs, so that no caller waits for ever."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name
        self.gave_up = False

    def call(self, operation: "Callable[[Given], Got]", argument: "Given") -> "Got":
        for silent in range(0, _HUNG_SECONDS + 3, _SILENT_SECONDS):
            try:
                return operation(argument)
            except TimeoutError:
                from sandboxer.daemon.launcher import rouse

                self.gave_up = silent + _SILENT_SECONDS >= _HUNG_SECONDS
                rouse(self._folder, self._name, kill=silent + _SILENT_SECONDS == _HUNG_SECONDS)
        raise DaemonLost("The daemon hangs, and can't be ended.")


def _open_stream(fd: int) -> int:
    """A caller may have closed a stream, and the socket may have taken its number."""
    return fd if (sys.__stdin__, sys.__stdout__, sys.__stderr__)[fd] else os.open(os.devnull, os.O_RDWR)


def forward(arguments: "list[str]", cwd: str, *, start: bool) -> "int | None":
    """The command's exit code, or None if no daemon took it."""
    folder, name = run_folder(cwd), socket_name()
    # A daemon that is on its way out turns callers away, and the next try starts another.
    for _ in range(3):
        connection = connect(folder, name, cwd)
        if not connection and start:
            from sandboxer.daemon.launcher import launch

            connection = launch(folder, name, cwd)
            start = False  # If that one can't open the store, neither can the next.
        if not connection:
            return None
        try:
            if (code := offer(connection, arguments, cwd, _Patience(folder, name))) is not None:
                return code
        except KeyboardInterrupt:
            return _interrupt(connection)
        finally:
            connection.close()
    return None


def _interrupt(connection: "_socket.socket") -> int:
    """Have the daemon end the hooks, and give it a moment to print what they had said."""
    try:
        connection.shutdown(_socket.SHUT_WR)
        connection.settimeout(3)
        for _ in range(int(3 / PULSE_SECONDS) + 3):
            if not connection.recv(1):
                break
    except (OSError, KeyboardInterrupt):
        pass
    return _INTERRUPTED
