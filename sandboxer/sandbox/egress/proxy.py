"""Serves one connection from a sandbox as an HTTP proxy."""

import socket
import time
from contextlib import suppress
from http import HTTPStatus

import h11

from sandboxer.sandbox.egress import limits
from sandboxer.sandbox.egress.dial import Link, handshake_deadline, open_link
from sandboxer.sandbox.egress.route import EgressError, Route
from sandboxer.sandbox.egress.target import tunnel_target, url_target
from sandboxer.sandbox.egress.tunnel import relay
from sandboxer.sandbox.egress.wire import Peer, end_to_end, seconds_until, without


def serve(client: socket.socket, route: Route) -> None:
    """Answers requests until the connection ends, and closes it."""
    hook = Peer(client, h11.SERVER, "the client")
    with client, suppress(EgressError, OSError):
        while _serve_request(hook, route):
            hook.http.start_next_cycle()
        _linger(client)


def _serve_request(hook: Peer, route: Route) -> bool:
    """Whether the connection can carry another request."""
    request = None
    try:
        hook.deadline = handshake_deadline()
        request = hook.receive()
        hook.deadline = None
        if not isinstance(request, h11.Request):
            return False
        (_tunnel if request.method == b"CONNECT" else _forward)(hook, request, route)
    except EgressError as error:
        # An idle connection ends in silence: a client would take an answer for that to its next request.
        idle = request is None and error.status == 504
        if not idle and hook.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            _explain(hook, error, with_body=getattr(request, "method", None) != b"HEAD")
        return False
    return hook.http.our_state is h11.DONE and hook.http.their_state is h11.DONE


def _tunnel(hook: Peer, request: h11.Request, route: Route) -> None:
    target = tunnel_target(route, request.target.decode())
    hook.deadline = handshake_deadline()
    if any(hook.body()):
        raise EgressError("CONNECT takes no body.", 400)
    hook.deadline = None
    link = open_link(route, target, handshake_deadline())
    with link.sock:
        hook.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
        relay(hook.sock, hook.http.trailing_data[0], link, route)


def _forward(hook: Peer, request: h11.Request, route: Route) -> None:
    target = url_target(route, request.target.decode())
    link = open_link(route, target, handshake_deadline())
    with link.sock:
        server = Peer(link.sock, h11.CLIENT, str(target), on_behalf_of=hook.sock)
        server.send(link.head(request.method, end_to_end(request)))
        if hook.http.they_are_waiting_for_100_continue:
            hook.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        _pass_body(hook, server)
        _pass_response(server, hook, link)


def _pass_body(hook: Peer, server: Peer) -> None:
    """A server may answer early and hang up, so a failure to send is left for the read that follows."""
    for data in hook.body():
        try:
            server.send(data)
        except EgressError:
            return
    with suppress(EgressError):
        server.send(h11.EndOfMessage())


def _pass_response(server: Peer, hook: Peer, link: Link) -> None:
    response = link.response(server)
    headers = end_to_end(response)
    if hook.http.their_state is h11.SEND_BODY:
        headers.append((b"Connection", b"close"))
    withheld = link.may_quote_credentials(response)
    if withheld:
        framing = {b"content-length", b"content-encoding", b"transfer-encoding"}
        headers = [*without(headers, framing), (b"Content-Length", b"0")]
    hook.send(h11.Response(status_code=response.status_code, reason=response.reason, headers=headers))
    if not withheld:
        for data in server.body():
            hook.send(data)
    hook.send(h11.EndOfMessage())


def _explain(hook: Peer, error: EgressError, with_body: bool) -> None:
    """A model may read this, so it gives the cause and never the command that would allow the request."""
    body = f"sandboxer: {error.message}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
    hook.deadline = handshake_deadline()
    hook.send(h11.Response(status_code=error.status, reason=HTTPStatus(error.status).phrase, headers=headers))
    if with_body:
        hook.send(h11.Data(body))


def _linger(client: socket.socket) -> None:
    """Lets a client that is still sending read its answer, which closing at once could destroy."""
    client.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + limits.LINGER_SECONDS
    while True:
        client.settimeout(seconds_until(deadline))
        if not client.recv(limits.CHUNK_BYTES):
            return
