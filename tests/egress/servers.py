"""Real servers on loopback, and packages for them to serve."""

import json
import socket
import socketserver
import ssl
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
import trustme

from tests.plugins.building import commit, git

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
)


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


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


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


def publish_repository(www):
    commit(www, {})
    git(www, "update-server-info")


def publish_wheel(www):
    (www / "tiny").mkdir()
    with zipfile.ZipFile(www / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def publish_npm_package(www, url):
    """The registry is at /npm/."""
    manifest = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{url}/tiny.tgz"}}
    (www / "package.json").write_text(json.dumps(manifest))
    with tarfile.open(www / "tiny.tgz", "w:gz") as archive:
        archive.add(www / "package.json", "package/package.json")
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    (www / "npm").mkdir()
    (www / "npm/tiny").write_text(json.dumps(listing))
