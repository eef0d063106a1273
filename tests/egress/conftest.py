"""A real proxy, and real servers for it to reach. All of them listen on loopback."""

import http.client
import json
import socket
import socketserver
import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
import trustme

from sandboxer.policy.hosts import HostRules, address_of
from sandboxer.sandbox.egress import Route, dial, serve


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.connections = 0
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        pass  # tests hang up on these servers on purpose


class Site(SimpleHTTPRequestHandler):
    """Serves a folder, and answers POST with what it was sent."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = b""
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = json.dumps(
            {"path": self.path, "headers": dict(self.headers), "body": body.decode()}
        ).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *args):
        self.server.requests.append(self.path)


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
def listen():
    """Starts a server that calls a function with each connection."""
    servers = []

    def start(function):
        servers.append(Listener(lambda sock, *_: function(sock)))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def proxy(listen):
    proxy = Proxy(listen)
    yield proxy
    assert proxy.crashes == []


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@pytest.fixture
def www(tmp_path):
    (tmp_path / "www").mkdir()
    (tmp_path / "www/hello").write_text("hello")
    return tmp_path / "www"


@pytest.fixture
def start_site(listen, www, authority):
    def start(scheme):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost", "127.0.0.1", "site.test").configure_cert(context)
        wrap = partial(context.wrap_socket, server_side=True) if scheme == "https" else socket.socket.dup

        def handle(sock):
            with wrap(sock) as stream:
                Site(stream, None, server, directory=www)

        server = listen(handle)
        server.url = f"{scheme}://localhost:{server.port}"
        return server

    return start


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
