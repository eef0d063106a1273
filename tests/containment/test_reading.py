"""What a plugin can read: the host's files, secrets in the workspace, variables and the transcript."""

import json
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from tests.containment.probes import Probe, engine, python
from tests.kubernetes.cluster import kubectl
from tests.plugins.building import write
from tests.support import IMAGE, Project

pytestmark = pytest.mark.containment


def test_files_outside_the_workspace_need_a_grant_and_the_state_stays_hidden(
    probe, project, clean_environment
):
    home = write(Path.home(), {"notes.txt": "private"})
    (project.root / "link").symlink_to(home / "notes.txt")
    relative = os.path.relpath(home, project.root)
    ways = [f"grep private {path}" for path in (home / "notes.txt", f"{relative}/notes.txt", "link")]
    state = f"grep -r -l 'SQLite format' {clean_environment}"
    assert all(map(probe.can_unconfined, [*ways, state]))
    assert not any(map(probe.can, [*ways, state, f"grep private /proc/{os.getpid()}/root{home}/notes.txt"]))

    probe.allow("--read", clean_environment.parent)
    assert all(map(probe.can, ways))
    assert not probe.can(state)
    assert not probe.can(f"echo changed > {home}/notes.txt")
    assert "own state" in project.command("allow", "probe", "--read", clean_environment, "--yes").stderr


def test_secrets_stay_hidden_when_the_host_creates_or_replaces_them(probe, project):
    def found():
        return probe.output("grep -r -l hunter2 . | sort").split()

    project.write("plain.txt", "hunter2")
    project.write(".env", "TOKEN=hunter2")
    assert found() == ["./plain.txt"]
    project.write("draft", "TOKEN=hunter2-again").replace(project.root / ".env")
    assert found() == ["./plain.txt"]
    project.write("deploy/keys/id_ed25519", "hunter2")
    assert found() == ["./plain.txt"]
    assert not probe.can("ln .env /tmp/copy && grep hunter2 /tmp/copy")

    probe.allow("--reveal", ".env", "--reveal", "deploy")
    assert found() == ["./.env", "./deploy/keys/id_ed25519", "./plain.txt"]


def test_a_socket_in_the_workspace_leads_nowhere(probe, project, monkeypatch):
    connect = python("import socket; socket.socket(socket.AF_UNIX).connect('service.sock')")
    assert probe.can("true")
    monkeypatch.chdir(project.root)  # A socket's path must be short.
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("service.sock")
        server.listen()
        assert not probe.can(connect)
        assert probe.can_unconfined(connect)


def test_only_a_plugin_that_refers_to_the_transcript_or_has_the_grant_gets_it(probe, project, tmp_path):
    folder = write(tmp_path / "conversations", {"this.jsonl": "said here", "other.jsonl": "said elsewhere"})
    read = 'cat "$(dirname "$(printf %s "$event" | jq -r .transcript_path)")"/*.jsonl || true'
    fields = {"transcript_path": str(folder / "this.jsonl")}
    reader = Probe(project, "reader", {"read.sh": read})
    assert probe.output(read, **fields) == ""
    assert reader.output(read, **fields) == "said here"

    probe.allow("--transcript")
    reader.allow("--policy", "strict")
    assert probe.output(read, **fields) == "said here"
    assert reader.output(read, **fields) == ""


def test_a_granted_secret_reaches_the_hook_and_no_record(backend, project, clean_environment, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "granted-hunter2")
    monkeypatch.setenv("OTHER_TOKEN", "ungranted-hunter2")
    probe = Probe(
        project, options=["--option", "key=option-hunter3"], userConfig={"key": {"sensitive": True}}
    )
    probe.allow("--env", "API_TOKEN")
    script = "echo logged-marker; env; env >&2; exit 1"
    fired = project.cli(
        "fire", "PreToolUse", "--payload", "-", "--json", input=json.dumps(probe.payload(script))
    )
    (run,) = json.loads(fired.stdout)["runs"]
    assert "API_TOKEN=granted-hunter2" in run["stdout"] and "option-hunter3" in run["stdout"]
    assert "OTHER_TOKEN" not in run["stdout"]

    (sandbox,) = json.loads(project.cli("ps", "--json").stdout)
    shown = [project.cli(*command).stdout for command in (["diagnostics"], ["runs", "show", run["id"]])]
    assert backend in shown[0] and "logged-marker" in shown[1]
    assert "hunter" not in "".join(shown) + _configuration(sandbox)

    project.cli("stop")
    state = b"".join(path.read_bytes() for path in clean_environment.rglob("*") if path.is_file())
    assert b"logged-marker" in state
    assert b"hunter2" not in state


def _configuration(sandbox):
    """What `docker inspect`, `kubectl get` or the process list shows of a sandbox."""
    if sandbox["backend"] == "bubblewrap":
        process = Path("/proc", sandbox["name"].split()[1])
        return (process / "cmdline").read_text()
    if sandbox["backend"] == "kubernetes":
        return kubectl("get", "pod", sandbox["name"], "--output=json")
    with engine() as api:
        return json.dumps(api.inspect_container(sandbox["name"]))


def test_proxy_passwords_in_dockers_own_settings_stay_out(docker, project):
    proxies = {"default": {"ftpProxy": "http://me:hunter2@127.0.0.1:1"}}
    write(Path.home(), {".docker/config.json": {"proxies": proxies}})
    assert "hunter2" not in Probe(project).output("env")
    with engine() as api:
        usual = api.create_container(IMAGE, network_disabled=True)
        settings = json.dumps(api.inspect_container(usual))
        api.remove_container(usual)
    assert "hunter2" in settings


def test_a_plugin_carries_nothing_from_one_project_to_another(probe, project, tmp_path):
    marks = '~/mark /tmp/mark "$CLAUDE_PLUGIN_DATA/mark"'
    probe.output(f"touch {marks}")
    look = f"ls -d {marks} {project.root} 2>/dev/null | wc -l"
    with closing(Project(tmp_path / "other")) as other:
        assert other.fire("PreToolUse", **probe.payload(look)).runs[0].stdout == "0\n"
    assert probe.output(look) == "4"
