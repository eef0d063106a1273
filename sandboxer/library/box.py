"""`Sandboxer` and its `Session`."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from types import TracebackType
from typing import Any, Self

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import Call, Dispatcher
from sandboxer.dispatch.handlers import Evaluator
from sandboxer.dispatch.mounts import NO_PROJECT
from sandboxer.errors import Blocked, InputError, SandboxerError
from sandboxer.events import Event, make_event
from sandboxer.library.shared import shared
from sandboxer.outcome import Outcome
from sandboxer.remote.login import find_login
from sandboxer.request import Api, read_request
from sandboxer.service.interface import Service
from sandboxer.service.local import LocalService
from sandboxer.settings import Settings
from sandboxer.sources.files import as_project, find_project
from sandboxer.store.runs import LoggedRun
from sandboxer.text import printable

_PROGRAM_STARTED = time.time()


def to_stderr(line: str) -> None:
    print(f"sandboxer: {line}", file=sys.stderr)


class Sandboxer:
    """Fires events at one project's hooks. Safe to share between threads.

    `project` defaults to the nearest folder at or above the current one that has hook files or `.git`.
    `server` is a team server's URL, or "local"; by default SANDBOXER_SERVER or `sandboxer login` decides.
    `token` defaults to SANDBOXER_TOKEN or the login's, if that is for this server.
    `evaluator` answers Claude's `prompt` and `agent` hooks. `environ` stands in for `os.environ`.
    `progress` takes lines about slow set-up, such as the first build of the image.
    """

    def __init__(
        self,
        project: str | os.PathLike[str] | None = None,
        *,
        server: str | None = None,
        token: str | None = None,
        evaluator: Evaluator | None = None,
        environ: Mapping[str, str] | None = None,
        progress: Callable[[str], None] = to_stderr,
    ) -> None:
        settings = self._settings = Settings(
            os.environ if environ is None else environ, os.getcwd(), progress
        )
        self.project = (
            find_project(settings.cwd, settings) if project is None else as_project(project, settings)
        )
        self._evaluator = evaluator
        self._login = find_login(settings, server, token)
        self._open: Service | None = self._connect()

    def _connect(self) -> Service:
        self._pid = os.getpid()
        if self._login:
            from sandboxer.remote.service import RemoteService

            remote = RemoteService(self._login, self._settings)
            self._release: Callable[[], None] = remote.close
            return remote
        dispatcher = shared.open(self._settings, self.project)
        self._release = partial(shared.close, self._settings, self.project)
        return LocalService(dispatcher.store, lambda: dispatcher)

    @property
    def _service(self) -> Service:
        if not self._open:
            raise SandboxerError("This Sandboxer has been closed.", "Make a new one.")
        if self._pid != os.getpid():  # After a fork, the child gets sandboxes or connections of its own.
            self._open = self._connect()
        return self._open

    def fire(self, event: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        """Run the event's hooks. The payload has Claude's field names; those left out get defaults."""
        return self._fire(event, payload, Cancellation())

    def session(self, id: str, *, on_outcome: Callable[[Outcome], None] | None = None) -> "Session":
        """The conversation of this name. Its state is in the store, so asking again reopens it.

        `on_outcome` takes the outcomes of the hooks that `prepare` runs, and late ones of `async` hooks.
        By default their messages and notices go to `progress`.
        """
        return Session(self, id, on_outcome or self._show)

    def _show(self, outcome: Outcome) -> None:
        notices = (
            f"{it.source}: {it.text}" + (f" Fix: {it.fix}" if it.fix else "") for it in outcome.notices
        )
        for line in (*outcome.messages, *notices):
            self._settings.progress(printable(line))

    def _call(self, cancellation: Cancellation) -> Call:
        return Call(self.project, self._settings, cancellation, evaluator=self._evaluator)

    def _fire(self, event: str, payload: Mapping[str, Any] | None, cancellation: Cancellation) -> Outcome:
        made = make_event(event, payload, cwd=str(self.project or NO_PROJECT))
        return self._service.fire(
            self._call(cancellation), made, named=bool(payload and payload.get("session_id"))
        )

    def _fire_as(
        self, agent: str, event: str, payload: Mapping[str, Any], cancellation: Cancellation
    ) -> tuple[Event, Outcome]:
        """For the adapter of an agent that places instructions itself."""
        made = make_event(event, payload, cwd=str(self.project or NO_PROJECT), agent=agent, native=payload)
        return made, self._service.fire(self._call(cancellation), made)

    @property
    def _dispatcher(self) -> Dispatcher:
        service = self._service
        assert isinstance(service, LocalService)
        return service.dispatcher

    def runs(self, limit: int = 20) -> list[LoggedRun]:
        """This project's latest runs, newest first."""
        project = self._service.project_key(self._call(Cancellation()))
        return list(self._service.runs(limit, project=project))

    def close(self) -> None:
        """End the project's sandboxes. `async` hooks get five seconds to finish."""
        if self._open:
            self._open = None
            if self._pid == os.getpid():
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()


class Session:
    """One conversation: it keeps hooks' instructions, and puts them into model requests."""

    def __init__(self, box: Sandboxer, id: str, on_outcome: Callable[[Outcome], None]) -> None:
        if not isinstance(id, str) or not id:
            raise InputError(f"The session id is {id!r}.", "Name the conversation with a string.")
        self.id = id
        self._box = box
        self._on_outcome = on_outcome

    def fire(self, event: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        """As `Sandboxer.fire`, and the instructions reach the next request. A subagent gives `agent_id`."""
        return self._fire(event, payload, Cancellation())

    def _fire(self, event: str, payload: Mapping[str, Any] | None, cancellation: Cancellation) -> Outcome:
        if isinstance(payload, Mapping | None):
            payload = {**(payload or {}), "session_id": self.id}
        return self._box._fire(event, payload, cancellation)

    def prepare(self, request: Mapping[str, Any], api: Api, *, agent_id: str | None = None) -> dict[str, Any]:
        """The request with the instructions added; the one given is not changed. Raises `Blocked`."""
        return self._prepare(request, api, agent_id, Cancellation())

    def _prepare(
        self, request: Mapping[str, Any], api: Api, agent_id: str | None, cancellation: Cancellation
    ) -> dict[str, Any]:
        draft, call = read_request(request, api), self._box._call(cancellation)
        briefing = self._box._service.before_request(
            call, self.id, draft.outline(), agent_id=agent_id, program_age=time.time() - _PROGRAM_STARTED
        )
        for outcome in briefing.outcomes:
            self._on_outcome(outcome)
        if briefing.blocked:
            raise Blocked(briefing.blocked)
        return draft.build(briefing)
