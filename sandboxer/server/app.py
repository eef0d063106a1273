"""The web application: its routes, and the one place where errors become answers."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio.to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sandboxer import __version__
from sandboxer.errors import SandboxerError
from sandboxer.server.errors import Refusal, response_to
from sandboxer.server.gate import Gate
from sandboxer.server.routes import events, files, hooks, plugins, policy, runs, session
from sandboxer.server.team import Team
from sandboxer.team.wire import Problem

_THREADS = 1024
_PAGE_ROUTERS = (runs.router, policy.router, plugins.router, hooks.router, session.router)
ROUTERS = (
    *(module.team_router for module in (events, files, runs, policy, plugins, session)),
    *_PAGE_ROUTERS,
)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    # With the usual forty, one member's requests, waiting for their turn, could hold them all.
    anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
    yield


def create_app(team: Team) -> FastAPI:
    app = FastAPI(
        title="sandboxer",
        version=__version__,
        lifespan=_lifespan,
        # FastAPI's own pages load scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Problem}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.team = team
    for router in ROUTERS if team.is_team else _PAGE_ROUTERS:
        app.include_router(router)
    for kind in (
        SandboxerError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        UnicodeError,
        Exception,
    ):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(Gate, team)
    return app


def _explained(error: RequestValidationError) -> Refusal:
    """The value is not repeated, since it may be a secret."""
    fault = error.errors()[0]
    if fault["type"] == "json_invalid":
        place, cause = fault["loc"][-1] + 1, fault["ctx"]["error"]
        return Refusal(422, f"The request's body is not valid JSON at character {place}: {cause}.")
    if isinstance(error.body, bytes):
        return Refusal(422, "The request's body is not marked as JSON.", "Add Content-Type: application/json")
    place, cause = ".".join(map(str, fault["loc"]))[:200], fault["msg"].removeprefix("Value error, ")
    return Refusal(422, f"The request's {place} is wrong: {cause.rstrip('.')}.")


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, SandboxerError):
        return response_to(error)
    if isinstance(error, RequestValidationError):
        return response_to(_explained(error))
    if isinstance(error, HTTPException) and error.status_code == 404:
        path = request.scope["path"][:200]
        return response_to(Refusal(404, f"The server has nothing at {path!r}.", "Check the address."))
    if isinstance(error, HTTPException):
        return response_to(Refusal(error.status_code, error.detail.rstrip(".") + "."))
    if isinstance(error, ClientDisconnect | UnicodeError):
        return response_to(Refusal(400, "The request is cut short, or holds text that is not Unicode."))
    logging.getLogger("sandboxer").error("%s %s failed", request.method, request.scope["path"])
    return response_to(Refusal(500, "A bug in the server.", "Report it, with the server's log."))
