"""From a member's request to a call of the dispatcher, and from its result to their answer."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import Call
from sandboxer.dispatch.plan import Plan
from sandboxer.dispatch.transcripts import TRANSCRIPT_FIELDS, members_copy
from sandboxer.errors import Cancelled, InputError, SandboxerError
from sandboxer.events import Event
from sandboxer.hooks import Hook
from sandboxer.outcome import Outcome
from sandboxer.policy.grants import EVERYWHERE
from sandboxer.server import transcripts
from sandboxer.server.errors import Incomplete, Refusal, problem_of
from sandboxer.server.mirror import Mirror
from sandboxer.server.once import Attempt
from sandboxer.server.recording import Recorder
from sandboxer.server.team import Team
from sandboxer.sites import Site
from sandboxer.sources.source import Source
from sandboxer.store.tokens import Token
from sandboxer.team.parcel import Parcel
from sandboxer.team.wire import Answer, Missing, Terms, Visit, Writes

_AGAIN = "The server needs more from the client before it can run this."


def check_project(token: Token, project: str | None) -> None:
    if not token.covers(project or ""):
        raise Refusal(
            403,
            f"This token is limited to {', '.join(token.projects)}, and is not for "
            f"{project or 'work outside a project'}.",
            "Ask an administrator for another.",
        )


@dataclass
class Stay:
    """A member's call, while their copy is held for it."""

    team: Team
    visit: Visit
    call: Call
    mirror: Mirror | None
    revision: int
    plans: Collection[Plan] = ()

    @property
    def secrets(self) -> list[str]:
        return [value for value in self.visit.variables.values() if value]

    def writes(self) -> Writes:
        writes = Writes(batches=self.mirror.hand_over() if self.mirror else [])
        # An `async` hook of any source may have written.
        plans = {
            plan.source.name: plan for plan in (*(self._all_plans() if writes.batches else ()), *self.plans)
        }
        terms = {name: _terms_of(plan) for name, plan in plans.items()}
        writes.terms = {name: it for name, it in terms.items() if it.write or it.answers or it.installed}
        return writes

    def _all_plans(self) -> list[Plan]:
        dispatcher = self.team.dispatcher
        with suppress(SandboxerError):
            return dispatcher.plans(self.call, dispatcher.catalog(self.call).sources)
        return []

    def prepare(self, *events: str, agent: str | None = None) -> bool:
        """Make ready for the hooks of these events. Returns whether the last has any that run."""
        catalog = self.team.dispatcher.catalog(self.call, agent)
        running = [
            [source for source, hooks in catalog.by_event.get(name, ()) if _any_runs(hooks)]
            for name in events
        ]
        self.prepare_sources([source for sources in running for source in sources])
        return bool(running[-1])

    def prepare_sources(self, sources: Collection[Source]) -> None:
        self.plans = self.team.dispatcher.plans(self.call, sources)
        wanted = {name for plan in self.plans for name in plan.policy.env}
        if not wanted <= self.visit.variables.keys():
            raise Incomplete(Missing(message=_AGAIN, variables=sorted(wanted)))
        for plan in self.plans:
            self._make_granted_folders(plan)

    def _make_granted_folders(self, plan: Plan) -> None:
        """`allow` made them on the administrator's machine alone, and an ignored one would not travel."""
        root = self.call.project
        if root and (absent := {path for path in plan.policy.write if not os.path.lexists(root / path)}):
            for grant in self.team.store.grants.of(plan.source.name, self.call.site.key):
                for path in absent.intersection(grant.layer.write if grant.project != EVERYWHERE else ()):
                    with suppress(OSError):
                        (root / path).mkdir(parents=True)

    def take_transcripts(self, event: Event) -> None:
        if not any(plan.shares_transcript for plan in self.plans):
            return
        held = {}
        for key in TRANSCRIPT_FIELDS:
            sent, path = self.visit.transcripts.get(key), event.payload.get(key)
            if path and isinstance(path, str):
                held[key] = transcripts.take(members_copy(self.call.site, path), sent)
        if behind := {key: it for key, it in held.items() if it}:
            raise Incomplete(Missing(message=_AGAIN, transcripts=behind))

    def answer(self, attempt: Attempt, run: Callable[[], Answer]) -> Answer:
        attempt.claim()
        try:
            answer = run()
        except Cancelled as cancelled:
            answer = Answer(cancelled=True, outcome=cancelled.outcome)
        except SandboxerError as error:
            answer = Answer(problem=problem_of(self.shown(error)))
        briefing = answer.briefing
        for outcome in filter(None, (answer.outcome, *(briefing.outcomes if briefing else ()))):
            _show_paths(outcome, self.call.site)
        answer.revision = self.revision
        try:
            answer.writes = self.writes()
        except SandboxerError as error:  # The hooks have run, so a repeat must find an answer.
            answer.problem = problem_of(error)
        attempt.keep(answer, self.secrets)
        return answer

    def shown(self, error: SandboxerError) -> SandboxerError:
        site = self.call.site
        error.message, error.fix = site.show(error.message), error.fix and site.show(error.fix)
        return error


