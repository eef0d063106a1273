"""The run history, and who may see what of it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Annotated

import pydantic_core
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from sandboxer.errors import InputError, SandboxerError
from sandboxer.events import EVENT_TYPES, event_type
from sandboxer.server.access import Member, TheTeam, Viewer
from sandboxer.server.errors import Refusal, described_as
from sandboxer.server.team import Team
from sandboxer.store.history import KeptEvent, RunFilter, TeamRun, Timing
from sandboxer.store.tokens import Token
from sandboxer.team.wire import MOST_RUNS, Message

_FEED = "text/event-stream"
_FEED_SECONDS = 0.4
_KEEP_ALIVE_ROUNDS = 30
# Each of these may quote the prompt or the payload.
_WITHHELD = ("stdout", "stderr", "detail", "instructions", "connections", "dropped")


async def _as_stored(wanted: Annotated[RunFilter, Depends()]) -> RunFilter:
    wanted.owner = wanted.owner and wanted.owner.lower()
    wanted.event = wanted.event and event_type(wanted.event).name
    return wanted


Filters = Annotated[RunFilter, Depends(_as_stored)]
Limit = Annotated[int, Query(ge=1, le=MOST_RUNS)]

router = APIRouter(prefix="/api", tags=["runs"])
team_router = APIRouter(prefix="/api", tags=["runs"])


class EventKind(Message):
    name: str
    has_matcher: bool


def _is_open_to(token: Token, run: TeamRun) -> bool:
    return run.shared or run.owner == token.name or token.role == "admin"


def _as_seen(token: Token, run: TeamRun) -> TeamRun:
    run.link = f"/runs/{run.id}"
    if _is_open_to(token, run):
        return run
    name = run.file.rpartition("/")[2]
    # A member's uncommitted settings may have a token in a command or a URL.
    hook = f"(a hook in {name})" if ".local." in name else run.hook
    return TeamRun.model_validate(run.model_dump(exclude=set(_WITHHELD)) | {"withheld": True, "hook": hook})


def _find(team: Team, token: Token, prefix: str) -> TeamRun:
    found = team.history.find(prefix, token.projects)
    if len(found) > 1:
        raise InputError(f"More than one run has an id that starts with {prefix!r}.", "Give more of it.")
    if not found:
        message = f"No run has an id that starts with {prefix[:40]!r}."
        raise Refusal(404, message, "`sandboxer runs` lists the ids.")
    return _as_seen(token, found[0])


def kept_event(team: Team, token: Token, prefix: str) -> KeptEvent:
    run = _find(team, token, prefix)
    if run.withheld:
        message = f"The event of this run is visible only to {run.owner or 'no member'} and administrators."
        raise Refusal(403, message, f"Ask them for `sandboxer runs share {run.id}`.")
    if not (event := team.history.event_of(run.id)):
        raise Refusal(
            404, "This run's event was not kept. It was over 1 MiB, or has made room for newer ones."
        )
    return event


def known_projects(team: Team) -> list[str]:
    return list(dict.fromkeys([*([str(team.project)] if team.project else ()), *team.audit.projects()]))


def _feed(team: Team, request: Request, read: Callable[[], tuple[object, bool]]) -> StreamingResponse:
    """Send what `read` gives whenever it changes, until it says that nothing more will."""

    def look() -> tuple[bytes, bool]:
        request.state.identify()  # The token may have been revoked since.
        value, final = read()
        return pydantic_core.to_json(value), final

    async def events() -> AsyncIterator[bytes]:
        last, final, rounds = None, False, 0
        with suppress(SandboxerError):
            while not final and not team.draining.is_set():
                text, final = await run_in_threadpool(look)
                if text != last:
                    yield b"data: %s\n\n" % (last := text)
                elif not (rounds := rounds + 1) % _KEEP_ALIVE_ROUNDS:
                    yield b": \n\n"
                await asyncio.sleep(0 if final else _FEED_SECONDS)

    return StreamingResponse(events(), media_type=_FEED, headers={"X-Accel-Buffering": "no"})


@router.get("/projects")
def projects(team: TheTeam, token: Viewer) -> list[str]:
    return list(filter(token.covers, known_projects(team)))


@router.get("/events")
async def event_kinds(_: Viewer) -> list[EventKind]:
    return [EventKind(name=it.name, has_matcher=bool(it.match_field)) for it in EVENT_TYPES.values()]


@router.get("/runs")
def runs(
    team: TheTeam, token: Viewer, wanted: Filters, limit: Limit = 50, before: str | None = None
) -> list[TeamRun]:
    """Newest first. `before` is the id of the last run of an earlier page."""
    return [_as_seen(token, run) for run in team.history.recent(limit, wanted, token.projects, before)]


@router.get("/runs/feed", **described_as(_FEED))
async def runs_feed(
    team: TheTeam, token: Viewer, request: Request, wanted: Filters, limit: Limit = 50
) -> StreamingResponse:
    """Server-sent events, each with the whole list."""
    return _feed(team, request, lambda: (runs(team, token, wanted, limit), False))


@router.get("/runs/{run_id}")
def run(team: TheTeam, token: Viewer, run_id: str) -> TeamRun:
    return _find(team, token, run_id)


@router.get("/runs/{run_id}/feed", **described_as(_FEED))
def run_feed(team: TheTeam, token: Viewer, request: Request, run_id: str) -> StreamingResponse:
    """Server-sent events, each with the run and its output so far."""
    whole_id = _find(team, token, run_id).id
    return _feed(team, request, lambda: (now := _find(team, token, whole_id), now.status != "running"))


@router.get("/timings")
def timings(
    team: TheTeam, token: Viewer, wanted: Filters, hours: Annotated[float, Query(gt=0, le=1e6)] = 24
) -> list[Timing]:
    """The time that each hook has taken."""
    return team.history.timings(wanted, token.projects, hours * 3600, lambda run: _as_seen(token, run).hook)


@team_router.get("/runs/{run_id}/event")
def run_event(team: TheTeam, token: Viewer, run_id: str) -> KeptEvent:
    return kept_event(team, token, run_id)


def _set_shared(team: Team, token: Token, run_id: str, shared: bool) -> TeamRun:
    found = _find(team, token, run_id)
    if found.owner != token.name:
        if token.role != "admin":
            raise Refusal(403, f"Only {found.owner} and administrators decide who sees this run.")
        team.record(token, "share" if shared else "unshare", f"the run {found.id} of {found.owner}")
    team.history.share(found.id, shared)
    return _find(team, token, found.id)


@team_router.put("/runs/{run_id}/share")
def share(team: TheTeam, token: Member, run_id: str) -> TeamRun:
    """Let all who may see the project see the run's payload and output, and replay it."""
    return _set_shared(team, token, run_id, True)


@team_router.delete("/runs/{run_id}/share")
def unshare(team: TheTeam, token: Member, run_id: str) -> TeamRun:
    return _set_shared(team, token, run_id, False)
