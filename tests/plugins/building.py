"""Building plugins, repositories and archives, and running `sandboxer plugin` on them."""

import io
import json
import os
import pty
import subprocess
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandboxer.cli.app import run
from sandboxer.cli.terminal import Terminal

MANIFEST = ".claude-plugin/plugin.json"
HOOKS = "hooks/hooks.json"


def hooks(command="echo hi", event="SessionStart", matcher=None, **fields):
    group = {"hooks": [{"type": "command", "command": command, **fields}]}
    return {"hooks": {event: [group | ({"matcher": matcher} if matcher else {})]}}


def as_bytes(content):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def write(root, files):
    """A file that starts with #! is executable."""
    for name, content in files.items():
        path, data = root / name, as_bytes(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if data.startswith(b"#!") else 0o644)
    return root


def plugin_files(name="guard", command="echo hi", event="SessionStart", **manifest):
    return {MANIFEST: {"name": name, "version": "1.0.0", **manifest}, HOOKS: hooks(command, event)}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(
        ["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def member(name, content=b"", **fields):
    info, data = tarfile.TarInfo(name), as_bytes(content)
    info.size = len(data)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, io.BytesIO(data)


def tar(files, *members, prefix="", mode="w:gz"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for info, content in (*(member(prefix + name, data) for name, data in files.items()), *members):
            archive.addfile(info, content)
    return stream.getvalue()


@contextmanager
def serving(tls=None):
    """A server on loopback. `pages` maps a path to its content, or to `(status, headers)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            page = server.pages.get(self.path.partition("?")[0], (404, {}))
            kind = "text/html" if self.path.endswith("/") else "application/json"
            status, headers, body = (*page, b"") if isinstance(page, tuple) else (200, {}, as_bytes(page))
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "Content-Type": kind, **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.pages, server.asked = {}, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


class User:
    """Runs commands in this process, with a home of their own."""

    def __init__(self, folder, **environ):
        self.folder = folder
        self.home = folder / "state"
        self.cwd = folder
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), **environ}
        self.environ["SANDBOXER_HOME"] = str(self.home)
        self.dispatcher = None

    def run(self, *arguments, stdin="", typed=None):
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            writer, reader = pty.openpty() if typed else reversed(os.pipe())
            os.write(writer, (typed + "\x04" * 4 if typed else stdin).encode())
            if not typed:
                os.close(writer)
            streams = (reader, out.fileno(), err.fileno())
            code = run(
                list(map(str, arguments)), Terminal(self.environ, str(self.cwd), streams, self.dispatcher)
            )
            for descriptor in (reader, writer) if typed else (reader,):
                os.close(descriptor)
            result = Result(
                code,
                *(
                    os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode()
                    for file in (out, err)
                ),
            )
        assert "a bug in sandboxer" not in result.err
        return result

    def plugin(self, *arguments, **streams):
        result = self.run("plugin", *arguments, **streams)
        assert result.code == 0, result.err + result.out
        return result

    def refused(self, *arguments, **streams):
        result = self.run("plugin", *arguments, **streams)
        assert result.code == 1, result.out
        return result.err

    def review(self, *arguments):
        return self.plugin("review", *arguments, "--json").json

    def install(self, *arguments):
        """Returns the installed copy."""
        name = self.plugin("install", *arguments, "--yes", "--json").json["name"]
        return self.copy_of(name)

    def copy_of(self, name):
        [path] = [row["path"] for row in self.plugin("list", "--json").json if row["name"] == name]
        return self.folder / path

    def fire(self, event, payload=None, session="default"):
        return self.run(
            "fire", event, "--session", session, "--payload", "-", "--json", stdin=json.dumps(payload or {})
        ).json

    def told(self, event="SessionStart", **how):
        """What the hooks tell the model."""
        outcome = self.fire(event, **how)
        assert all(run["status"] == "ok" for run in outcome["runs"]), outcome
        return [instruction["text"] for instruction in outcome["instructions"]]
