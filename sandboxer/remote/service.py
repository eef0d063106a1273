"""The service of a team server."""

import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote

import pydantic_core

from sandboxer import locations
from sandboxer.dispatch import Call, unanswered
from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.firing import PAUSED, with_real_paths
from sandboxer.dispatch.mounts import NO_PROJECT
from sandboxer.dispatch.services import Configuration
from sandboxer.dispatch.transcripts import TRANSCRIPT_FIELDS
from sandboxer.errors import Cancelled, InputError, SandboxerError, SandboxError
from sandboxer.events import Event, make_event
from sandboxer.outcome import Outcome
from sandboxer.plugins.installer import Installer
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.requirements import declared_dependencies
from sandboxer.policy.model import Layer
from sandboxer.rehearsal.report import Report
from sandboxer.rehearsal.samples import Sample
from sandboxer.remote.catalogs import Catalogs
from sandboxer.remote.connection import Connection, Unreachable
from sandboxer.remote.login import Login
from sandboxer.remote.needs import Needs
from sandboxer.remote.plugins import RemoteInstaller, RemotePlugins, upload_of
from sandboxer.remote.visits import Trip, Visitor, project_key
from sandboxer.request.outline import Briefing, Outline
from sandboxer.service.interface import OnOutput
from sandboxer.service.views import Executed, GrantView, NamedPolicy, PolicyView, Proposal, SandboxView
from sandboxer.settings import Settings
from sandboxer.stamps import Stamps
from sandboxer.store.history import KeptEvent, TeamRun
from sandboxer.team import wire
from sandboxer.team.replays import replayed
from sandboxer.told import Told
from sandboxer.workspace import normalize_grant

_Reply = TypeVar("_Reply")

# The events that a request may fire, with what their matchers look at.
_REQUEST_EVENTS: dict[str, list[dict[str, str]]] = {
    "SessionStart": [{"source": "startup"}, {"source": "compact"}],
    "PreSend": [{}],
}
_MOST_TOLD = 4096


