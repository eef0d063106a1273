"""Requests that the host makes for an `http` hook."""

import json
import time

import pytest

from sandboxer.errors import InputError
from sandboxer.sandbox.egress import EgressError, request


def post(proxy, url, headers=None, timeout=5, max_bytes=9999):
    return request(proxy.route, "POST", url, headers or {}, b"{}", timeout, max_bytes)


def failure(*args, **options):
    with pytest.raises(EgressError) as error:
        post(*args, **options)
    return error.value.status


def test_a_post_over_tls_arrives_with_the_checked_host(proxy, tls_site, ca_file):
    proxy.allow(tls_site)
    proxy.environ["SSL_CERT_FILE"] = ca_file
    status, body = post(proxy, f"{tls_site.url}/é x", {"X-Token": "t", "Host": "other.test"})
    seen = json.loads(body)
    assert (status, seen["path"], seen["body"]) == (200, "/%C3%A9%20x", "{}")
    assert (seen["headers"]["X-Token"], seen["headers"]["Host"]) == ("t", f"localhost:{tls_site.port}")
    assert proxy.verdicts == [("localhost", True)]


def test_an_unlisted_host_is_refused(proxy, site):
    assert (failure(proxy, site.url), proxy.verdicts, site.connections) == (403, [("localhost", False)], 0)


def test_an_untrusted_certificate_fails_with_a_recorded_reason(proxy, tls_site):
    proxy.allow(tls_site)
    assert failure(proxy, tls_site.url) == 502
    assert "certificate" in proxy.records[0].reason


def test_a_redirect_is_returned(proxy, site, scripted):
    proxy.allow(site, mover := scripted(f"HTTP/1.0 307 Moved\r\nLocation: {site.url}\r\n\r\n"))
    assert request(proxy.route, "GET", mover.url, {}, b"", 5, 99) == (307, b"")
    assert site.connections == 0


def test_a_body_past_the_limit_is_an_error(proxy, site):
    proxy.allow(site)
    assert failure(proxy, site.url, max_bytes=10) == 502


def test_the_timeout_covers_a_response_that_trickles(proxy, listen):
    def trickle(sock):
        sock.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        while sock.send(b"x"):
            time.sleep(0.01)

    proxy.allow(server := listen(trickle))
    assert failure(proxy, f"http://localhost:{server.port}", timeout=0.2) == 504


def test_a_line_break_in_a_header_is_refused_without_showing_it(proxy, site):
    proxy.allow(site)
    with pytest.raises(InputError) as error:
        post(proxy, site.url, {"X-Token": "secret\r\nHost: other.test"})
    assert "secret" not in str(error.value)
    assert site.connections == 0
