"""Plain HTTP through the proxy, and the checks on names and addresses."""

import json
import socket
import subprocess
import sys
import threading

import pytest

from sandboxer.outcome import Connection
from sandboxer.sandbox.egress import dial, limits


def test_an_allowed_request_is_answered_and_recorded(proxy, site):
    proxy.allow(site)
    assert proxy.ask(f"{site.url}/hello") == (200, "hello")
    assert proxy.records == [Connection(host="localhost", port=site.port, allowed=True)]


@pytest.mark.parametrize("line", ["GET http://localhost:{}/hello", "CONNECT localhost:{}"])
def test_with_no_rules_nothing_is_reached_and_no_command_is_shown(proxy, site, line):
    answer = proxy.exchange(f"{line.format(site.port)} HTTP/1.0\r\n\r\n")
    assert answer.startswith("HTTP/1.1 403")
    assert answer.endswith(f"\r\n\r\nsandboxer: localhost:{site.port} is not an allowed host.\n")
    assert proxy.verdicts == [("localhost", False)]
    assert site.connections == 0


def test_a_refused_name_is_never_resolved(proxy, dns):
    assert proxy.ask("http://secret.site.test/")[0] == 403
    assert dns.asked == ()


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "10.0.0.1", "64:ff9b::a00:1"])
def test_an_allowed_name_that_resolves_inward_is_refused(proxy, site, dns, address):
    proxy.rules, dns["site.test"] = (f"site.test:{site.port}",), [address]
    status, body = proxy.ask(f"http://site.test:{site.port}/hello")
    assert (status, proxy.verdicts, site.connections) == (403, [(address, False)], 0)
    assert address not in body


def test_a_name_is_resolved_once_and_only_its_named_address_is_dialled(proxy, site, dns):
    proxy.rules = (f"site.test:{site.port}", f"127.0.0.1:{site.port}")
    dns["site.test"] = ["10.0.0.1", "127.0.0.1"]
    assert proxy.ask(f"http://SITE.test.:{site.port}/hello") == (200, "hello")
    assert dns.asked == ("site.test",)


def test_the_machines_own_public_address_is_refused(proxy, site, dns, monkeypatch):
    monkeypatch.setattr("sandboxer.policy.hosts.is_public", lambda address: True)
    proxy.rules, dns["site.test"] = (f"site.test:{site.port}",), ["127.0.0.1"]
    assert proxy.ask(f"http://site.test:{site.port}/hello")[0] == 403
    monkeypatch.setattr(dial, "is_own", lambda address: False)
    assert proxy.ask(f"http://site.test:{site.port}/hello")[0] == 200


@pytest.mark.parametrize("host", ["2130706433", "127.1", "localhost%00.test", "$(x)", "[::1%25lo]"])
def test_an_odd_spelling_is_refused_and_recorded_as_harmless_text(proxy, site, host):
    proxy.allow(site)
    assert proxy.exchange(f"CONNECT {host}:{site.port} HTTP/1.0\r\n\r\n").startswith("HTTP/1.1 403")
    assert not set(proxy.records[0].host) & set("$()[]")
    assert site.connections == 0


def test_a_failure_is_recorded_as_allowed_with_its_reason(proxy):
    proxy.rules = ("gone.test:80",)
    assert proxy.ask("http://gone.test/")[0] == 502
    assert proxy.verdicts == [("gone.test", True)]
    assert "not known" in proxy.records[0].reason


def test_each_request_on_a_kept_connection_is_checked(proxy, site, start_site):
    proxy.allow(site)
    other = start_site("http")
    answer = proxy.exchange(
        "".join(f"GET {s.url}/hello HTTP/1.1\r\nHost: x\r\n\r\n" for s in (site, site, other))
    )
    assert (answer.count("HTTP/1.1 200"), answer.count("HTTP/1.1 403"), other.connections) == (2, 1, 0)


def test_host_is_rebuilt_and_hop_by_hop_headers_are_dropped(proxy, site):
    proxy.allow(site)
    sent = {"Host": "other.test", "Connection": "X-Hop, Content-Length", "X-Hop": "1", "X-Kept": "1"}
    sent |= {"Proxy-Authorization": "Basic eA==", "Upgrade": "h2c", "TE": "trailers"}
    seen = json.loads(proxy.ask(f"{site.url}?q=1", "POST", body="hi", headers=sent)[1])
    assert (seen["path"], seen["body"]) == ("/?q=1", "hi")
    assert seen["headers"] == {
        "Host": f"localhost:{site.port}",
        "Accept-Encoding": "identity",
        "Content-Length": "2",
        "X-Kept": "1",
        "Connection": "close",
    }


def test_a_body_with_two_lengths_is_passed_on_with_one(proxy, site):
    proxy.allow(site)
    head = f"POST {site.url}/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
    seen = json.loads(proxy.exchange(head + "2\r\nhi\r\n0\r\n\r\n").partition("\r\n\r\n")[2])
    assert seen["body"] == "hi"
    assert "Content-Length" not in seen["headers"]


