"""`exec`, `runs`, `ps`, `stop`, `pause`, `resume`, `doctor`."""

import json

from sandboxer import __version__
from tests.support import wait_until


def test_exec_runs_in_the_sources_sandbox(backend, project):
    project.write("a.txt", "text")
    assert project.cli("exec", "--", "cat", "a.txt").stdout == "text"
    result = project.cli("exec", "-i", "project", "--", "sh", "-c", "cat; touch b; exit 7", input="in")
    assert (result.returncode, result.stdout) == (7, "in")
    assert "Read-only" in result.stderr
    assert project.cli("exec", "--", "no-such-program", "x").returncode == 127


def test_stop_ends_the_daemon_and_its_sandboxes(backend, project):
    project.cli("exec", "true")
    assert backend in project.cli("ps").stdout
    assert "Stopped" in project.cli("stop").stdout
    assert json.loads(project.cli("ps", "--json").stdout) == []
    assert "not running" in project.cli("stop").stdout


def test_the_daemon_exits_when_idle(project, clean_environment):
    project.cli("fire", "Stop", env={"SANDBOXER_IDLE_SECONDS": "1"})
    wait_until(lambda: not list(clean_environment.glob("run/*.sock")))
    assert project.cli("fire", "Stop").returncode == 0


def test_a_pause_is_visible_and_ends(project):
    project.claude("PreToolUse", "exit 2")
    project.command("pause")
    outcome = project.fire("PreToolUse")
    assert (outcome.decision, outcome.runs[0].status, outcome.notices[0].fix) == (
        "proceed",
        "skipped",
        "sandboxer resume",
    )
    assert project.box.runs()[0].status == "skipped"
    project.command("resume")
    assert project.fire("PreToolUse").decision == "block"
    project.command("pause", "--for", "0.3s")
    wait_until(lambda: project.fire("PreToolUse").decision == "block")
    assert "not a duration" in project.command("pause", "--for", "soon").stderr


def test_runs_are_filtered_and_shown(project):
    first, second = project.sh("echo one"), project.sh("exit 1", event="Stop")

    def ids(*options):
        return [run["id"] for run in json.loads(project.command("runs", "--json", *options).stdout)]

    assert ids() == [second.id, first.id]
    assert ids("--limit", "1") == ids("--status", "error") == ids("--event", "stop") == [second.id]
    assert "  one" in project.command("runs", "show", first.id).stdout
    assert "No run" in project.command("runs", "show", "zzz").stderr


def test_doctor_says_what_is_in_force(backend, project):
    result = project.command("doctor", "--json")
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == 0
    assert checks["backend"]["text"].startswith(backend)
    assert all("limited by" in checks[name]["text"] for name in ("memory", "cpu", "processes", "temp"))


def test_doctor_fails_with_a_fix_when_nothing_can_run(project, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    result = project.command("doctor")
    assert result.returncode == 1
    assert "apt install bubblewrap" in result.stdout


def test_version_and_help(project):
    assert project.cli("--version").stdout == f"sandboxer {__version__}\n"
    assert "--payload" in project.cli("fire", "--help").stdout
    assert "doctor" in project.cli("--help").stdout
