"""The service on this machine. A team server answers its members with one of these."""

import math
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sandboxer.conversations import Conversations
from sandboxer.dispatch import Call, Dispatcher
from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.granting import Granting
from sandboxer.dispatch.plan import resolve_policy
from sandboxer.dispatch.result import refused_connections
from sandboxer.dispatch.station import Finished
from sandboxer.errors import InputError
from sandboxer.events import Event
from sandboxer.outcome import Notice, Outcome
from sandboxer.policy.commands import options_for
from sandboxer.policy.model import Layer
from sandboxer.policy.request import PROJECT_POLICY
from sandboxer.request.outline import Briefing, Outline
from sandboxer.service.interface import OnOutput
from sandboxer.service.views import Executed, GrantView, NamedPolicy, PolicyView, Proposal, SandboxView
from sandboxer.stamps import Stamps
from sandboxer.store import Store
from sandboxer.store.runs import LoggedRun
from sandboxer.store.switches import PAUSED_UNTIL

if TYPE_CHECKING:
    from sandboxer.plugins.installer import Installer
    from sandboxer.plugins.registry import Plugin
    from sandboxer.rehearsal.report import Report
    from sandboxer.rehearsal.samples import Sample

_CUT_SHORT = {
    "timeout": ("The command met the time limit.", 124),
    "memory": ("The command met the memory limit.", 137),
    "output": ("The command met the output limit.", 1),
    "processes": ("The command met the process limit.", 1),
}


def pause_until(seconds: float | None) -> str:
    return repr(math.inf if seconds is None else time.time() + seconds)


