"""Files that are too large for an event's request or answer, and receipts for hooks' writes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from sandboxer.cancellation import Cancellation
from sandboxer.errors import InputError
from sandboxer.server.access import Member, TheTeam
from sandboxer.server.errors import Refusal, described_as
from sandboxer.server.mirror import Mirror
from sandboxer.server.team import Team
from sandboxer.server.visits import check_project
from sandboxer.store.tokens import Token
from sandboxer.team.parcel import Parcel, pieces
from sandboxer.team.wire import BatchId, Copy

_MOST_HEADER_BYTES = 16 * 2**20
_BYTES = "application/octet-stream"

team_router = APIRouter(prefix="/api", tags=["files"])


@contextmanager
def _mirror(team: Team, token: Token, copy: Copy) -> Iterator[Mirror]:
    check_project(token, copy.project)
    with team.workspaces.using(token.name, copy.project, copy.workspace) as (mirror, _):
        yield mirror


@team_router.post("/uploads")
async def upload(team: TheTeam, token: Member, request: Request) -> None:
    """Bring a copy up to date with more than fits in a request.

    The body is a line of JSON, `{"project", "workspace"}`, and then the contents of the edits' files.
    """
    # The turn comes first, so that a member's uploads can't fill the disk side by side.
    turn: AbstractContextManager[None] = team.quotas.turn(token.name, Cancellation())
    await run_in_threadpool(turn.__enter__)
    try:
        with tempfile.TemporaryFile(dir=team.store.home) as spool:
            async for chunk in request.stream():
                await run_in_threadpool(spool.write, chunk)
            await run_in_threadpool(_take_upload, team, token, spool)
    finally:
        turn.__exit__(None, None, None)


def _take_upload(team: Team, token: Token, spool: IO[bytes]) -> None:
    spool.seek(0)
    try:
        header = Copy.model_validate_json(spool.readline(_MOST_HEADER_BYTES))
    except ValidationError as error:
        raise InputError("An upload must start with a line of JSON that lists its edits.") from error
    with _mirror(team, token, header) as mirror:
        mirror.take(Parcel(header.workspace.edits, spool), header.workspace.seen_at)


@team_router.post("/batches/{batch_id}/contents", **described_as(_BYTES))
def batch_contents(team: TheTeam, token: Member, batch_id: BatchId, body: Copy) -> Response:
    """The contents that an answer has left out."""
    with _mirror(team, token, body) as mirror:
        file = mirror.open_batch(batch_id)
    if not file:
        raise Refusal(404, "This server does not hold these writes.")
    length = os.fstat(file.fileno()).st_size
    return StreamingResponse(
        _all_of(file, length), headers={"Content-Length": str(length)}, media_type=_BYTES
    )


def _all_of(file: IO[bytes], length: int) -> Iterator[bytes]:
    with file:
        yield from pieces(file, 0, length)


@team_router.post("/batches/{batch_id}/receipt")
def batch_receipt(team: TheTeam, token: Member, batch_id: BatchId, body: Copy) -> None:
    """Say that a batch of writes has been dealt with, so that no later answer has it."""
    with _mirror(team, token, body) as mirror:
        mirror.receive(batch_id)
