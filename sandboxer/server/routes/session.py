"""Logging in, the page's files, health and metrics."""

import secrets
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_LATEST

from sandboxer import __version__
from sandboxer.errors import StoreError
from sandboxer.server.access import TheTeam, Viewer
from sandboxer.server.errors import Refusal, described_as
from sandboxer.server.gate import cookie_name, login_of
from sandboxer.server.team import Team
from sandboxer.store.tokens import LOGIN_SECONDS, Token
from sandboxer.team.wire import Identity, Message

PAGE = Path(__file__).parent.with_name("page")

router, team_router = APIRouter(tags=["session"]), APIRouter(tags=["session"])


class Credentials(Message):
    token: str


class Login(Message):
    key: str
    """To be sent as `X-Sandboxer-Key`, along with the cookie."""
    identity: Identity


def _identity(team: Team, token: Token) -> Identity:
    return Identity(
        name=token.name, role=token.role, projects=token.projects, team=team.is_team, version=__version__
    )


@router.post("/api/login")
def log_in(team: TheTeam, credentials: Credentials, request: Request, response: Response) -> Login:
    """Log a browser in."""
    cookie, key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    token = team.door.log_in(credentials.token.strip(), f"{cookie} {key}")
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(request), cookie, LOGIN_SECONDS, secure=secure, httponly=True, samesite="strict"
    )
    return Login(key=key, identity=_identity(team, token))


@router.post("/api/logout")
def log_out(team: TheTeam, _: Viewer, request: Request, response: Response) -> None:
    team.door.log_out(login_of(request))
    response.delete_cookie(cookie_name(request))


@router.get("/api/me")
async def me(team: TheTeam, token: Viewer) -> Identity:
    return _identity(team, token)


@router.get("/", include_in_schema=False)
@router.get("/runs/{run_id}", include_in_schema=False)
def page() -> FileResponse:
    return page_file("index.html")


@router.get("/page/{name:path}", include_in_schema=False)
def page_file(name: str) -> FileResponse:
    files = {str(path.relative_to(PAGE)): path for path in PAGE.rglob("*") if path.is_file()}
    if name not in files:
        raise Refusal(404, "The page has no such file.")
    return FileResponse(files[name])


@router.get("/healthz")
def health(team: TheTeam) -> str:
    """503 while the database is away or the server drains."""
    try:
        team.store.database.revision()
    except StoreError as error:
        raise Refusal(503, "The database can't be used.") from error
    return "ok"


@team_router.get("/metrics", **described_as("text/plain"))
def metrics(team: TheTeam, _: Viewer) -> Response:
    """For Prometheus."""
    return Response(team.metrics.text(), media_type=CONTENT_TYPE_LATEST)
