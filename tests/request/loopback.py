"""A JSON server on loopback that records what it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def serving(answer):
    """`answer` takes a body and gives a JSON value, or a status, a content type and a text."""
    seen = SimpleNamespace(bodies=[], headers=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.headers.append(self.headers)
            seen.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = answer(seen.bodies[-1])
            status, kind, text = (
                reply if isinstance(reply, tuple) else (200, "application/json", json.dumps(reply))
            )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield seen
        finally:
            server.shutdown()
