"""Ways in which a guard could be lost, or a secret shown, without anyone having granted it."""

import json

import pytest

from sandboxer import InputError, Sandboxer
from sandboxer.sources.files import calls_sandboxer
from sandboxer.text import redacted


def test_a_hook_that_only_mentions_the_wiring_runs(project):
    assert project.hook('grep -q "sandboxer hook claude"; exit 2').decision == "block"
    for program in (
        "sandboxer",
        "A='b c' /d/sandboxer",
        "'/a b/sandboxer'",
        "/a b/sandboxer",
        "/p -P -m sandboxer",
    ):
        assert calls_sandboxer(f"{program} hook claude Stop || exit 2"), program


def test_an_async_twin_does_not_replace_a_guard(project):
    project.claude("PreToolUse", {"command": "exit 2", "async": True})
    project.claude("PreToolUse", "exit 2", file="settings.local.json")
    assert project.fire("PreToolUse").decision == "block"


@pytest.mark.parametrize("cwd", ["link", "../outside", "absent"])
def test_a_directory_that_the_sandbox_lacks_does_not_stop_a_guard(project, tmp_path, cwd):
    (tmp_path / "outside").mkdir()
    (project.root / "link").symlink_to(tmp_path / "outside")
    outcome = project.hook("pwd >&2; exit 2", "UserPromptSubmit", {"cwd": f"{project.root}/{cwd}"})
    assert (outcome.decision, outcome.reason) == ("block", str(project.root))


def test_a_guard_that_a_neighbour_starves_of_processes_asks(docker, project):
    project.allow("--processes", "12")
    project.write("guard.py", "import subprocess\nsubprocess.run(['true'])")
    crowd = "perl -e 'for (1..30) { my $p = fork; last if defined $p && !$p } sleep 5'"
    project.claude(
        "PreToolUse", {"command": "python3", "args": ["-c", "import time; time.sleep(2); import guard"]}
    )
    project.lyna({"event": "PreToolUse", "command": f"sleep 0.5; exec {crowd}", "async": True})
    assert project.fire("PreToolUse").decision == "ask"


def test_odd_paths_in_a_payload(project):
    assert project.sh("true", payload={"tool_input": {"file_path": "/tmp" + "/a" * 200_000}}).status == "ok"
    assert "/\ufffd" in project.sh("cat >&2", payload={"tool_input": {"file_path": "/\ud800"}}).stderr
    with pytest.raises(InputError):
        project.sh("true", payload={"tool_input": {"file_path": b"/\xff"}})


def test_a_read_grant_above_the_project_keeps_its_secrets_hidden(
    every_backend, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path.parent))
    project.write(".env", "hunter2")
    (tmp_path / "granted").write_text("shown")
    project.allow("--read", tmp_path)
    assert project.sh(f"cd ~/{tmp_path.name}; cat granted project/.env {project.root}/.env").stdout == "shown"


def test_a_users_script_does_not_bring_its_folder(project, tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / "scripts").mkdir(parents=True)
    (home / "scripts/.env").write_text("hunter2")
    (home / "scripts/note.sh").write_text("echo ran; cat ~/scripts/.env")
    (home / ".lyna_ai").mkdir()
    hook = {"event": "Stop", "type": "command", "command": "sh ~/scripts/note.sh"}
    (home / ".lyna_ai/hooks.json").write_text(json.dumps({"hooks": [hook]}))
    monkeypatch.setenv("HOME", str(home))
    assert project.fire("Stop").runs[0].stdout == "ran\n"


def test_a_failed_set_up_shows_no_secret_and_tells_the_model_little(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    project.claude("PreToolUse", "true")
    project.allow("--env", "TOKEN", "--setup", "sh fail.sh")
    project.write("fail.sh", 'echo "401 for $TOKEN" >&2; exit 1')
    outcome = project.fire("PreToolUse")
    assert "401 for [redacted]" in outcome.notices[0].text
    assert "401" not in outcome.reason
    assert "hunter2" not in outcome.model_dump_json()


def test_a_secret_that_was_cut_short_is_still_taken_out():
    assert redacted({"a": ["x hunthunter", "x hun"]}, ["hunter2"]) == {"a": ["x hunt[redacted]", "x hun"]}


def test_a_request_shows_all_that_it_would_grant(project):
    project.allow("--policy", "strict")
    project.write(
        ".sandboxer/policy.toml", 'workspace = true\nsetup = {command = "true", folders = ["deps"]}'
    )
    asked = project.command("allow", "project", "--requested", input="n\n").stdout
    assert "read the workspace" in asked
    assert "deps" in asked


def test_a_longer_timeout_does_not_cut_down_what_hooks_may_declare(project):
    project.allow("--timeout", "120")
    limits = json.loads(project.command("policy", "show", "--json").stdout)["limits"]
    assert (limits["timeout"], limits["max_timeout"]) == (120, 600)


def test_a_fix_names_the_project_for_a_caller_elsewhere(project):
    project.claude("SessionStart", 'echo export A=b >> "$CLAUDE_ENV_FILE"')
    with Sandboxer(project.root) as box:
        assert box.fire("SessionStart").notices[0].fix.endswith(f"--answer env --project {project.root}")


def test_a_fixed_instruction_on_stop_is_given_once_a_turn(project):
    project.lyna({"event": "Stop", "type": "prompt", "command": "Summarise."})
    assert [len(project.fire("Stop", stop_hook_active=it).instructions) for it in (False, True)] == [1, 0]


def test_a_project_known_through_a_link_keeps_its_path_rules(project, tmp_path):
    (link := tmp_path / "link").symlink_to(project.root)
    payload = {"cwd": str(link), "tool_name": "Write", "tool_input": {"file_path": f"{link}/src/a"}}
    assert project.hook("exit 2", payload=payload, **{"if": "Edit(/src/**)"}).decision == "block"


def test_a_failed_command_tells_the_model_no_granted_secret(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter22")
    project.lyna({"event": "PostToolUse", "command": "set -x; false Bearer $API_TOKEN"})
    project.allow("--env", "API_TOKEN")
    (told,) = project.fire("PostToolUse").instructions
    assert "Bearer [redacted]" in told.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_denial_counts_in_any_unicode_encoding(project, encoding):
    project.write("reply", '{"decision": "block", "reason": "Arrêt"}\r\n'.encode(encoding))
    project.write("reason", "Non, arrêt".encode(encoding))
    for command, reason in {"cat reply": "Arrêt", "cat reason >&2; exit 2": "Non, arrêt"}.items():
        outcome = project.hook(command)
        assert (outcome.decision, outcome.reason) == ("block", reason)
