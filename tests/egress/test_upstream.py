"""The user's own proxy."""

import socket
import ssl
import threading
from base64 import b64encode
from contextlib import suppress

import pytest

from sandboxer.sandbox.egress import request
from sandboxer.sandbox.egress.target import Target
from sandboxer.sandbox.egress.upstream import upstream_for

TOKEN = b64encode(b"me:p@ss").decode()


def go_through(proxy, server):
    proxy.rules = ("site.test", "site.test:80")
    url = f"http://me:p%40ss@127.0.0.1:{server.port}"
    proxy.environ |= {"http_proxy": url, "HTTPS_PROXY": url}


def pipe(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def test_plain_http_is_forwarded_with_credentials(proxy, scripted):
    go_through(proxy, corporate := scripted("HTTP/1.0 200 OK\r\n\r\nhello"))
    assert proxy.ask("http://site.test/a") == (200, "hello")
    assert corporate.requests[0].startswith("GET http://site.test/a HTTP/1.1\r\nHost: site.test\r\n")
    assert f"Proxy-Authorization: Basic {TOKEN}\r\n" in corporate.requests[0]


def test_tls_goes_through_a_tunnel_and_the_origin_sees_no_credentials(proxy, listen, tls_site, ca_file):
    heads = []

    def tunnel(sock):
        heads.append(sock.recv(65536).decode())
        with socket.create_connection(("127.0.0.1", tls_site.port)) as origin:
            sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pipe, args=(sock, origin), daemon=True).start()
            pipe(origin, sock)

    go_through(proxy, listen(tunnel))
    proxy.environ["SSL_CERT_FILE"] = ca_file
    context = ssl.create_default_context(cafile=ca_file)
    with context.wrap_socket(proxy.tunnel("site.test:443"), server_hostname="site.test") as sock:
        sock.sendall(b"GET /hello HTTP/1.0\r\n\r\n")
        assert sock.makefile("rb").read().endswith(b"hello")
    status, seen = request(proxy.route, "POST", "https://site.test/", {}, b"", 5, 9999)
    assert (status, TOKEN.encode() in seen) == (200, False)
    assert [head.startswith("CONNECT site.test:443 ") and TOKEN in head for head in heads] == [True, True]


def test_a_greeting_that_comes_with_the_proxys_answer_is_kept(proxy, scripted):
    go_through(proxy, scripted("HTTP/1.1 200 OK\r\n\r\n220 ready"))
    assert proxy.exchange("CONNECT site.test:443 HTTP/1.0\r\n\r\n").endswith("220 ready")


@pytest.mark.parametrize(
    "line", ["GET http://site.test/", "TRACE http://site.test/", "CONNECT site.test:443"]
)
@pytest.mark.parametrize("answer", ["HTTP/1.0 407 No\r\n\r\n", "HTTP/1.0 503 No\r\n\r\n", "nonsense "])
def test_an_error_page_that_quotes_the_credentials_stays_on_the_host(proxy, scripted, line, answer):
    go_through(proxy, scripted(f"{answer}{TOKEN}\r\n\r\n"))
    seen = proxy.exchange(f"{line} HTTP/1.0\r\n\r\n")
    assert seen[9:12] in (("405",) if line.startswith("TRACE") else ("502", "503"))
    assert TOKEN not in seen + repr(proxy.records)


@pytest.mark.parametrize(
    "url", ["socks5://me:secret@127.0.0.1:{}", "http://localhost:{}/secret@x", "secret:x"]
)
def test_an_unusable_setting_fails_without_showing_it_or_going_direct(proxy, site, dns, url):
    proxy.rules, proxy.environ["HTTP_PROXY"] = ("site.test:80",), url.format(site.port)
    status, body = proxy.ask("http://site.test/")
    assert (status, dns.asked, site.connections) == (502, (), 0)
    assert "HTTP_PROXY" in body
    assert "secret" not in body + repr(proxy.records) + repr(proxy.route)


def test_names_and_addresses_are_still_checked(proxy, scripted, dns):
    go_through(proxy, corporate := scripted(""))
    dns["site.test"] = ["127.0.0.1"]
    assert [proxy.ask(f"http://{host}/")[0] for host in ("other.test", "site.test")] == [403, 403]
    assert corporate.connections == 0


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "a.test", False),
        ("", "localhost", True),
        ("*", "a.test", True),
        ("b.test, A.test", "x.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test", "xa.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("<local>,10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "fd00::1", False),
    ],
)
@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
def test_no_proxy_chooses_what_goes_direct(variable, no_proxy, host, direct):
    environ = {"https_proxy": "proxy.test:3128", variable: no_proxy}
    assert (upstream_for(environ, Target("tunnel", host, 443)) is None) == direct