class RemoteService:
    """Implements `Service`. One serves any number of projects and threads."""

    def __init__(self, login: Login, settings: Settings) -> None:
        self.connection = Connection(login, settings)
        self._visitor, self._catalogs = Visitor(self.connection), Catalogs(self.connection)
        self._needs = Needs()
        self._told = Told(_MOST_TOLD)
        self._pause_file = settings.home / "paused-until"
        locations.make_private(settings.home)

    def _run(
        self, trip: Trip, path: str, body: wire.Visit, call: Call, on_output: OnOutput | None = None
    ) -> wire.Answer:
        with trip:
            answer = trip.go(lambda: self.connection.run(path, body, call.cancellation, on_output))
            self._catalogs.notice_revision(answer.revision)
            trip.take(answer.writes)
            briefing = answer.briefing or Briefing("")
            outcomes = [it for it in (answer.outcome, *briefing.outcomes) if it]
            for outcome in outcomes:
                trip.check(outcome, answer.writes)
            if not answer.cancelled and (told := answer.executed or (outcomes and outcomes[-1])):
                told.notices += trip.report()
        if answer.cancelled or call.cancellation.requested:
            raise Cancelled(answer.outcome) if call.cancellation.requested else self._stopped()
        if answer.problem:
            raise SandboxError(answer.problem.message, answer.problem.fix)
        return answer

    def _stopped(self) -> Unreachable:
        return Unreachable("The server stopped before the hooks had ended.", "Try again in a moment.")

    def _needed(self, part: _Reply | None) -> _Reply:
        if part is None:
            raise SandboxError(f"The answer of {self.connection.url} is empty.")
        return part

    def _unanswered(self, event: Event, error: SandboxerError) -> Outcome:
        """A guard that could not be asked has not agreed, unless the member has paused."""
        if self._is_paused():
            return Outcome(event=event.name, notices=[PAUSED])
        return unanswered(event, error)

    def fire(self, call: Call, event: Event, *, named: bool = False) -> Outcome:
        event = with_real_paths(event, call.project)
        event.json  # noqa: B018 (a payload that can't be encoded is the caller's error, not the server's)
        body = wire.FireRequest(
            event=event.name,
            payload=dict(event.payload),
            agent=event.agent,
            native=None if event.native is None else dict(event.native),
            named=named,
            skip_native=call.skip_native,
            leave_out=list(call.leave_out),
        )
        try:
            trip = self._visitor.begin(call, body)
            trip.offer_transcripts({key: event.payload.get(key) for key in TRANSCRIPT_FIELDS})
            answer = self._run(trip, "/api/fire", body, call)
            return self._completed(self._needed(answer.outcome), call, event, trip)
        except Cancelled:
            raise
        except SandboxerError as error:
            return self._unanswered(event, error)

    def _completed(self, outcome: Outcome, call: Call, event: Event, trip: Trip) -> Outcome:
        """With what only this machine can tell: which hooks and scripts have stayed here."""
        if PAUSED not in outcome.notices and not self._is_paused():
            self._needs.report(call, event, outcome, trip.lacks)
        with suppress(SandboxerError):
            outcome.notices += self._catalogs.left_behind(call, event)
        return outcome

    def replay(self, call: Call, run_id: str) -> Outcome:
        path, folder, body = _run_path(run_id), str(call.project or NO_PROJECT), wire.Visit()
        kept = replayed(self.connection.get(f"{path}/event", KeptEvent), folder)
        event = make_event(kept.name, kept.payload, cwd=folder, agent=kept.agent, native=kept.native)
        trip = self._visitor.begin(call, body)
        answer = self._run(trip, f"{path}/replay", body, call)
        return self._completed(self._needed(answer.outcome), call, event, trip)

    def before_request(
        self,
        call: Call,
        session_id: str,
        outline: Outline,
        *,
        agent_id: str | None = None,
        program_age: float | None = None,
    ) -> Briefing:
        if not session_id:
            raise InputError("The session id is empty.", "Give each conversation a name of its own.")
        body = wire.BriefingRequest(
            session_id=session_id,
            outline=replace(outline, content=None),
            agent_id=str(agent_id) if agent_id else None,
            program_age=program_age,
        )
        try:
            trip = self._visitor.begin(call, body)
            trip.content = lambda: pydantic_core.to_jsonable_python(
                outline.content or {}, exclude_none=True, bytes_mode="base64", fallback=repr
            )
            briefing = self._needed(self._run(trip, "/api/briefings", body, call).briefing)
            for outcome in briefing.outcomes:
                self._complete_once(outcome, call, session_id, trip)
            return briefing
        except Cancelled:
            raise
        except SandboxerError as error:
            outcome = self._unanswered(make_event("PreSend", None, cwd="/"), error)
            return Briefing("", outcomes=[outcome], blocked=outcome if outcome.decision == "block" else None)

    def _complete_once(self, outcome: Outcome, call: Call, session_id: str, trip: Trip) -> None:
        """A conversation makes many requests, and is told of each cause with the first."""
        ours = Outcome(event=outcome.event, notices=[PAUSED] * (PAUSED in outcome.notices))
        for fields in _REQUEST_EVENTS.get(outcome.event, ()):
            payload = {**fields, "session_id": session_id}
            self._completed(
                ours, call, make_event(outcome.event, payload, cwd=call.site.shown or NO_PROJECT), trip
            )
        found = (notice for notice in ours.notices if notice != PAUSED)
        outcome.notices += self._told.news(call.project, session_id, found)

    def catalog(self, call: Call, agent: str | None = None) -> Catalog:
        try:
            return self._catalogs.catalog(call, agent)
        except SandboxError:
            if not self._is_paused():
                raise
            return Catalog((), Configuration(-1, {}), Stamps())

    def execute(
        self, call: Call, source: str, argv: Sequence[str], stdin: bytes, on_output: OnOutput
    ) -> Executed:
        body = wire.ExecRequest(source=source, argv=list(argv), cwd=call.settings.cwd, stdin=stdin)
        return self._needed(
            self._run(self._visitor.begin(call, body), "/api/exec", body, call, on_output).executed
        )

    def identity(self) -> wire.Identity:
        return self.connection.get("/api/me", wire.Identity)

    def project_key(self, call: Call) -> str:
        return project_key(call.project, call.settings) or ""

    def _linked(self, run: TeamRun) -> TeamRun:
        run.link = self.connection.url + _run_path(run.id).removeprefix("/api")
        return run

    def runs(self, limit: int, **filters: str | None) -> Sequence[TeamRun]:
        found: list[TeamRun] = []
        while wanted := min(limit - len(found), wire.MOST_RUNS):
            before = found[-1].id if found else None
            found += (
                page := self.connection.get(
                    "/api/runs", list[TeamRun], limit=wanted, before=before, **filters
                )
            )
            if len(page) != wanted:
                break
        return list(map(self._linked, found))

    def run(self, prefix: str) -> TeamRun:
        return self._linked(self.connection.get(_run_path(prefix), TeamRun))

    def share(self, prefix: str, shared: bool) -> TeamRun:
        method = "PUT" if shared else "DELETE"
        return self._linked(self.connection.send(method, f"{_run_path(prefix)}/share", None, TeamRun))

    def sandboxes(self) -> list[SandboxView]:
        return self.connection.get("/api/sandboxes", list[SandboxView])

    def _is_paused(self) -> bool:
        try:
            return time.time() < float(self._pause_file.read_text())
        except (OSError, ValueError):
            return False

    def pause(self, seconds: float | None, *, everyone: bool = False) -> None:
        """One's own pause is the way out when the server is away or refuses, so it is also noted here."""
        if not everyone:
            self._pause_file.write_text(str(time.time() + (float("inf") if seconds is None else seconds)))
        with nullcontext() if everyone else suppress(SandboxError):
            self.connection.send("PUT", "/api/pause", wire.Pause(seconds=seconds, everyone=everyone), object)

    def resume(self, *, everyone: bool = False) -> None:
        self._pause_file.unlink(missing_ok=True)
        if self.connection.send("DELETE", f"/api/pause?everyone={everyone}", None, bool):
            raise InputError("An administrator has paused everyone's hooks.", "sandboxer resume --everyone")

    def _ask(self, call: Call, path: str, body: wire.Visit, kind: type[_Reply]) -> _Reply:
        with self._visitor.begin(call, body) as trip:
            return trip.go(lambda: self.connection.send("POST", path, body, kind))

    def policy(self, call: Call, source: str) -> PolicyView:
        return self._ask(call, "/api/policy", wire.PolicyRequest(source=source), PolicyView)

    def policies(self) -> list[NamedPolicy]:
        return self.connection.get("/api/policies", list[NamedPolicy])

    def _grant(
        self, call: Call, source: str, layer: Layer | None, everywhere: bool, **more: Any
    ) -> wire.GrantRequest:
        """A path may be absolute, or go through a link, as only this machine can tell."""
        root = None if everywhere else call.project
        write = tuple(normalize_grant(root, path, write=True) for path in (layer.write if layer else ()))
        layer = layer and layer.model_copy(update={"write": write})
        return wire.GrantRequest(source=source, layer=layer, everywhere=everywhere, **more)

    def propose(
        self, call: Call, source: str, layer: Layer, *, everywhere: bool, requested: bool = False
    ) -> Proposal:
        body = self._grant(call, source, layer, everywhere, requested=requested)
        return self._ask(call, "/api/grants/proposal", body, Proposal)

    def allow(self, call: Call, source: str, layer: Layer, digest: str, *, everywhere: bool) -> None:
        self._ask(call, "/api/grants", self._grant(call, source, layer, everywhere, digest=digest), object)

    def revoke(
        self, call: Call, source: str, layer: Layer | None, settings: Collection[str], *, everywhere: bool
    ) -> bool:
        body = self._grant(call, source, layer, everywhere, settings=list(settings))
        return self._ask(call, "/api/grants/revocation", body, bool)

    def grants(self, source: str, project: str | None = None) -> list[GrantView]:
        return self.connection.get("/api/grants", list[GrantView], source=source, project=project)

    def installer(self, call: Call) -> Installer:
        self._catalogs.notice_revision(None)
        plugins = RemotePlugins(self.connection, call.settings.home, lambda: self._catalogs.fetch().plugins)
        return RemoteInstaller(self.connection, plugins, call.settings, call.cancellation)

    def with_packages(self, call: Call, plugin: Plugin) -> Plugin:
        """The server installs them, for its own system."""
        files = tuple(found.file for found in declared_dependencies(plugin))
        return replace(plugin, record=replace(plugin.record, dependencies=files))

    def rehearse(
        self,
        call: Call,
        plugin: Plugin,
        given: Sequence[Sample] | None = None,
        only: str | None = None,
        agent: str | None = None,
    ) -> Report:
        body = wire.RehearsalRequest(name=plugin.name, only=only, agent=agent)
        body.given = None if given is None else list(given)
        if plugin.record.folder:
            body.options = plugin.record.options
        else:
            body.upload = upload_of(plugin)
        return self._ask(call, "/api/rehearsals", body, Report)

    def close(self) -> None:
        self._visitor.close()
        self.connection.close()


def _run_path(prefix: str) -> str:
    if not prefix.isalnum():
        raise InputError(
            f"No run has an id that starts with {prefix[:40]!r}.", "`sandboxer runs` lists the ids."
        )
    return f"/api/runs/{quote(prefix)}"
