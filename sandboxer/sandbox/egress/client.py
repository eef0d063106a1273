"""Requests that the host makes on a source's behalf, under the same checks as the proxy's."""

import time
from collections.abc import Mapping
from string import punctuation
from urllib.parse import quote

import h11

from sandboxer.errors import InputError
from sandboxer.sandbox.egress.dial import open_link
from sandboxer.sandbox.egress.route import EgressError, Route
from sandboxer.sandbox.egress.target import url_target
from sandboxer.sandbox.egress.wire import Headers, Peer, end_to_end


def request(
    route: Route,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    timeout: float,
    max_bytes: int,
) -> tuple[int, bytes]:
    """The status and body of the response. TLS is verified, and no redirect is followed.

    Raises InputError for a bad method or header, and EgressError with status 400 for a bad URL, 403 for a
    refusal, 504 once `timeout` has passed, and 502 for any other failure or a body past `max_bytes`.
    """
    deadline = time.monotonic() + timeout
    fields = _checked_headers(method, headers, len(body))
    target = url_target(route, quote(url, safe=punctuation, errors="replace"))
    link = open_link(route, target, deadline)
    with link.sock:
        server = Peer(link.sock, h11.CLIENT, str(target), deadline)
        for event in (link.head(method.encode(), fields), h11.Data(body), h11.EndOfMessage()):
            server.send(event)
        response = link.response(server)
        content = bytearray()
        for data in () if link.may_quote_credentials(response) else server.body():
            content += data.data
            if len(content) > max_bytes:
                raise EgressError(f"The response from {target} is larger than {max_bytes} bytes.")
        return response.status_code, bytes(content)


def _checked_headers(method: str, headers: Mapping[str, str], length: int) -> Headers:
    ours = ("host", "content-length", "transfer-encoding")
    try:
        fields = [
            (name.encode(), text.strip().encode())
            for name, text in headers.items()
            if name.lower() not in ours
        ]
        fields += [(b"Host", b"unused"), (b"Content-Length", b"%d" % length)]
        return end_to_end(h11.Request(method=method, target="/", headers=fields))
    except (h11.LocalProtocolError, UnicodeError):
        # h11's message quotes the value, which may be a token.
        raise InputError(
            "The request's method or one of its headers is not valid HTTP.",
            "Remove line breaks from header values, and spaces from header names.",
        ) from None
