"""What stays on a member's machine really stays, and no guard is lost by it."""

import json
import os
from contextlib import chdir

import pytest

from sandboxer import Sandboxer
from sandboxer.remote.standins import contents_of
from tests.server.conftest import SHOW_TRANSCRIPT
from tests.server.test_team import REQUEST, make_plugin


def test_a_rule_about_the_home_folder_means_the_members(ann):
    def decision(path):
        payload = {"tool_name": "Read", "tool_input": {"file_path": path}}
        return ann.hook("exit 2", payload=payload, **{"if": "Read(~/.ssh/*)"}).decision

    assert decision(f"{ann.environ['HOME']}/.ssh/key") == "block"
    assert decision(f"{ann.root}/.ssh/key") == "proceed"


def test_an_ignore_file_that_is_not_utf_8_still_holds(ann, team):
    marker = f"private-{os.urandom(6).hex()}"
    ann.write(".gitignore", b"# donn\xe9es priv\xe9es\r\ndump.sql\r\n")
    ann.write("dump.sql", marker)
    assert ann.sh("ls").stdout == ""
    assert marker.encode() not in team.stored_bytes()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".claude/settings.local.json", '{"permissions": {"allow": ["Bash(curl -u hunter2)"]}, "Hooks": {}}'),
        (".claude/settings.local.json", '{// "env": {"KEY": "hunter2"},\n"Hooks": {}}'),
        (".gemini/settings.json", '{"advanced": {"key": "hunter2"}, "Hooks": {}}'),
        (".codex/config.toml", '[otel.exporter.otlp-http.headers]\nkey = "hunter2"\n[Hooks]'),
    ],
)
def test_of_an_ignored_settings_file_only_the_hooks_travel(tmp_path, name, text):
    (file := tmp_path / os.path.basename(name)).write_text(text)
    sent = contents_of(name, str(file), ignored=True)
    assert sent and b"Hooks" in sent and b"hunter2" not in sent


@pytest.mark.parametrize("target", ["private", "../dotfiles"])
def test_a_guard_in_a_linked_folder_that_stays_home_has_not_agreed(ann, target):
    ann.write(".gitignore", "private/")
    (ann.root / target).mkdir()
    (ann.root / ".claude").symlink_to(target)
    outcome = ann.hook("exit 2", **{"if": "Bash(rm *)"}, payload=bash("rm x"))
    assert outcome.decision == "ask" and ".claude/settings.json" in outcome.reason
    assert ann.box.fire("PreToolUse", bash("ls")).decision == "proceed"


def test_a_linked_folder_that_travels_is_no_cause_for_a_notice(ann):
    ann.write("shared/guard.sh", "exit 2")
    (ann.root / ".claude").symlink_to("shared")
    outcome = ann.hook("sh .claude/guard.sh")
    assert (outcome.decision, outcome.notices) == ("block", [])


@pytest.mark.parametrize("command", ["sh local/guard.sh", "test -f local/guard.sh || exit 0; exit 2"])
def test_a_guard_whose_script_is_ignored_has_not_agreed(ann, command):
    ann.write(".gitignore", "local/")
    ann.write("local/guard.sh", "exit 2")
    outcome = ann.hook(command)
    assert outcome.decision == "ask" and "local/guard.sh" in outcome.reason
    ann.write(".gitignore", "")
    assert ann.fire("PreToolUse").decision == "block"


def test_a_script_named_by_its_full_path_gets_the_transcript(ann):
    talk = ann.write("../talk.jsonl", json.dumps({"said": "hello"}))
    script = ann.write("show.sh", SHOW_TRANSCRIPT)
    assert "hello" in ann.sh(f"sh {script}", payload={"transcript_path": str(talk)}).stdout


def test_a_guard_whose_dependency_is_not_installed_on_the_server_has_not_agreed(ann):
    ann.write("node_modules/.bin/guard", "#!/bin/sh\nexit 2", 0o755)
    outcome = ann.hook("node_modules/.bin/guard")
    assert outcome.decision == "ask" and "--setup" in outcome.notices[0].fix


def test_an_ignored_settings_file_keeps_all_its_hooks_and_a_tracked_one_is_whole(ann):
    ann.write(".gitignore", ".claude/")
    ann.write(".claude/settings.json", '{"model": "m"}')
    ann.commit_all()
    ann.git("add", "-f", ".claude/settings.json")
    hooks = json.dumps([{"hooks": [{"type": "command", "command": "cat .claude/settings.json >&2"}]}])
    ann.write(".claude/settings.local.json", f'{{"Stop": {hooks}, "model": "n"}}')
    assert [run.stderr for run in ann.fire("Stop").runs] == ['{"model": "m"}']


