"""The user's own proxy, as their environment names it."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from sandboxer.errors import InputError
from sandboxer.policy.hosts import address_of, canonical_host, is_loopback, split_authority
from sandboxer.sandbox.egress.route import EgressError
from sandboxer.sandbox.egress.target import Target
from sandboxer.sandbox.egress.wire import Headers

NAME = "the upstream proxy"


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    credentials: Headers = field(repr=False)


def upstream_for(environ: Mapping[str, str], target: Target) -> Upstream | None:
    """The proxy to go through, or None to connect directly."""
    plain = target.scheme == "http" or (target.scheme == "tunnel" and target.port == 80)
    variable = "HTTP_PROXY" if plain else "HTTPS_PROXY"
    url = _setting(environ, variable)
    exceptions = _setting(environ, "NO_PROXY").replace(",", " ").split()
    if not url or is_loopback(target.host) or any(_covers(entry, target) for entry in exceptions):
        return None
    try:
        return _parse(url)
    except ValueError:
        # The value is not repeated, since it may hold a password.
        raise EgressError(
            f"The host's {variable} is not of the form http://[USER:PASSWORD@]HOST:PORT."
        ) from None


def _setting(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name.lower(), environ.get(name, "")).strip()


def _parse(url: str) -> Upstream:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    # With a bare / ? or # in the password, the user name would pass for the host.
    if parts.scheme != "http" or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError
    credentials = []
    if parts.username or parts.password:
        token = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}"))
        credentials.append((b"Proxy-Authorization", b"Basic " + token))
    return Upstream(canonical_host(parts.hostname or ""), parts.port or 80, credentials)


def _covers(entry: str, target: Target) -> bool:
    """Whether an entry of NO_PROXY covers the target. A malformed one covers nothing."""
    if entry == "*":
        return True
    if address := address_of(target.host):
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
    try:
        written, port = split_authority(entry.lstrip("*."))
        host = canonical_host(written)
    except InputError:
        return False
    return port in (None, target.port) and f".{target.host}".endswith(f".{host}")
