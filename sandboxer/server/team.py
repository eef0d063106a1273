"""All that one server process holds. What must outlast it is in the database."""

import fcntl
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from sandboxer.dispatch import Dispatcher
from sandboxer.errors import InputError, StoreError
from sandboxer.server.doors import Door, TeamDoor
from sandboxer.server.metrics import Metrics
from sandboxer.server.once import Once
from sandboxer.server.options import Options
from sandboxer.server.plugin_files import PluginFiles
from sandboxer.server.quotas import Quotas
from sandboxer.server.recording import Board
from sandboxer.server.workspaces import Workspaces
from sandboxer.service.local import LocalService
from sandboxer.settings import Settings
from sandboxer.store import Store
from sandboxer.store.audit import Audit
from sandboxer.store.history import History
from sandboxer.store.requests import Requests
from sandboxer.store.tokens import Token, Tokens

_TICK_SECONDS = 0.2
_TIDY_SECONDS = 60


class Team:
    """With a `door` of its own, this serves one user's own store, and `project` is where they started it."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        options: Options,
        door: Door | None = None,
        project: Path | None = None,
    ) -> None:
        self.store, self.settings, self.options, self.project = store, settings, options, project
        self.is_team = door is None
        self.door = door or TeamDoor(Tokens(store.database))
        self.draining = threading.Event()
        self._resources = ExitStack()
        if self.is_team:
            self._lock_home()
        self.dispatcher = Dispatcher(store, settings)
        self._resources.callback(self.dispatcher.close)
        self.service = LocalService(store, lambda: self.dispatcher, replicated=True)
        self.history, self.audit = History(store.database, store.runs), Audit(store.database)
        self.metrics = Metrics()
        self.board = Board(self.history, self.metrics)
        self.quotas = Quotas(self.dispatcher, options)
        self.workspaces = Workspaces(self.dispatcher, options)
        self.plugin_files = PluginFiles(self.dispatcher.services)
        self._requests = Requests(store.database)
        self.once = Once(self._requests)
        self.metrics.watch("sandboxes", "Warm sandboxes.", lambda: len(self.dispatcher.leases()))
        self.metrics.watch("workspaces", "Members' copies in use.", lambda: len(self.workspaces))
        self.metrics.watch("events_under_way", "Running or waiting.", lambda: len(self.once.under_way))
        if self.is_team:
            self._repeat(_TICK_SECONDS, self.board.publish, self.once.renew)
            self._repeat(min(_TIDY_SECONDS, options.retention_seconds), self._prune, self.workspaces.tidy)

    def _lock_home(self) -> None:
        lock = self._resources.enter_context((self.store.home / "serve.lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._resources.close()
            raise InputError(
                f"Another server is using {self.store.home}.",
                "Stop it. Replicas share SANDBOXER_DATABASE_URL, and each has its own SANDBOXER_HOME.",
            ) from None

    def _repeat(self, seconds: float, *tasks: Callable[[], None]) -> None:
        stopped = threading.Event()

        def loop() -> None:
            while True:
                for task in tasks:
                    try:
                        task()
                    except StoreError:
                        pass  # Requests and the health check report it.
                    except Exception:
                        logging.getLogger("sandboxer").exception("Housekeeping failed")
                if stopped.wait(seconds):
                    return

        thread = threading.Thread(target=loop, name="housekeeping", daemon=True)
        thread.start()
        self._resources.callback(thread.join)
        self._resources.callback(stopped.set)

    def _prune(self) -> None:
        self._requests.prune()
        self.history.prune(self.options.retention_seconds)

    def record(self, token: Token, action: str, detail: str = "") -> None:
        if self.is_team:
            self.audit.add(token.name, action, detail.encode(errors="backslashreplace").decode())

    def close(self, seconds: float) -> None:
        """Hooks under way, `async` ones too, get this long to end."""
        deadline = time.monotonic() + seconds
        self.once.close(seconds)
        while self.dispatcher.busy and time.monotonic() < deadline:
            time.sleep(0.05)
        self._resources.close()
        self.workspaces.close()
