"""Policies, grants, the ceiling, pauses, sandboxes and the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import Call
from sandboxer.errors import InputError
from sandboxer.policy.ceiling import Ceiling
from sandboxer.policy.commands import describe
from sandboxer.policy.grants import EVERYWHERE
from sandboxer.policy.model import Layer
from sandboxer.server.access import Admin, Member, ProjectAdmin, TheTeam, Viewer, require
from sandboxer.server.errors import Refusal
from sandboxer.server.routes.runs import known_projects
from sandboxer.server.team import Team
from sandboxer.server.visits import staying
from sandboxer.service.local import pause_until
from sandboxer.service.views import GrantView, NamedPolicy, PolicyView, Proposal, SandboxView
from sandboxer.sources.source import PROJECT
from sandboxer.store import switches
from sandboxer.store.audit import AuditEntry
from sandboxer.store.tokens import Token
from sandboxer.team.projects import project_name
from sandboxer.team.wire import GrantRequest, Missing, Pause, PolicyRequest

_MAY_NEED_MORE: dict[int | str, dict[str, object]] = {409: {"model": Missing}}

router = APIRouter(prefix="/api", tags=["policy"])
team_router = APIRouter(prefix="/api", tags=["policy"])


def own_project(team: Team, path: str | None) -> Path:
    """Under `sandboxer ui`, a project that the user has worked in."""
    if path not in known_projects(team) or not Path(path).is_dir():
        raise Refusal(404, f"There is no project at {path!r}.", "Start `sandboxer ui` in the project.")
    return Path(path)


@contextmanager
def _calling(team: Team, token: Token, body: GrantRequest) -> Iterator[Call]:
    require(token, "admin", unlimited=body.everywhere)
    if not team.is_team:
        yield Call(own_project(team, body.project) if body.project else None, team.settings)
        return
    body.project = body.project and project_name(body.project)
    with staying(team, token, body, Cancellation()) as stay:
        yield stay.call


def _words(body: GrantRequest, layer: Layer | None) -> str:
    place = "every project" if body.everywhere else body.project
    named = " ".join([describe(layer or Layer()), *(f"--{name}" for name in body.settings)]).strip()
    return f"{body.source} in {place}: {named or 'all'}"


@router.get("/grants")
def grants(team: TheTeam, token: Viewer, source: str, project: str | None = None) -> list[GrantView]:
    """A source's grants, or those that apply in one project."""
    found = team.service.grants(source, project)
    return [grant for grant in found if grant.project == EVERYWHERE or token.covers(grant.project)]


@router.post("/grants/proposal", responses=_MAY_NEED_MORE)
def propose(team: TheTeam, token: ProjectAdmin, body: GrantRequest) -> Proposal:
    """Check a grant and name its risks. Nothing is changed."""
    with _calling(team, token, body) as call:
        return _proposal(team, call, body)


def _proposal(team: Team, call: Call, body: GrantRequest) -> Proposal:
    if body.source == PROJECT and call.site.key and not (call.project or body.everywhere):
        raise InputError(
            "A project's grants follow its hooks, which the request does not bring.",
            "Run `sandboxer allow project` in a checkout.",
        )
    return team.service.propose(
        call, body.source, body.layer or Layer(), everywhere=body.everywhere, requested=body.requested
    )


@router.post("/grants", responses=_MAY_NEED_MORE)
def allow(team: TheTeam, token: ProjectAdmin, body: GrantRequest) -> None:
    with _calling(team, token, body) as call:
        proposal = _proposal(team, call, body)
        digest = body.digest or proposal.digest
        team.service.allow(call, body.source, proposal.layer, digest, everywhere=body.everywhere)
    team.record(token, "allow", _words(body, proposal.layer))


@router.post("/grants/revocation", responses=_MAY_NEED_MORE)
def revoke(team: TheTeam, token: ProjectAdmin, body: GrantRequest) -> bool:
    """Returns whether any of it was held."""
    with _calling(team, token, body) as call:
        held = team.service.revoke(call, body.source, body.layer, body.settings, everywhere=body.everywhere)
    if held:
        team.record(token, "revoke", _words(body, body.layer))
    return held


@team_router.post("/policy", responses=_MAY_NEED_MORE)
def policy(team: TheTeam, token: Member, body: PolicyRequest) -> PolicyView:
    """The policy in force for a source in the caller's checkout."""
    with staying(team, token, body, Cancellation()) as stay:
        return team.service.policy(stay.call, body.source)


@router.get("/policies")
def policies(team: TheTeam, _: Viewer) -> list[NamedPolicy]:
    return team.service.policies()


@team_router.get("/ceiling")
def ceiling(team: TheTeam, _: Viewer) -> Ceiling:
    return team.dispatcher.services.configuration().ceiling


@team_router.put("/ceiling")
def set_ceiling(team: TheTeam, token: Admin, body: Ceiling) -> None:
    text = body.model_dump_json(exclude_defaults=True)
    team.store.switches.set(switches.CEILING, text)
    team.record(token, "ceiling", text)


def _pause_switch(token: Token, everyone: bool) -> str:
    if everyone:
        require(token, "admin", unlimited=True)
    return switches.PAUSED_UNTIL if everyone else switches.pause_of(token.name)


@team_router.put("/pause")
def pause(team: TheTeam, token: Member, body: Pause) -> None:
    """Skip the caller's own hooks or, for an administrator, everyone's."""
    team.store.switches.set(_pause_switch(token, body.everyone), pause_until(body.seconds))
    length = f"for {body.seconds:g} s" if body.seconds else "until resumed"
    team.record(token, "pause", f"{'everyone' if body.everyone else token.name}, {length}")


@team_router.delete("/pause")
def resume(team: TheTeam, token: Member, everyone: bool = False) -> bool:
    """Returns whether everyone's hooks are still paused."""
    team.store.switches.set(_pause_switch(token, everyone), None)
    team.record(token, "resume", "everyone" if everyone else token.name)
    return team.dispatcher.services.configuration().paused


@team_router.get("/sandboxes")
def sandboxes(team: TheTeam, token: Viewer) -> list[SandboxView]:
    """On this replica: the caller's own or, for an administrator, everyone's."""
    found = (it for it in team.service.sandboxes() if token.covers(it.project))
    return [it for it in found if token.role == "admin" or it.owner == token.name]


@team_router.get("/audit")
def audit(team: TheTeam, _: Admin, limit: Annotated[int, Query(ge=1, le=100_000)] = 50) -> list[AuditEntry]:
    """Who changed what, newest first."""
    return team.audit.recent(limit)