def test_a_client_that_expects_100_continue_gets_it(proxy, site):
    proxy.allow(site)
    with proxy.connect() as sock:
        sock.sendall(f"POST {site.url} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n".encode())
        sock.sendall(b"Content-Length: 2\r\n\r\n")
        assert sock.recv(99).startswith(b"HTTP/1.1 100")
        sock.sendall(b"hi")
        assert sock.recv(99).startswith(b"HTTP/1.1 200")


def test_a_large_upload_to_a_refused_host_still_gets_its_answer(proxy, site):
    assert proxy.ask(site.url, "POST", body=b"x" * 8_000_000)[0] == 403


def test_a_response_is_streamed(proxy, listen):
    def endless(sock):
        sock.sendall(b"HTTP/1.0 200 OK\r\n\r\nfirst")
        sock.makefile("rb").read()

    proxy.allow(server := listen(endless))
    with proxy.connect() as sock, sock.makefile("rb") as lines:
        sock.sendall(f"GET http://localhost:{server.port}/ HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert b"first\r\n" in iter(lines.readline, b"")


def test_a_redirect_is_not_followed(proxy, site, scripted):
    mover = scripted(f"HTTP/1.1 302 Found\r\nLocation: {site.url}/hello\r\nContent-Length: 0\r\n\r\n")
    proxy.allow(site, mover)
    assert (proxy.ask(mover.url)[0], site.connections) == (302, 0)


@pytest.mark.parametrize("answer", ["", "nonsense\r\n\r\n", "HTTP/1.1 101 Switching\r\n\r\n"])
def test_a_broken_server_gives_502(proxy, scripted, answer):
    proxy.allow(server := scripted(answer))
    assert proxy.ask(server.url)[0] == 502


def test_an_https_url_is_fetched_with_its_certificate_verified(proxy, tls_site, ca_file):
    proxy.allow(tls_site)
    assert proxy.ask(f"{tls_site.url}/hello")[0] == 502
    proxy.environ["SSL_CERT_FILE"] = ca_file
    assert proxy.ask(f"{tls_site.url}/hello") == (200, "hello")


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("\x16\x03\x01 nonsense\r\n\r\n", 400),
        ("GET /hello HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
        ("GET ftp://site.test/ HTTP/1.0\r\n\r\n", 400),
        ("GET http://site.test@other.test/ HTTP/1.0\r\n\r\n", 400),
        ("GET http://site.test:99999/ HTTP/1.0\r\n\r\n", 400),
        ("CONNECT site.test HTTP/1.0\r\n\r\n", 400),
        ("CONNECT site.test:443 HTTP/1.0\r\nContent-Length: 1\r\n\r\nx", 400),
        pytest.param(f"GET http://site.test/ HTTP/1.0\r\nX: {'x' * 70_000}\r\n\r\n", 431, id="large head"),
        pytest.param(f"GET http://site.test/{'x' * 200_000}", 431, id="endless line"),
    ],
)
def test_a_malformed_request_goes_nowhere(proxy, dns, text, status):
    proxy.rules = ("site.test", "site.test:80")
    assert proxy.exchange(text).startswith(f"HTTP/1.1 {status}")
    assert dns.asked == ()


def test_a_head_that_never_ends_is_dropped(proxy, monkeypatch):
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 0.05)
    with proxy.connect() as sock:
        sock.sendall(b"GET http://site.test/")
        assert sock.recv(1) == b""


def test_a_silent_server_gives_504(proxy, listen, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.2)
    proxy.allow(server := listen(lambda sock: sock.makefile("rb").read()))
    assert proxy.ask(f"http://localhost:{server.port}/")[0] == 504


@pytest.mark.parametrize("line", ["GET http://localhost:{}/", "CONNECT localhost:{}"])
def test_a_silent_server_does_not_hold_the_thread_once_the_hook_is_gone(proxy, listen, line):
    reached, finished = threading.Event(), threading.Event()
    proxy.allow(server := listen(lambda sock: (reached.set(), finished.wait(10))))
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=proxy.serve, args=(theirs,))
    thread.start()
    ours.sendall(f"{line.format(server.port)} HTTP/1.0\r\n\r\n".encode())
    assert reached.wait(5)
    if line.startswith("CONNECT"):
        ours.recv(99)
    ours.close()
    thread.join(5)
    finished.set()
    assert theirs.fileno() == -1


def test_the_hooks_own_server_is_reached_inside_and_not_recorded(proxy, site, start_site):
    proxy.inside[site.port] = start_site("http").port
    assert proxy.ask(f"{site.url}/hello") == (200, "hello")
    assert (proxy.records, site.connections) == ([], 0)


def test_only_loopback_targets_are_looked_for_inside(proxy, site):
    proxy.inside[80] = site.port
    assert proxy.ask("http://site.test/hello")[0] == 403


def test_the_package_loads_no_parser_until_it_serves():
    code = "import sys, sandboxer.sandbox.egress; print({'h11', 'ssl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
