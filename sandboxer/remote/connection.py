"""Requests to one server over kept connections, and its refusals as errors."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import IO, Any, TypeVar, cast
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from pydantic import BaseModel, TypeAdapter, ValidationError
from urllib3.exceptions import HTTPError, ReadTimeoutError, SSLError

from sandboxer import __version__
from sandboxer.cancellation import Cancellation
from sandboxer.errors import Cancelled, InputError, SandboxerError, SandboxError
from sandboxer.policy.hosts import is_loopback
from sandboxer.remote.login import Login
from sandboxer.settings import Settings
from sandboxer.team.wire import PATIENCE_SECONDS, Answer, Missing, Output, Problem

_Reply = TypeVar("_Reply")

ROUTE_VARIABLES = ("SSL_CERT_FILE", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
_CONNECT_SECONDS = 3
_READ_SECONDS = 2 * PATIENCE_SECONDS
_SLOW_SECONDS = 900
_RETRY_SECONDS = 2.0
_CANCEL_SECONDS = 1.0
_BUSY = (502, 503, 504)


class Unreachable(SandboxError):
    """The server, or its database, does not answer."""


class Incomplete(SandboxError):
    def __init__(self, missing: Missing) -> None:
        super().__init__(missing.message)
        self.missing = missing


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _pool(url: str, settings: Settings) -> urllib3.PoolManager:
    environ, parts = settings.environ, urlsplit(url)
    authority = environ.get("SSL_CERT_FILE")
    options: dict[str, Any] = {"maxsize": 16, "ca_certs": authority and str(settings.path(authority))}
    proxy = environ.get("https_proxy") or environ.get("HTTPS_PROXY")
    direct = parts.scheme == "http" or is_loopback(parts.hostname or "")
    exempt = {"no": environ.get("no_proxy") or environ.get("NO_PROXY") or ""}
    if not proxy or direct or proxy_bypass_environment(parts.netloc, exempt):
        return urllib3.PoolManager(**options)
    try:
        through = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        credentials = urllib3.make_headers(proxy_basic_auth=through.auth and unquote(through.auth))
        return urllib3.ProxyManager(through._replace(auth=None).url, proxy_headers=credentials, **options)
    except HTTPError as error:
        raise SandboxError("HTTPS_PROXY is not the URL of an HTTP proxy.", "Correct or unset it.") from error


class Connection:
    """No redirect is followed, so the token goes to this server alone."""

    def __init__(self, login: Login, settings: Settings) -> None:
        self.url = login.url
        self._pool = _pool(login.url, settings)
        self._headers = {"Authorization": f"Bearer {login.token}", "User-Agent": f"sandboxer/{__version__}"}
        self._threads = ThreadPoolExecutor(1024, "remote")

    def get(self, path: str, kind: type[_Reply], **query: object) -> _Reply:
        given = urlencode({name: it for name, it in query.items() if it is not None}, errors="replace")
        return self._read(self._repeated("GET", f"{path}?{given}").data, kind)

    def download(self, path: str) -> bytes:
        return self._repeated("GET", path).data

    def send(self, method: str, path: str, body: BaseModel | None, kind: type[_Reply]) -> _Reply:
        """Tried once, since it may not be safe to repeat."""
        return self._read(self._once(method, path, _encoded(body), seconds=_SLOW_SECONDS).data, kind)

    def upload(self, path: str, chunks: Iterable[bytes], length: int) -> None:
        headers = {"Content-Length": str(length), "Content-Type": "application/octet-stream"}
        self._once("POST", path, chunks, headers, seconds=_READ_SECONDS + length / 2**22)

    def tell(self, path: str, body: BaseModel) -> None:
        """For news that the server can do without."""
        with suppress(SandboxerError):
            self._once("POST", path, _encoded(body), seconds=_RETRY_SECONDS)

    def fetch(self, path: str, body: BaseModel, file: IO[bytes]) -> None:
        try:
            file.writelines(self._once("POST", path, _encoded(body), stream=True).stream())
        except HTTPError as error:
            raise self._unreachable(error) from error

    def run(
        self,
        path: str,
        body: BaseModel,
        cancellation: Cancellation,
        on_output: Callable[[int, bytes], object] | None = None,
    ) -> Answer:
        """Have hooks run, once. A cancellation ends the wait even if the server hangs."""
        key, settled = secrets.token_hex(16), threading.Event()
        future = self._threads.submit(self._answer, path, _encoded(body), {"Idempotency-Key": key}, on_output)
        future.add_done_callback(lambda _: settled.set())
        cancellation.on_cancel(settled.set)
        try:
            settled.wait()
        finally:
            if not future.done():
                self._threads.submit(self._once, "DELETE", f"/api/requests/{key}", seconds=_CANCEL_SECONDS)
                wait([future], _CANCEL_SECONDS)
        if not future.done():
            raise Cancelled
        return future.result()

    def _answer(
        self,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        on_output: Callable[[int, bytes], object] | None,
    ) -> Answer:
        if on_output is None:
            while (response := self._repeated("POST", path, body, headers)).status == 202:
                pass
            return self._read(response.data, Answer)
        try:
            for line in cast(Iterable[bytes], self._once("POST", path, body, headers, stream=True)):
                piece = self._read(line, Output)
                if piece.answer:
                    return piece.answer
                if piece.stream in (1, 2):
                    on_output(piece.stream, piece.data)
        except HTTPError as error:
            raise self._unreachable(error) from error
        raise Unreachable(f"{self.url} stopped before the command ended.")

    def _repeated(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> urllib3.BaseHTTPResponse:
        pause, deadline = 0.02, None
        while True:
            try:
                return self._once(method, path, body, headers)
            except Unreachable as error:
                deadline = deadline or time.monotonic() + _RETRY_SECONDS
                if isinstance(error.__cause__, ReadTimeoutError) or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause *= 2

    def _once(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        seconds: float = _READ_SECONDS,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        try:
            response = self._pool.urlopen(
                method,
                self.url + path,
                body=body,
                headers={"Content-Type": "application/json", **self._headers, **(headers or {})},
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds),
                preload_content=not stream,
            )
            if response.status in (200, 202):
                return response
            raise self._refusal(response.status, response.data)
        except SSLError as error:
            fix = "If its certificate is your team's own, name the authority's file in SSL_CERT_FILE."
            raise SandboxError(f"{self.url} can't be trusted: {error}.", fix) from error
        except HTTPError as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: BaseException) -> Unreachable:
        while deeper := error.__cause__ or error.__context__:
            error = deeper
        return Unreachable(
            f"The team server {self.url} does not answer: {getattr(error, 'strerror', None) or error}.",
            "Check that it is running. To run hooks on this machine instead: export SANDBOXER_SERVER=local",
        )

    def _refusal(self, status: int, body: bytes) -> SandboxerError:
        try:
            if status == 409:
                return Incomplete(Missing.model_validate_json(body))
            problem = Problem.model_validate_json(body)
        except ValidationError:  # A proxy has answered, or some other program.
            fix = "Check the address. No redirect is followed."
            problem = Problem(message=f"{self.url} answered with the status {status}.", fix=fix)
        kind = Unreachable if status in _BUSY else InputError if status in (400, 404, 422) else SandboxError
        return kind(problem.message, problem.fix)

    def _read(self, body: bytes, kind: type[_Reply]) -> _Reply:
        try:
            return cast(_Reply, _adapter(cast(Any, kind)).validate_json(body))
        except ValidationError as error:
            raise SandboxError(
                f"The answer of {self.url} can't be read.",
                "Check the address, and that the server runs this version of sandboxer.",
            ) from error

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._pool.clear()


def _encoded(body: BaseModel | None) -> bytes | None:
    try:
        return body.model_dump_json(exclude_defaults=True).encode() if body else None
    except ValueError as error:
        raise InputError(f"The request can't be written as JSON: {error}") from error
