"""The library: `Sandboxer` and `AsyncSandboxer`."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import Call, Dispatcher
from sandboxer.dispatch.handlers import Evaluator
from sandboxer.errors import SandboxerError
from sandboxer.outcome import Outcome
from sandboxer.settings import Settings
from sandboxer.sources.files import as_project, find_project
from sandboxer.store import Store
from sandboxer.store.runs import LoggedRun

_Result = TypeVar("_Result")


class _Shared:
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


_shared = _Shared()
# The loop's own executor has few threads, and each event holds one while its hooks run.
_waiters = ThreadPoolExecutor(1024, "event")


def _to_stderr(line: str) -> None:
    print(f"sandboxer: {line}", file=sys.stderr)


class Sandboxer:
    """Fires events at one project's hooks. Safe to share between threads.

    `project` defaults to the nearest folder at or above the current one that has hook files or `.git`.
    `evaluator` answers Claude's `prompt` and `agent` hooks. `environ` stands in for `os.environ`.
    `progress` takes lines about slow set-up, such as the first build of the image.
    """

    def __init__(
        self,
        project: str | os.PathLike[str] | None = None,
        *,
        evaluator: Evaluator | None = None,
        environ: Mapping[str, str] | None = None,
        progress: Callable[[str], None] = _to_stderr,
    ) -> None:
        settings = self._settings = Settings(
            os.environ if environ is None else environ, os.getcwd(), progress
        )
        self.project = (
            find_project(settings.cwd, settings) if project is None else as_project(project, settings)
        )
        self._evaluator = evaluator
        self._open: Dispatcher | None = _shared.open(settings, self.project)

    @property
    def _dispatcher(self) -> Dispatcher:
        if not self._open:
            raise SandboxerError("This Sandboxer has been closed.", "Make a new one.")
        return self._open

    def fire(self, event: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        """Run the event's hooks. The payload has Claude's field names; those left out get defaults."""
        return self._fire(event, payload, Cancellation())

    def _fire(self, event: str, payload: Mapping[str, Any] | None, cancellation: Cancellation) -> Outcome:
        call = Call(self.project, self._settings, cancellation, evaluator=self._evaluator)
        return self._dispatcher.fire(call, self._dispatcher.event(call, event, payload))

    def runs(self, limit: int = 20) -> list[LoggedRun]:
        """This project's latest runs, newest first."""
        return self._dispatcher.store.runs.recent(limit, project=str(self.project or ""))

    def close(self) -> None:
        """End the project's sandboxes. `async` hooks get five seconds to finish."""
        if self._open:
            self._open = None
            _shared.close(self._settings, self.project)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()


async def in_thread(work: Callable[[Cancellation], _Result]) -> _Result:
    """Run blocking work off the event loop. Cancelling the task ends the hooks that it started."""
    import asyncio

    cancellation = Cancellation()
    try:
        return await asyncio.get_running_loop().run_in_executor(_waiters, work, cancellation)
    except asyncio.CancelledError:
        cancellation.cancel()
        raise


class AsyncSandboxer:
    """`Sandboxer` for asyncio, with the same arguments and methods."""

    def __init__(
        self,
        project: str | os.PathLike[str] | None = None,
        *,
        evaluator: Evaluator | None = None,
        environ: Mapping[str, str] | None = None,
        progress: Callable[[str], None] = _to_stderr,
    ) -> None:
        self._box = Sandboxer(project, evaluator=evaluator, environ=environ, progress=progress)
        self.project = self._box.project

    async def fire(self, event: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        return await in_thread(lambda cancellation: self._box._fire(event, payload, cancellation))

    async def runs(self, limit: int = 20) -> list[LoggedRun]:
        return await in_thread(lambda _: self._box.runs(limit))

    async def close(self) -> None:
        await in_thread(lambda _: self._box.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        await self.close()