def test_a_fault_in_an_ignored_settings_file_is_named_where_it_is(ann):
    ann.write(".gitignore", ".claude/")
    ann.write(".claude/settings.local.json", '{\n"hooks": {},\n"model": oops\n}')
    outcome = ann.fire("PreToolUse")
    (notice,) = outcome.notices
    assert outcome.decision == "ask" and "line 3" in notice.text


def test_a_conditional_include_does_not_void_the_users_ignore_file(ann):
    ann.write("../../home/.config/git/ignore", "notes.txt")
    ann.write("../../home/.gitconfig", '[includeIf "gitdir:/elsewhere/"]\npath = other')
    ann.write("../../home/other", "[core]\nexcludesFile = ~/other-ignore")
    ann.write("notes.txt", "")
    assert ann.sh("ls").stdout == ""


def test_letter_case_counts_in_ignore_rules_only_where_it_does_for_git(ann):
    ann.write(".gitignore", "*.sql")
    ann.commit_all()
    ann.write("Dump.SQL", "")
    assert ann.sh("ls").stdout == "Dump.SQL\n"
    ann.git("config", "core.ignoreCase", "true")
    assert ann.sh("ls").stdout == ""


def test_an_ignored_script_that_the_set_up_installs_is_not_missed(ann, admin):
    ann.write(".gitignore", "vendor/")
    ann.write("vendor/guard.sh", "exit 0")
    admin.write(
        ".sandboxer/policy.toml", '[setup]\ncommand = "echo true > vendor/guard.sh"\nfolders = ["vendor"]'
    )
    admin.allow("--requested")
    outcome = ann.hook("sh vendor/guard.sh")
    assert (outcome.decision, outcome.notices) == ("proceed", [])


@pytest.mark.parametrize("event", ["SessionStart", "PreSend"])
def test_a_request_names_a_script_that_stayed_home_once_in_a_conversation(ann, event):
    ann.write(".gitignore", "local/")
    ann.write("local/check.sh", "exit 0")
    ann.lyna({"event": event, "command": "! test -f local/check.sh || sh local/check.sh"})
    outcomes = []
    for _ in range(2):
        ann.box.session("talk", on_outcome=outcomes.append).prepare(REQUEST, "anthropic")
    (notice,) = (notice for outcome in outcomes for notice in outcome.notices)
    assert f"A {event} hook can't work: {ann.root}/local/check.sh" in notice.text
    asked = ann.command("request", "--api", "anthropic", "--session", "other", input=json.dumps(REQUEST))
    assert asked.returncode == 0 and notice.text in asked.stderr


def test_a_request_names_the_members_own_hooks(ann):
    ann.write("../../home/.lyna_ai/hooks.json", '[{"event": "PreSend", "command": "exit 2"}]')
    outcomes = []
    ann.box.session("talk", on_outcome=outcomes.append).prepare(REQUEST, "anthropic")
    assert "on this machine alone" in outcomes[-1].notices[0].text


def test_in_a_replay_a_guard_whose_script_is_ignored_has_not_agreed(join):
    ann, bob = join("ann", SANDBOXER_SHARE="1"), join("bob")
    payload = {"tool_name": "Read", "tool_input": {"file_path": f"{ann.root}/src/a"}}
    run = ann.sh("true", payload=payload)
    bob.write(".gitignore", "local/")
    bob.write("local/guard.sh", "exit 2")
    for rule, decision in (("Read(./src/*)", "ask"), ("Read(./docs/*)", "proceed")):
        bob.claude("PreToolUse", {"command": "test -f local/guard.sh || exit 0; exit 2", "if": rule})
        assert bob.json("runs", "replay", run.id)["decision"] == decision


def test_with_no_project_a_plugin_gets_the_transcript_of_its_own_member(join, admin, tmp_path):
    admin.ok("plugin", "install", make_plugin(tmp_path / "plugin", SHOW_TRANSCRIPT), "--yes")
    talk = tmp_path / "talk.jsonl"

    def shown(member):
        with chdir(member.environ["HOME"]), Sandboxer(environ=os.environ | member.environ) as box:
            assert box.project is None
            return box.fire("Notification", {"transcript_path": str(talk)}).runs[0].stdout

    try:
        ann, bob = join("ann"), join("bob")
        for text in ("said", "said more"):
            talk.write_text(text)
            assert shown(ann) == text
        talk.unlink()
        assert [shown(bob), shown(ann)] == ["", ""]
    finally:
        admin.ok("plugin", "remove", "guard", "--yes")


def bash(command):
    return {"tool_name": "Bash", "tool_input": {"command": command}}
