"""The daemon: it runs the one CLI for each caller, on a dispatcher that they share."""

import gc
import logging
import marshal
import os
import resource
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from sandboxer.cancellation import Cancellation
from sandboxer.cli import app
from sandboxer.cli.terminal import Terminal
from sandboxer.daemon.client import ACCEPTED, ALIVE, DONE, PULSE_SECONDS, socket_name
from sandboxer.daemon.launcher import socket_lock
from sandboxer.dispatch import Dispatcher
from sandboxer.errors import SandboxerError
from sandboxer.settings import Settings
from sandboxer.store import Store

_REQUEST_SECONDS = 10


class _Environment(Mapping[str, str]):
    """A caller's variables, decoded when asked for: a command reads few of them."""

    def __init__(self, variables: dict[bytes, bytes]) -> None:
        self._variables = variables

    def __getitem__(self, name: str) -> str:
        return os.fsdecode(self._variables[os.fsencode(name)])

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self._variables)

    def __len__(self) -> int:
        return len(self._variables)


class Daemon:
    def __init__(self, listener: socket.socket, path: str, dispatcher: Dispatcher) -> None:
        self._listener, self._path, self._dispatcher = listener, path, dispatcher
        self._inode = os.stat(path).st_ino
        self._selector = selectors.DefaultSelector()
        self._threads = ThreadPoolExecutor(1024, "command")
        self._lock = threading.Lock()
        self._callers = 0
        self._last_active = time.monotonic()
        self._stopping = False

    def serve(self) -> None:
        wake, woken = socket.socketpair()
        wake.setblocking(False)
        signal.set_wakeup_fd(wake.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._stop)
        self._selector.register(woken, selectors.EVENT_READ)
        self._selector.register(self._listener, selectors.EVENT_READ)
        next_pulse = 0.0
        while not self._stopping:
            for key, _ in self._selector.select(PULSE_SECONDS):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.data:
                    self._forget(key.fileobj)
                    self._threads.submit(key.data.cancel)
            if time.monotonic() >= next_pulse:
                next_pulse = time.monotonic() + PULSE_SECONDS / 2
                self._pulse()
                if self._is_done():
                    break
        self._shut_down()

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _pulse(self) -> None:
        """Let callers tell a slow hook from a daemon that hangs."""
        with self._lock:
            for key in self._selector.get_map().values():
                if key.data:
                    with suppress(OSError):
                        os.write(key.fd, ALIVE)

    def _is_done(self) -> bool:
        """Whether it has been idle for long, or no caller can come any more."""
        if self._callers or self._dispatcher.busy:
            self._last_active = time.monotonic()
            return False
        idle = time.monotonic() - self._last_active
        return idle > self._dispatcher.idle_seconds or (
            idle > PULSE_SECONDS and (not self._owns_socket() or self._is_upgraded())
        )

    def _is_upgraded(self) -> bool:
        try:
            return socket_name() != os.path.basename(self._path)
        except OSError:
            return True

    def _owns_socket(self) -> bool:
        try:
            return os.stat(self._path).st_ino == self._inode
        except OSError:
            return False

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            time.sleep(0.05)  # Out of descriptors. The caller stays in the queue until a command ends.
            return
        with self._lock:
            self._callers += 1
        self._threads.submit(self._attend, connection)

    def _attend(self, connection: socket.socket) -> None:
        try:
            with connection:
                connection.sendall(DONE + bytes([self._run(connection) % 256]))
        except (OSError, EOFError):
            pass  # The caller has gone.
        except Exception:
            logging.getLogger("sandboxer").exception("A request failed")
        finally:
            with self._lock:
                self._callers -= 1
                self._last_active = time.monotonic()

    def _run(self, connection: socket.socket) -> int:
        connection.settimeout(_REQUEST_SECONDS)
        # The streams close before the exit code is sent, so whoever reads them sees their end first.
        with ExitStack() as stack:
            message, streams, _, _ = socket.recv_fds(connection, 2**16, 3)
            for stream in streams:
                stack.callback(os.close, stream)
            if len(streams) != 3:
                raise EOFError
            while len(message) < 4 + int.from_bytes(message[:4], "big"):
                if not (more := connection.recv(2**16)):
                    raise EOFError
                message += more
            arguments, cwd, variables = marshal.loads(message[4:])
            terminal = Terminal(_Environment(variables), os.fsdecode(cwd), streams, self._dispatcher)
            # If the caller has given up waiting, this raises and nothing runs.
            connection.sendall(ACCEPTED)
            self._watch(connection, terminal.cancellation)
            stack.callback(self._forget, connection)
            return app.run([*map(os.fsdecode, arguments)], terminal)

    def _watch(self, connection: socket.socket, cancellation: Cancellation) -> None:
        """A caller sends nothing more, so its socket becomes readable only when it hangs up."""
        with self._lock:
            self._selector.register(connection, selectors.EVENT_READ, cancellation)

    def _forget(self, connection: object) -> None:
        with self._lock, suppress(KeyError, ValueError):
            self._selector.unregister(connection)  # type: ignore[arg-type]

    def _shut_down(self) -> None:
        with suppress(OSError), socket_lock(os.path.dirname(self._path)):
            if self._owns_socket():
                os.unlink(self._path)
        self._listener.close()
        # Hooks under way are reported as unavailable, which blocks what they were guarding.
        self._dispatcher.close()
        deadline = time.monotonic() + 3
        while self._callers and time.monotonic() < deadline:
            time.sleep(0.01)
        self._dispatcher.store.close()


def main(listener: str, path: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Each sandbox holds a few descriptors, and each watched project some more.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8192, hard % 2**63)), hard))
    try:
        settings = Settings.of_this_process()
        store = Store(settings)
        if "alembic" in sys.modules:
            # The database has just been migrated. Start afresh, or Alembic's 11 MB stay for good.
            store.close()
            os.execv(sys.executable, sys.orig_argv)
        daemon = Daemon(socket.socket(fileno=int(listener)), path, Dispatcher(store, settings))
    except SandboxerError as error:
        # The caller will run its command itself, and meet the same error.
        logging.getLogger("sandboxer").error("The daemon could not start: %s", error)
        os._exit(1)
    gc.freeze()
    daemon.serve()
    os._exit(0)  # A thread may still be waiting for its caller's input.
