"""Where a request is going, read once and in canonical form."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from sandboxer.errors import InputError
from sandboxer.outcome import Connection
from sandboxer.policy.hosts import canonical_host, join_authority, split_authority
from sandboxer.sandbox.egress.route import EgressError, Route

Scheme = Literal["http", "https", "tunnel"]

# Not urlsplit, which drops tabs and line breaks in silence.
_URL = re.compile(r"http(s?)://([^/?#@]*)([/?][^#]*)?(?:#.*)?", re.IGNORECASE | re.ASCII)
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Target:
    scheme: Scheme
    host: str
    port: int
    path: str = ""

    def __str__(self) -> str:
        return join_authority(self.host, self.port)

    @property
    def host_header(self) -> str:
        return join_authority(self.host, None if self.port == _PORTS.get(self.scheme) else self.port)


def url_target(route: Route, url: str) -> Target:
    parts = _URL.fullmatch(url)
    if not parts:
        raise EgressError("Expected a full http:// or https:// URL with no user name in it.", 400)
    path = "/" + (parts[3] or "").removeprefix("/")
    return _target(route, "https" if parts[1] else "http", parts[2], path)


def tunnel_target(route: Route, authority: str) -> Target:
    return _target(route, "tunnel", authority, "")


def refuse(route: Route, host: str, port: int, reason: str) -> EgressError:
    """Records a refusal by policy, and returns the error to raise."""
    # A hook chose this text, and it is bound for a terminal.
    shown = quote(host[:253], safe=":", errors="replace")
    route.record(Connection(host=shown, port=port, allowed=False, reason=reason))
    return EgressError(reason, 403)


def _target(route: Route, scheme: Scheme, authority: str, path: str) -> Target:
    try:
        host, port = split_authority(authority)
    except InputError:
        host, port = "", None
    port = port or _PORTS.get(scheme)
    if not host or not port or "@" in host:
        raise EgressError("Expected HOST:PORT, with a port from 1 to 65535.", 400)
    try:
        return Target(scheme, canonical_host(host), port, path)
    except InputError:
        raise refuse(route, host, port, "The host is not a plain name or IP address.") from None
