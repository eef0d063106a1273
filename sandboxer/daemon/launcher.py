"""Starting and stopping daemons."""

import _socket
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress

from sandboxer import locations
from sandboxer.daemon import client

LOG = "daemon.log"
_LARGEST_LOG = 2**20
# Each command brings its own environment. The daemon keeps none of its first caller's secrets.
_KEPT = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "PYTHONUSERBASE", "LD_LIBRARY_PATH")
_SETTINGS = ("MAX_SANDBOXES", "MAX_PARKED", "IDLE_SECONDS", "LOG_MB")
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; from sandboxer.daemon.server import main; main(*sys.argv[1:3])"
)


@contextmanager
def socket_lock(folder: str) -> Iterator[None]:
    """Held while a socket in the folder is made or removed."""
    with open(os.path.join(folder, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def launch(folder: str, name: str, cwd: str) -> _socket.socket | None:
    """Start the daemon, unless another caller just has, and connect to it. None if it can't be started."""
    try:
        locations.make_private(os.path.dirname(folder))
        locations.make_private(folder)
        with socket_lock(folder):
            if connection := client.connect(folder, name, cwd):
                return connection
            _remove_dead_sockets(folder)
            _spawn(folder, name)
            return client.connect(folder, name, cwd)
    except OSError:
        return None


def _remove_dead_sockets(folder: str) -> None:
    served = _daemons(folder).values()
    for name in os.listdir(folder):
        if name.endswith((".sock", ".new")) and name not in served:
            os.unlink(os.path.join(folder, name))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _spawn(folder: str, name: str) -> None:
    """The socket is made here and handed over, so callers queue on it while the daemon loads."""
    home = os.path.dirname(folder)
    environ = {
        key: os.environ[key]
        for key in (*_KEPT, *(f"SANDBOXER_{it}" for it in _SETTINGS))
        if key in os.environ
    }
    # Not the first entry, which may be the current directory: no code is ever imported from a workspace.
    search_path = [
        *(path for path in sys.path[1:] if os.path.isabs(path)),
        os.path.dirname(locations.PACKAGE),
    ]
    log_path = os.path.join(home, LOG)
    too_long = os.path.exists(log_path) and os.path.getsize(log_path) > _LARGEST_LOG
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        with chdir(folder):
            with suppress(FileNotFoundError):
                os.unlink(name)
            listener.bind(name)
            os.chmod(name, 0o600)
        listener.listen(1024)
        with (
            open(log_path, "wb" if too_long else "ab", opener=_private) as log,
            open(os.path.join(folder, f"{os.urandom(4).hex()}.new"), "w") as pid_file,
        ):
            # The daemon inherits the lock, and so can be found and stopped while it still loads.
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            arguments = [str(listener.fileno()), os.path.join(folder, name), *search_path]
            daemon = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno(), pid_file.fileno()],
                env={**environ, "SANDBOXER_HOME": home},
                cwd="/",
                start_new_session=True,
            )
            daemon.returncode = 0  # It outlives us, and is not ours to wait for.
            os.rename(pid_file.name, os.path.join(folder, f"{daemon.pid}.{name}.pid"))
    finally:
        listener.close()


def _daemons(folder: str) -> dict[int, str]:
    """Each daemon's socket, by its process id. A daemon holds a lock on a file that is named for both."""
    found = {}
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.endswith(".pid"):
            with suppress(FileNotFoundError), open(os.path.join(folder, name)) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    pid, _, socket_name = name.removesuffix(".pid").partition(".")
                    found[int(pid)] = socket_name
                else:
                    os.unlink(file.name)
    return found


def running(folder: str) -> list[int]:
    """The process ids of the daemons, of any version."""
    return list(_daemons(folder))


def rouse(folder: str, name: str, *, kill: bool) -> None:
    """Continue, or else kill, the daemon that serves this socket."""
    for pid, served in _daemons(folder).items():
        if served == name:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if kill else signal.SIGCONT)


def stop_all(folder: str) -> int:
    """End every daemon and wait for it. Returns how many there were."""
    daemons = running(folder)
    for number, seconds in ((signal.SIGTERM, 15), (signal.SIGKILL, 5)):
        for pid in set(daemons) & set(running(folder)):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + seconds
        while set(daemons) & set(running(folder)) and time.monotonic() < deadline:
            time.sleep(0.005)
    return len(daemons)
