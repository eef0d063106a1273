"""The client's care with its token, and its distrust of a server."""

import hashlib
import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from sandboxer import Sandboxer, SandboxError
from sandboxer.remote.login import Login, find_login, save_login
from sandboxer.remote.visits import project_key
from sandboxer.settings import Settings
from sandboxer.team.projects import project_name
from sandboxer.team.wire import Batch, Edit
from sandboxer.workspace.tree import Change, Entry


@pytest.fixture
def rogue():
    """Gives each request the next of its `answers`, and then the last again."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.seen.append((self.path, self.headers["Idempotency-Key"]))
            status, body = server.answers.pop(0) if server.answers[1:] else server.answers[0]
            if status:
                self.send_response(status)
                self.send_header("Location", f"{server.url}/moved")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fire_at(rogue, project, *answers):
    rogue.answers = list(answers)
    with Sandboxer(project.root, server=rogue.url, token="t") as box:
        return box.fire("PreToolUse")


def settings(tmp_path, **variables):
    return Settings({"SANDBOXER_HOME": str(tmp_path), **variables}, "/")


def test_a_token_goes_only_to_the_server_that_it_is_for(tmp_path):
    save_login(settings(tmp_path), Login("https://saved.test", "saved"))
    named = settings(tmp_path, SANDBOXER_SERVER="https://named.test", SANDBOXER_TOKEN="named")
    assert find_login(named, "HTTPS://Named.test:443/").token == "named"
    assert find_login(named, "https://saved.test").token == "saved"
    assert find_login(named, "local") is None
    for other in ("https://other.test", "https://named.test:8443", "http://named.test"):
        with pytest.raises(SandboxError, match="no token for"):
            find_login(named, other)


def test_plain_http_is_for_loopback_unless_the_user_insists(tmp_path):
    assert find_login(settings(tmp_path), "http://[::1]:1", "t").url == "http://[::1]:1"
    assert find_login(settings(tmp_path, SANDBOXER_INSECURE="1"), "http://team.test", "t")
    with pytest.raises(SandboxError, match="plain HTTP"):
        find_login(settings(tmp_path), "http://team.test", "t")


@pytest.mark.parametrize("status", [307, 401, 500, 200])
def test_any_other_answer_blocks_and_no_redirect_is_followed(rogue, project, status):
    assert fire_at(rogue, project, (status, {})).decision == "block"
    assert [path for path, _ in rogue.seen] == ["/api/fire"]


def test_a_server_is_trusted_only_by_its_certificate(rogue, project, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    rogue.socket, rogue.url = context.wrap_socket(rogue.socket, True), rogue.url.replace("http", "https")
    answer = 200, {"outcome": {"event": "PreToolUse"}}
    assert "can't be trusted" in fire_at(rogue, project, answer).reason and not rogue.seen
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert fire_at(rogue, project, answer).decision == "proceed"


def test_a_lost_answer_is_asked_for_again_under_the_same_key(rogue, project):
    outcome = fire_at(rogue, project, (None, None), (503, {}), (200, {"outcome": {"event": "PreToolUse"}}))
    assert outcome.decision == "proceed" and len(rogue.seen) == 3 and len(set(rogue.seen)) == 1


def test_a_pause_is_the_way_out_while_the_server_is_away(rogue, project, monkeypatch):
    monkeypatch.setenv("SANDBOXER_SERVER", rogue.url)
    monkeypatch.setenv("SANDBOXER_TOKEN", "t")
    rogue.shutdown()
    rogue.server_close()
    assert project.command("fire", "PreToolUse").returncode == 2
    assert project.command("pause").returncode == 0
    paused = project.command("fire", "PreToolUse")
    assert paused.returncode == 0 and "paused" in paused.stderr


def test_answers_with_no_grant_are_dropped_here_too(rogue, project):
    said = {
        "event": "PreToolUse",
        "decision": "allow",
        "updated_input": {"command": "x"},
        "env": {"PATH": "/x"},
    }
    outcome = fire_at(rogue, project, (200, {"outcome": said}))
    assert (outcome.decision, outcome.updated_input, outcome.env) == ("proceed", None, {})


def test_writes_are_filtered_here_too(rogue, project):
    project.write(".gitignore", "local.cfg")
    project.write("src/local.cfg", "mine")
    entry = Entry("file", 0o644, 1, hashlib.sha256(b"x").hexdigest())
    changes = [Change(path, None, entry) for path in ("src/fine", "src/.envrc", "src/local.cfg", "ungranted")]
    changes += [
        Change("src/out", None, Entry("link", content="/etc")),
        Change("src/s", None, entry._replace(mode=0o4755)),
    ]

    def answer(*changes):
        batch = Batch(id="0" * 32, edits=list(map(Edit.of, changes)), contents=b"x" * len(changes))
        return 200, {
            "outcome": {"event": "PreToolUse"},
            "writes": {"batches": [batch.model_dump(mode="json")], "terms": {"p": {"write": ["src"]}}},
        }

    fire_at(rogue, project, answer(*changes))
    assert {it.name: it.read_text() for it in project.root.glob("src/*")} == {
        "fine": "x",
        "local.cfg": "mine",
    }
    assert fire_at(rogue, project, answer(Change("src/../../escaped", None, entry))).decision == "block"
    assert not (project.root / "ungranted").exists() and not (project.root.parent / "escaped").exists()


@pytest.mark.parametrize(
    "remote",
    [
        "git@GitHub.com:acme/app.git",
        "https://ann:secret@github.com/acme/app/",
        "ssh://git@github.com:22/acme/app.git",
    ],
)
def test_every_clone_has_one_name(remote):
    assert project_name(remote) == project_name("github.com/acme/app") == "github.com/acme/app"


def test_a_remote_that_is_a_path_has_one_name():
    assert project_name("/srv/git/app/.") == project_name("file:///srv/git/other/../app.git") == "srv/git/app"


def test_a_project_is_known_by_a_given_name_its_remote_or_its_folder(project, tmp_path):
    def name_after(*git):
        subprocess.run(["git", *git], cwd=project.root, check=True)
        return project_key(project.root / ".lyna_ai", settings(tmp_path))

    assert name_after("init", "-q") == "project/.lyna_ai"
    assert name_after("remote", "add", "origin", "git@x.test:a/b.git") == "x.test/a/b/.lyna_ai"
    assert name_after("config", "sandboxer.project", "Shop") == "shop/.lyna_ai"
    assert project_key(project.root, settings(tmp_path, SANDBOXER_PROJECT="given")) == "given"


def test_a_local_user_imports_nothing_of_the_server_or_its_client(project):
    program = (
        "import sys, sandboxer; from sandboxer.cli import app; app._command(None);"
        "sandboxer.Sandboxer().fire('Stop');"
        "print([it for it in ('fastapi', 'uvicorn', 'psycopg', 'prometheus_client', 'sandboxer.server', "
        "'sandboxer.remote.service') if it in sys.modules])"
    )
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=project.root, capture_output=True).stdout
        == b"[]\n"
    )
