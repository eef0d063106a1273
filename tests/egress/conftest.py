"""A real proxy, and the servers for it to reach."""

import http.client
import socket

import pytest

from sandboxer.policy.hosts import HostRules, address_of
from sandboxer.sandbox.egress import Route, dial, serve
from tests.egress import servers

authority, listen, start_site, www = servers.authority, servers.listen, servers.start_site, servers.www


class Proxy:
    def __init__(self, listen):
        self.rules, self.environ, self.inside, self.records, self.crashes = (), {}, {}, [], []
        self.port = listen(self.serve).port

    @property
    def route(self):
        return Route(HostRules(self.rules), self.environ, self.records.append, self._inside)

    @property
    def verdicts(self):
        return [(record.host, record.allowed) for record in self.records]

    def allow(self, *servers):
        self.rules += tuple(f"localhost:{server.port}" for server in servers)

    def serve(self, sock):
        try:
            serve(sock, self.route)
        except Exception as error:
            self.crashes.append(error)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), 5)

    def exchange(self, text):
        """Sends raw text, half-closes, and returns all that comes back."""
        with self.connect() as sock, sock.makefile("rb") as answer:
            sock.sendall(text.encode("latin-1"))
            sock.shutdown(socket.SHUT_WR)
            return answer.read().decode("latin-1")

    def ask(self, url, method="GET", **options):
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        client.request(method, url, **options)
        with client.getresponse() as response:
            answer = response.status, response.read().decode()
        client.close()
        return answer

    def tunnel(self, authority):
        sock = self.connect()
        sock.sendall(f"CONNECT {authority} HTTP/1.0\r\n\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
            head += byte
        assert head.startswith(b"HTTP/1.1 200")
        return sock

    def _inside(self, port):
        return socket.create_connection(("127.0.0.1", self.inside[port])) if port in self.inside else None


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """The only names that resolve. Also makes sure that no test dials beyond loopback."""

    class Names(dict):
        asked = ()

    names, resolve, connect = Names(), dial.resolve, dial._connect

    def fake_resolve(host):
        if host == "localhost" or address_of(host):
            return resolve(host)
        names.asked += (host,)
        if host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return names[host]

    def loopback_only(address, port, timeout):
        assert address in ("127.0.0.1", "::1")
        return connect(address, port, timeout)

    monkeypatch.setattr(dial, "resolve", fake_resolve)
    monkeypatch.setattr(dial, "_connect", loopback_only)
    return names


@pytest.fixture
def proxy(listen):
    proxy = Proxy(listen)
    yield proxy
    assert proxy.crashes == []


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@pytest.fixture
def site(start_site):
    return start_site("http")


@pytest.fixture
def tls_site(start_site):
    return start_site("https")


@pytest.fixture
def scripted(listen):
    """Starts a server that keeps each request's head and gives a fixed answer."""

    def start(answer):
        def handle(sock):
            with sock.makefile("rb") as lines:
                server.requests.append(b"".join(iter(lambda: lines.readline() or b"\r\n", b"\r\n")).decode())
            sock.sendall(answer.encode())

        server = listen(handle)
        server.url = f"http://localhost:{server.port}"
        return server

    return start
