"""The one place that opens a connection: check the name, resolve once, check each address, dial one."""

import socket
import ssl
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache

import h11

from sandboxer.outcome import Connection
from sandboxer.policy.hosts import LOCALHOST, address_of, is_loopback
from sandboxer.sandbox.egress import limits, upstream
from sandboxer.sandbox.egress.route import EgressError, Route
from sandboxer.sandbox.egress.target import Target, refuse
from sandboxer.sandbox.egress.upstream import Upstream
from sandboxer.sandbox.egress.wire import Headers, Peer, seconds_until

_MOST_TRIES = 6


@dataclass(frozen=True)
class Link:
    """An open connection that leads to a target."""

    sock: socket.socket
    target: Target
    forwarder: Upstream | None = None  # the user's proxy, when it is what reads our requests
    early: bytes = b""  # the server's first bytes, if they came with that proxy's answer
    inside: bool = False

    @property
    def credentials(self) -> Headers:
        return self.forwarder.credentials if self.forwarder else []

    def head(self, method: bytes, headers: Headers) -> h11.Request:
        """A request whose destination comes from the checked target alone."""
        if method.upper() in (b"TRACE", b"TRACK") and self.credentials:
            raise EgressError("TRACE is not sent to the upstream proxy, which would echo its password.", 405)
        host = self.target.host_header
        return h11.Request(
            method=method,
            target=f"http://{host}{self.target.path}" if self.forwarder else self.target.path,
            headers=[(b"Host", host.encode()), *headers, *self.credentials, (b"Connection", b"close")],
        )

    def response(self, server: Peer) -> h11.Response:
        response = server.response()
        if self.forwarder and response.status_code == 407:
            raise EgressError(f"The upstream proxy answered 407 for {self.target}.")
        return response

    def may_quote_credentials(self, response: h11.Response) -> bool:
        """Whether to withhold the body: a proxy's error page may quote the request, as Squid's does."""
        return bool(self.credentials) and response.status_code >= 400


def open_link(route: Route, target: Target, deadline: float) -> Link:
    """Connects if the rules allow it, and records the attempt. The caller closes the socket."""
    if not route.rules.allows_name(target.host, target.port):
        if is_loopback(target.host) and (sock := route.inside(target.port)):
            try:
                return Link(_secure(route, sock, target, deadline), target, inside=True)
            except OSError as error:
                raise EgressError.of(error, str(target)) from None
        raise refuse(route, target.host, target.port, f"{target} is not an allowed host.")
    try:
        link = _reach(route, target, deadline)
    except (EgressError, OSError) as error:
        failure = error if isinstance(error, EgressError) else EgressError.of(error, str(target))
        if failure.status != 403:
            route.record(Connection(host=target.host, port=target.port, allowed=True, reason=failure.message))
        raise failure from None
    with ExitStack() as on_error:
        on_error.enter_context(link.sock)
        route.record(Connection(host=target.host, port=target.port, allowed=True))
        on_error.pop_all()
    return link


def resolve(host: str) -> list[str]:
    if host == "localhost":
        return list(LOCALHOST)
    if address_of(host):
        return [host]
    # As bytes, so that the idna codec does not rewrite the name that was checked.
    found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address_of(str(entry[4][0]))) for entry in found))


def connect(addresses: list[str], port: int, deadline: float) -> socket.socket:
    """Dials the addresses in turn. One that stays silent costs a few seconds, not the whole wait."""
    *others, last = addresses[:_MOST_TRIES]
    for address in others:
        try:
            return _connect(address, port, min(seconds_until(deadline), limits.HANDSHAKE_SECONDS / 10))
        except OSError:
            continue
    return _connect(last, port, seconds_until(deadline))


def is_own(address: str) -> bool:
    """Whether this machine holds the address, which may be a public one. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
            # Under ip_nonlocal_bind any address binds, but only a local one has a route from itself.
            probe.connect(probe.getsockname())
    except OSError:
        return False
    return True


def handshake_deadline() -> float:
    return time.monotonic() + limits.HANDSHAKE_SECONDS


def _reach(route: Route, target: Target, deadline: float) -> Link:
    proxy = upstream.upstream_for(route.environ, target)
    addresses = _checked_addresses(route, target, proxied=proxy is not None)
    if not proxy:
        return Link(_secure(route, connect(addresses, target.port, deadline), target, deadline), target)
    try:
        sock = connect(resolve(proxy.host), proxy.port, deadline)
    except OSError as error:
        raise EgressError.of(error, upstream.NAME) from None
    if target.scheme == "http":
        return Link(sock, target, forwarder=proxy)
    with ExitStack() as on_error:
        on_error.enter_context(sock)
        early = _ask_for_tunnel(Peer(sock, h11.CLIENT, upstream.NAME, deadline), proxy, target)
        on_error.pop_all()
    return Link(_secure(route, sock, target, deadline), target, early=early)


def _checked_addresses(route: Route, target: Target, proxied: bool) -> list[str]:
    try:
        addresses = resolve(target.host)
    except socket.gaierror:
        if proxied:  # on many such networks only the proxy can resolve outside names
            return []
        raise
    refused = [address for address in addresses if not _may_dial(route, address, target.port)]
    # The user's proxy picks an address itself, so there every one must pass.
    if refused and (proxied or refused == addresses):
        # The record names the address, since that is the rule which is missing.
        reason = f"{target.host} resolves to an address that is private or belongs to this machine."
        raise refuse(route, refused[0], target.port, reason)
    return [address for address in addresses if address not in refused]


def _may_dial(route: Route, address: str, port: int) -> bool:
    rules = route.rules
    return rules.names_address(address, port) or (rules.allows_address(address, port) and not is_own(address))


def _connect(address: str, port: int, timeout: float) -> socket.socket:
    sock = socket.create_connection((address, port), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _ask_for_tunnel(peer: Peer, proxy: Upstream, target: Target) -> bytes:
    authority = str(target).encode()
    peer.send(
        h11.Request(method="CONNECT", target=authority, headers=[(b"Host", authority), *proxy.credentials])
    )
    peer.send(h11.EndOfMessage())
    if (status := peer.response().status_code) >= 300:
        raise EgressError(f"The upstream proxy answered {status} for {target}.")
    return peer.http.trailing_data[0]


def _secure(route: Route, sock: socket.socket, target: Target, deadline: float) -> socket.socket:
    """Starts TLS for an https URL. In a tunnel, that is the hook's own business."""
    if target.scheme != "https":
        return sock
    with sock:  # wrapping takes its descriptor, so this closes it only on an early failure
        sock.settimeout(seconds_until(deadline))
        context = _tls(route.environ.get("SSL_CERT_FILE") or None, route.environ.get("SSL_CERT_DIR") or None)
        return context.wrap_socket(sock, server_hostname=target.host)


@lru_cache(maxsize=4)
def _tls(cafile: str | None, capath: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=cafile, capath=capath)