def _terms_of(plan: Plan) -> Terms:
    policy = plan.policy
    return Terms(
        write=policy.write, answers=policy.answers, installed=policy.setup.folders if policy.setup else ()
    )


def _any_runs(hooks: list[Hook]) -> bool:
    return any(hook.kind != "instruction" for hook in hooks)


def _show_paths(outcome: Outcome, site: Site) -> None:
    outcome.reason = outcome.reason and site.show(outcome.reason)
    outcome.notices = [
        it.model_copy(update={"text": site.show(it.text), "fix": it.fix and site.show(it.fix)})
        for it in outcome.notices
    ]
    for run in outcome.runs:
        run.detail = run.detail and site.show(run.detail)


@contextmanager
def staying(team: Team, token: Token, visit: Visit, cancellation: Cancellation) -> Iterator[Stay]:
    """Raises `Incomplete` unless the server's copy is, or can be made, the same as the member's checkout."""
    check_project(token, visit.project)
    with ExitStack() as stack:
        stack.enter_context(team.quotas.turn(token.name, cancellation))
        mirror: Mirror | None = None
        if visit.workspace:
            if not visit.project:
                raise InputError("A workspace needs the name of its project.")
            mirror, site = stack.enter_context(
                team.workspaces.using(token.name, visit.project, visit.workspace)
            )
            team.audit.register(site.key, token.name)
        else:
            site = team.workspaces.without_copy(token.name, visit.project or "")
        variables = {name: value for name, value in visit.variables.items() if value is not None}
        call = Call(site.root, replace(team.settings, offered=variables), cancellation, member_site=site)
        stay = Stay(team, visit, call, mirror, team.plugin_files.settle().revision)
        call.observer = Recorder(team.board, site, mirror, visit.share, stay.secrets)
        try:
            if mirror and visit.workspace and site.root:
                if (
                    mirror.take(Parcel(visit.workspace.edits), visit.workspace.seen_at)
                    != visit.workspace.digest
                ):
                    raise Incomplete(Missing(message=_AGAIN, writes=stay.writes(), listing=mirror.listing()))
                mirror.take_stand_ins(visit.workspace.stand_ins)
                if site.root.resolve() != site.root or not site.root.is_dir():
                    raise InputError(f"The project {site.shown} is not a folder.")
            yield stay
        except SandboxerError as error:
            stay.shown(error)
            raise


def given_again(team: Team, token: Token, visit: Visit, answer: Answer) -> Answer:
    """A stored answer, with those of its writes that still wait on this machine."""
    named, answer.writes.batches = {batch.id for batch in answer.writes.batches}, []
    if named and visit.workspace and visit.project:
        with team.workspaces.using(token.name, visit.project, visit.workspace) as (mirror, _):
            answer.writes.batches = [batch for batch in mirror.hand_over() if batch.id in named]
    return answer