class LocalService:
    """Implements `Service`. The dispatcher is asked for only by what needs one."""

    def __init__(
        self, store: Store, dispatcher: Callable[[], Dispatcher], *, replicated: bool = False
    ) -> None:
        self.store = store
        self._dispatcher, self._replicated = dispatcher, replicated

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return self._dispatcher()

    @cached_property
    def _conversations(self) -> Conversations:
        return Conversations(self.dispatcher, replicated=self._replicated)

    def fire(self, call: Call, event: Event, *, named: bool = False) -> Outcome:
        return self._conversations.fire(call, event, named=named)

    def before_request(
        self,
        call: Call,
        session_id: str,
        outline: Outline,
        *,
        agent_id: str | None = None,
        program_age: float | None = None,
    ) -> Briefing:
        return self._conversations.before_request(
            call, session_id, outline, agent_id=agent_id, program_age=program_age
        )

    def catalog(self, call: Call, agent: str | None = None) -> Catalog:
        return self.dispatcher.catalog(call, agent)

    def execute(
        self, call: Call, source: str, argv: Sequence[str], stdin: bytes, on_output: OnOutput
    ) -> Executed:
        with self.dispatcher.visit(call, self.dispatcher.source(call, source)) as sandbox:
            plan = sandbox.plan
            finished = sandbox.execute(argv, stdin=stdin, on_output=on_output)
        notices = list(plan.notices)
        if refused := refused_connections(finished.process.connections, source, plan.policy):
            notices.append(Notice(source=source, text=f"The command {refused[0]}", fix=refused[1]))
        for refusal in finished.writes.refused:
            notices.append(Notice(source=source, text=f"{refusal.path} was not kept: {refusal.reason}"))
        return _ending(finished, argv[0], source, notices)

    def project_key(self, call: Call) -> str:
        return call.site.key

    def runs(self, limit: int, **filters: str | None) -> Sequence[LoggedRun]:
        if filters.pop("owner", None):
            raise InputError("Runs have owners only on a team server.", "sandboxer login URL")
        return self.store.runs.recent(limit, **filters)

    def run(self, prefix: str) -> LoggedRun:
        return self.store.runs.find(prefix)

    def sandboxes(self) -> list[SandboxView]:
        return [
            SandboxView(
                project=site.key,
                source=lease.spec.source,
                backend=lease.backend.name,
                name=sandbox.instance.name,
                image=sandbox.instance.image,
                state="busy" if lease.users else "idle",
                runs=sandbox.runs,
                parked=sandbox.parked,
                age_seconds=round(time.time() - sandbox.started_at),
                owner=site.owner,
            )
            for site, lease in self.dispatcher.leases()
            if (sandbox := lease.sandbox)
        ]

    def pause(self, seconds: float | None, *, everyone: bool = False) -> None:
        self.store.switches.set(PAUSED_UNTIL, pause_until(seconds))

    def resume(self, *, everyone: bool = False) -> None:
        self.store.switches.set(PAUSED_UNTIL, None)

    def policy(self, call: Call, source: str) -> PolicyView:
        found = self.dispatcher.source(call, source)
        resolution, code = resolve_policy(self.dispatcher.services, found, call.site, call.settings, Stamps())
        return PolicyView(
            project=call.site.key or None,
            policy=resolution.policy,
            reads_transcript=code.reads_transcript,
            requested=resolution.requested,
            notices=resolution.notices,
        )

    def policies(self) -> list[NamedPolicy]:
        files = self.dispatcher.services.policies
        return [NamedPolicy(name=name, description=files.description(name)) for name in files.names()]

    def _granting(self, call: Call, source: str, everywhere: bool) -> Granting:
        return Granting(self.dispatcher, call, self.dispatcher.source(call, source), everywhere)

    def propose(
        self, call: Call, source: str, layer: Layer, *, everywhere: bool, requested: bool = False
    ) -> Proposal:
        granting = self._granting(call, source, everywhere)
        digest, wishes = granting.pending()
        layer = granting.normalized(wishes.plus(layer) if requested else layer)
        if not layer.given():
            what = f"{PROJECT_POLICY} asks for nothing more." if requested else "Nothing to allow was named."
            raise InputError(what, "See `sandboxer allow --help`.")
        place = "every project" if everywhere else self.project_key(call)
        return Proposal(
            place=place,
            layer=layer,
            digest=digest,
            risks=[*granting.surprises(layer), *granting.risks(layer)],
        )

    def allow(self, call: Call, source: str, layer: Layer, digest: str, *, everywhere: bool) -> None:
        granting = self._granting(call, source, everywhere)
        granting.allow(granting.normalized(layer), digest)

    def revoke(
        self, call: Call, source: str, layer: Layer | None, settings: Collection[str], *, everywhere: bool
    ) -> bool:
        granting = self._granting(call, source, everywhere)
        return granting.revoke(layer and granting.normalized(layer, checked=False), settings)

    def grants(self, source: str, project: str | None = None) -> list[GrantView]:
        return [
            GrantView(
                source=it.source,
                project=it.project,
                digest=it.digest,
                layer=it.layer,
                options=options_for(it.layer),
            )
            for it in self.store.grants.of(source, project)
        ]

    def installer(self, call: Call) -> "Installer":
        from sandboxer.plugins.installer import Installer

        return Installer(self.store, call.settings, call.cancellation)

    def with_packages(self, call: Call, plugin: "Plugin") -> "Plugin":
        from sandboxer.plugins.dependencies import install_dependencies
        from sandboxer.rehearsal.packages import run_job

        run = partial(run_job, self.dispatcher, replace(call, project=None))
        return install_dependencies(plugin, call.settings, run)

    def rehearse(
        self,
        call: Call,
        plugin: "Plugin",
        given: "Sequence[Sample] | None" = None,
        only: str | None = None,
        agent: str | None = None,
    ) -> "Report":
        from sandboxer.rehearsal.rehearse import rehearse

        return rehearse(self.dispatcher, call, plugin, given=given, only=only, agent=agent)


def _ending(finished: Finished, program: str, source: str, notices: list[Notice]) -> Executed:
    process = finished.process
    if process.ending == "not_started":
        error = f"{program} could not be started in the sandbox: {os.strerror(process.code)}."
        return Executed(code=127, error=error, notices=notices)
    text, code = _CUT_SHORT.get(process.ending, (None, process.code))
    if text:
        notices.append(Notice(source=source, text=text, fix=f"sandboxer policy show {source}"))
    return Executed(code=code, notices=notices)
