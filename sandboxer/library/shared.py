"""One dispatcher for all the library's objects in a process."""

import os
import threading
from collections import Counter
from pathlib import Path

from sandboxer.dispatch import Dispatcher
from sandboxer.settings import Settings
from sandboxer.store import Store


class Shared:
    """The objects of one process share a pool, so that its size bounds them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[Path, tuple[Dispatcher, Counter[Path | None]]] = {}

    def open(self, settings: Settings, project: Path | None) -> Dispatcher:
        with self._lock:
            if settings.home not in self._open:
                self._open[settings.home] = Dispatcher(Store(settings), settings), Counter()
            dispatcher, projects = self._open[settings.home]
            projects[project] += 1
            return dispatcher

    def close(self, settings: Settings, project: Path | None) -> None:
        with self._lock:
            dispatcher, projects = self._open[settings.home]
            projects[project] -= 1
            last_of_project, last_of_all = not projects[project], not projects.total()
            if last_of_all:
                del self._open[settings.home]
        if last_of_all:
            dispatcher.close()
            dispatcher.store.close()
        elif last_of_project:
            dispatcher.close_project(project)


shared = Shared()
# A child of a fork has none of the threads that a dispatcher needs.
os.register_at_fork(after_in_child=lambda: Shared.__init__(shared))
