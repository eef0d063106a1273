"""Running hooks and commands for members."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from sandboxer.dispatch.mounts import NO_PROJECT
from sandboxer.errors import InputError
from sandboxer.events import Event, make_event
from sandboxer.server.access import Member, TheTeam, require
from sandboxer.server.errors import Incomplete, described_as, shutting_down
from sandboxer.server.once import Attempt
from sandboxer.server.routes.runs import kept_event
from sandboxer.server.team import Team
from sandboxer.server.visits import Stay, check_project, given_again, staying
from sandboxer.sources.source import DIALECT_ORDER, PROJECT
from sandboxer.store.history import KeptEvent
from sandboxer.store.tokens import Token
from sandboxer.team.replays import replayed
from sandboxer.team.wire import (
    PATIENCE_SECONDS,
    Answer,
    BriefingRequest,
    ExecRequest,
    FireRequest,
    Missing,
    Output,
    Problem,
    Visit,
    decoded,
)

_KEY = r"^[\w-]{8,100}$"
_LINES = "application/x-ndjson"

Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", pattern=_KEY, description="A request with a known key is not run again."),
]
_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"model": Answer},
    202: {"model": Problem, "description": "Still running. Send it again under the same key."},
    409: {"model": Missing},
}

team_router = APIRouter(prefix="/api", tags=["events"])


def _start(
    team: Team,
    token: Token,
    key: str | None,
    visit: Visit,
    prepare: Callable[[Stay], Callable[[], Answer]],
    run_id: str = "",
) -> Attempt:
    """`prepare` runs no hook, and returns what does."""
    check_project(token, visit.project)
    key = _owned(token, key or secrets.token_hex(16))
    if team.draining.is_set() and not team.once.knows(key):
        raise shutting_down()

    def work(attempt: Attempt) -> Answer:
        with staying(team, token, visit, attempt.cancellation) as stay:
            return stay.answer(attempt, prepare(stay))

    return team.once.start(key, _digest(visit, run_id), work, partial(given_again, team, token, visit))


def _digest(visit: Visit, run_id: str) -> str:
    """Without what the server may ask for, which a repeat may have more of."""
    try:
        asked = visit.model_dump_json(exclude={"workspace", "variables", "transcripts"})
    except ValueError as error:
        raise InputError(f"The request can't be passed on as JSON: {error}") from error
    return hashlib.sha256(f"{run_id} {asked}".encode()).hexdigest()[:32]


def _owned(token: Token, key: str) -> str:
    return f"{token.id}/{key}"


def _event(stay: Stay, given: KeptEvent) -> Event:
    if given.agent not in (None, *DIALECT_ORDER):
        raise InputError(f"There is no agent named {given.agent!r}.")
    cwd = stay.call.site.shown or NO_PROJECT
    event = make_event(given.name, given.payload, cwd=cwd, agent=given.agent, native=given.native)
    event = replace(event, home=decoded(stay.visit.home))
    event.json  # noqa: B018 (a payload that can't be encoded is refused before anything runs)
    stay.prepare(event.name, agent=event.agent)
    return event


@team_router.post("/fire", responses=_ANSWERS)
async def fire(team: TheTeam, token: Member, body: FireRequest, key: Key = None) -> Response:
    """Fire one event."""

    def prepare(stay: Stay) -> Callable[[], Answer]:
        stay.call.skip_native = body.skip_native
        stay.call.leave_out = frozenset(body.leave_out)
        given = KeptEvent(name=body.event, payload=body.payload, agent=body.agent, native=body.native)
        stay.take_transcripts(event := _event(stay, given))
        return lambda: Answer(outcome=team.service.fire(stay.call, event, named=body.named))

    return await team.once.response(_start(team, token, key, body, prepare))


@team_router.post("/runs/{run_id}/replay", responses=_ANSWERS)
async def replay(team: TheTeam, token: Member, run_id: str, body: Visit, key: Key = None) -> Response:
    """Fire a run's event again, at the caller's own workspace and outside any conversation."""
    kept = await run_in_threadpool(kept_event, team, token, run_id)

    def prepare(stay: Stay) -> Callable[[], Answer]:
        event = _event(stay, replayed(kept, stay.call.site.shown or NO_PROJECT))
        return lambda: Answer(outcome=team.dispatcher.fire(stay.call, event))

    return await team.once.response(_start(team, token, key, body, prepare, run_id))


@team_router.post("/briefings", responses=_ANSWERS)
async def briefing(team: TheTeam, token: Member, body: BriefingRequest, key: Key = None) -> Response:
    """Run the hooks that come before a model request, and say what it must carry."""

    def prepare(stay: Stay) -> Callable[[], Answer]:
        if stay.prepare("SessionStart", "PreSend") and body.outline.content is None:
            raise Incomplete(Missing(message="A PreSend hook reads the request.", content=True))
        return lambda: Answer(
            briefing=team.service.before_request(
                stay.call, body.session_id, body.outline, agent_id=body.agent_id, program_age=body.program_age
            )
        )

    return await team.once.response(_start(team, token, key, body, prepare))


@team_router.post("/exec", **described_as(_LINES, {409: {"model": Missing}}))
async def execute(team: TheTeam, token: Member, body: ExecRequest, key: Key = None) -> Response:
    """Run a command in a source's sandbox.

    The answer is a line of JSON for each piece of output: `{"stream": 1 or 2, "data": base64}`. An empty
    object is a sign of life, and the last line has `answer`.
    """
    if body.source != PROJECT:
        require(token, "admin")  # Or a member could borrow a plugin's grants and secrets.
    loop, pieces = asyncio.get_running_loop(), asyncio.Queue[Output | None]()

    def put(piece: Output | None) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

    def relay(stream: int, data: bytes) -> None:
        put(Output(stream=stream, data=bytes(data)))

    def prepare(stay: Stay) -> Callable[[], Answer]:
        source = team.dispatcher.source(stay.call, body.source)
        if source.package and source.package.secrets:
            require(token, "admin", unlimited=True)  # Its options hold for every project.
        stay.prepare_sources([source])
        call = replace(stay.call, settings=replace(stay.call.settings, cwd=body.cwd))

        def run() -> Answer:
            put(Output())
            return Answer(executed=team.service.execute(call, body.source, body.argv, body.stdin, relay))

        return run

    attempt = _start(team, token, key, body, prepare)
    attempt.future.add_done_callback(lambda _: put(None))
    if not (first := await _next(pieces)):
        attempt.future.result()  # A refusal comes with its own status.
    return StreamingResponse(_lines(first, pieces, attempt), media_type=_LINES)


async def _next(pieces: asyncio.Queue[Output | None]) -> Output | None:
    """An empty piece now and then shows that the server is still there."""
    try:
        return await asyncio.wait_for(pieces.get(), PATIENCE_SECONDS)
    except TimeoutError:
        return Output()


async def _lines(
    piece: Output | None, pieces: asyncio.Queue[Output | None], attempt: Attempt
) -> AsyncIterator[str]:
    try:
        while piece:
            yield piece.model_dump_json(exclude_defaults=True) + "\n"
            piece = await _next(pieces)
        yield Output(answer=attempt.future.result()).model_dump_json(exclude_defaults=True) + "\n"
    finally:
        attempt.cancellation.cancel()


@team_router.delete("/requests/{key}")
def cancel(team: TheTeam, token: Member, key: Annotated[str, Path(pattern=_KEY)]) -> None:
    """End the hooks of one of this token's requests."""
    team.once.cancel(_owned(token, key))
