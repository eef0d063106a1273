"""What every request passes before a route sees it, and before its body is read."""

import time
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandboxer.errors import SandboxerError, StoreError
from sandboxer.policy.hosts import is_loopback
from sandboxer.server.doors import KEY_HEADER
from sandboxer.server.errors import Refusal, response_to, shutting_down
from sandboxer.server.mirror import SMALLER_WORKSPACE
from sandboxer.server.team import Team
from sandboxer.store.tokens import Token, hashed
from sandboxer.text import size

UPLOADS = "/api/uploads"
_PUBLIC = ("/", "/healthz", "/openapi.json", "/api/login")
_PUBLIC_FOLDERS = ("/page/", "/runs/")
_MOST_BYTES_WITHOUT_TOKEN = 4096
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_MOST_ASKERS = 4096


def cookie_name(request: Request) -> str:
    """Cookies know no ports, and two servers on one host must not log each other out."""
    return f"sandboxer-{_split(request.headers.get('host', ''))[1] or 'login'}"


def login_of(request: Request) -> str:
    return f"{request.cookies.get(cookie_name(request), '')} {request.headers.get(KEY_HEADER, '')}"


def _split(authority: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(f"//{authority}")
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None


class Gate:
    def __init__(self, app: ASGIApp, team: Team) -> None:
        self._app, self._team = app, team
        self._askers: dict[str, Token] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.monotonic(), 500

        async def send_guarded(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            try:
                limit = await self._admit(Request(scope))
            except SandboxerError as error:
                await response_to(error)(scope, receive, send_guarded)
            else:
                await self._app(scope, _limited(receive, limit), send_guarded)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            self._team.metrics.count_request(route, status, time.monotonic() - started)

    async def _admit(self, request: Request) -> int:
        """Returns the most bytes that its body may have."""
        team, path = self._team, request.scope["path"]
        # A repeat of an event that is under way is told from a new one later.
        if team.draining.is_set() and "idempotency-key" not in request.headers:
            raise shutting_down()
        public = path in _PUBLIC or path.startswith(_PUBLIC_FOLDERS)
        identify = self._identifier(request, public)
        if public:
            limit, fix = _MOST_BYTES_WITHOUT_TOKEN, None
        else:
            request.state.identify = identify
            request.state.token = await self._token(request, identify)
            limit, fix = team.options.request_bytes, "Have an administrator raise SANDBOXER_REQUEST_MB."
            if path == UPLOADS:
                limit, fix = team.options.workspace_bytes, SMALLER_WORKSPACE
        if int(request.headers.get("content-length") or 0) > limit:
            raise Refusal(413, _too_large(limit), fix)
        return limit

    async def _token(self, request: Request, identify: Callable[[], Token]) -> Token:
        """Whoever began an event that is under way may collect its answer while the database is away."""
        key, secret = (request.headers.get(name, "") for name in ("idempotency-key", "authorization"))
        if not (key and secret):
            return await run_in_threadpool(identify)
        asker = hashed(repr((secret, key, request.method, request.scope["path"])))
        try:
            token = await run_in_threadpool(identify)
        except StoreError:
            if (known := self._askers.get(asker)) and self._team.once.knows(f"{known.id}/{key}"):
                return known
            raise
        self._askers.pop(asker, None)
        self._askers[asker] = token
        if len(self._askers) > _MOST_ASKERS:
            del self._askers[next(iter(self._askers))]
        return token

    def _identifier(self, request: Request, public: bool) -> Callable[[], Token]:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and not public:
            return partial(self._team.door.bearer, secret.strip())
        if request.scope["path"] != "/healthz":
            self._check_browser(request)
        return partial(self._team.door.browser, login_of(request))

    def _check_browser(self, request: Request) -> None:
        options, host = self._team.options, request.headers.get("host", "")
        name, public = _split(host)[0], urlsplit(options.public_url)
        # Another site's name can be made to lead to this address.
        known = is_loopback(name) or name == public.hostname
        if not known and (options.public_url or is_loopback(options.host)):
            raise Refusal(
                403,
                f"This server does not answer to the name {name[:100]!r}.",
                "Set SANDBOXER_PUBLIC_URL to the address by which browsers reach it.",
            )
        origin = request.headers.get("origin")
        site = request.headers.get("sec-fetch-site")
        ours = site in ("same-origin", "none") if site else _is_same(origin, (host, public.netloc))
        if not ours and request.scope["path"].startswith("/api/"):
            raise Refusal(403, "Requests from other sites are refused.")


def _is_same(origin: str | None, hosts: tuple[str, ...]) -> bool:
    return origin is None or origin.partition("://")[2] in filter(None, hosts)


def _too_large(limit: int) -> str:
    return f"The request is over the server's limit of {size(limit)}."


def _limited(receive: Receive, limit: int) -> Receive:
    """A body may come in chunks, with no length declared."""
    taken = 0

    async def counting() -> Message:
        nonlocal taken
        message = await receive()
        taken += len(message.get("body", b""))
        if taken > limit:
            raise HTTPException(413, _too_large(limit))
        return message

    return counting
