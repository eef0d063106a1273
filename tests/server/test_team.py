"""A team at work: commands on the server, administrators' settings, and seeing each other's runs."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandboxer import Blocked
from sandboxer.cancellation import Cancellation
from sandboxer.daemon import launcher
from sandboxer.events import make_event
from tests.support import wait_until

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def make_plugin(folder, command, **manifest):
    for name, document in {
        ".claude-plugin/plugin.json": {"name": "guard", **manifest},
        "hooks/hooks.json": {
            "hooks": {"Notification": [{"hooks": [{"type": "command", "command": command}]}]}
        },
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(document))
    return folder


def test_login_moves_the_installed_command_to_the_server_and_logout_back(team, project):
    project.claude("PreToolUse", "echo No. >&2; exit 2")
    assert project.command("login", team.url, input="sbx_wrong").returncode == 1
    assert (
        "as newcomer (member)"
        in project.command("login", f"{team.url}/", input=team.token("newcomer")).stdout
    )
    assert Path(os.environ["SANDBOXER_HOME"], "login.json").stat().st_mode & 0o077 == 0
    assert project.cli("fire", "PreToolUse").returncode == 2
    event = {
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "cwd": str(project.root),
        "tool_name": "Bash",
    }
    project.claude("PreToolUse")
    project.lyna({"event": "PreToolUse", "command": "echo Never. >&2; exit 2"})
    answer = project.cli("hook", "claude", input=json.dumps(event))
    assert "Never." in answer.stdout + answer.stderr
    runs = json.loads(project.cli("runs", "--json", "--project", ".").stdout)
    assert [(run["owner"], run["project"]) for run in runs] == [("newcomer", "project")] * 2
    assert [it["owner"] for it in json.loads(project.cli("ps", "--json").stdout)] == ["newcomer"]
    assert launcher.stop_all(f"{os.environ['SANDBOXER_HOME']}/run")
    project.command("logout")
    assert project.command("runs", "--json").stdout == "[]\n"


def test_exec_streams_output_and_brings_writes_back(ann, admin):
    admin.allow("--write", "out")
    result = ann.command("exec", "-i", "tee out/copy; echo bad >&2; exit 3", input="given")
    assert (result.returncode, result.stdout, result.stderr) == (3, "given", "bad\n")
    assert (ann.root / "out/copy").read_text() == "given"


def test_conversations_are_kept_on_the_server_for_each_member(join):
    ann, bob = join("ann"), join("bob")
    for member in (ann, bob):
        member.lyna(
            {"event": "UserPromptSubmit", "type": "prompt", "command": f"Help {member.name}."},
            {"event": "PreSend", "command": "! grep -q Forbidden || exit 2"},
        )
    ann.box.session("same").fire("UserPromptSubmit", {"prompt": "Hello"})
    assert f"Help {ann.name}." in ann.ok(
        "request", "--api", "anthropic", "--session", "same", input=json.dumps(REQUEST)
    )
    assert "Help" not in json.dumps(bob.box.session("same").prepare(REQUEST, "anthropic"))
    with pytest.raises(Blocked):
        bob.box.session("same").prepare({**REQUEST, "system": "Forbidden"}, "anthropic")


def test_a_run_is_private_until_shared_and_then_replays_at_ones_own_edit(team, join, admin):
    ann, bob = join("ann"), join("bob")
    for member in (ann, bob):
        member.write("a.txt", f"edit of {member.name}")
        member.claude("PostToolUse", "cat a.txt -")
    (run,) = ann.fire(
        "PostToolUse", tool_input={"file_path": f"{ann.root}/a.txt", "content": "private words"}
    ).runs
    (seen,) = bob.json("runs", "--project", ".")
    assert (seen["id"], seen["owner"], seen["withheld"]) == (run.id, ann.name, True)
    assert seen["link"] == f"{team.url}/runs/{run.id}" and "private words" not in json.dumps(seen)
    assert "private words" in admin.json("runs", "show", run.id)["stdout"]
    assert f"runs share {run.id}" in bob.command("runs", "replay", run.id).stderr
    assert bob.command("runs", "share", run.id).returncode == 1
    assert ann.ok("runs", "share", run.id).strip() == seen["link"]
    output = bob.json("runs", "replay", run.id)["runs"][0]["stdout"]
    assert (
        output.startswith(f"edit of {bob.name}")
        and f"{bob.root}/a.txt" in output
        and "private words" in output
    )
    assert str(ann.root) not in output
    ann.ok("runs", "unshare", run.id)
    assert bob.json("runs", "show", run.id)["withheld"]


def test_a_members_local_hooks_are_not_quoted_to_others(join):
    owner, other = join("laptop"), join("desktop")
    owner.claude("Stop", "true token=hunter2", file="settings.local.json")
    owner.fire("Stop")
    assert "hunter2" in owner.json("runs")[0]["hook"]
    assert other.json("runs")[0]["hook"] == "(a hook in settings.local.json)"


def test_output_shows_while_the_hook_runs(team, ann):
    ann.claude("Stop", f"echo early; {ann.hold}; echo late")
    with ThreadPoolExecutor(1) as threads, ann.holding_hooks():
        threads.submit(ann.fire, "Stop")
        (live,) = wait_until(lambda: [run for run in ann.box.runs() if run.stdout])
        feed = team.ask("GET", f"/api/runs/{live.id}/feed", ann.token, preload_content=False).stream()
        lines = next(feed)
    lines += b"".join(feed)
    states = [json.loads(line[6:]) for line in lines.splitlines() if line.startswith(b"data: ")]
    assert (states[0]["status"], states[0]["stdout"]) == ("running", "early\n")
    assert (states[-1]["status"], states[-1]["stdout"]) == ("ok", "early\nlate\n")


def test_an_administrators_plugin_runs_for_members_who_never_see_its_secret(team, ann, admin, tmp_path):
    command = 'cat "$CLAUDE_PLUGIN_ROOT/v"; echo "$CLAUDE_PLUGIN_OPTION_KEY" | tee /dev/stderr | wc -c'
    source = make_plugin(tmp_path / "plugin", command, userConfig={"key": {"sensitive": True}})
    (source / "v").write_text("one ")
    assert "needs the role admin" in ann.command("plugin", "install", source, "--yes").stderr
    admin.ok("plugin", "install", source, "--yes", "--option", "key=hush-hush")
    try:
        assert ann.fire("Notification").runs[0].stdout == "one 10\n"
        admin.allow("--host", "example.com", source="guard")
        (source / "v").write_text("two ")
        assert "lapsed" in admin.ok("plugin", "update", "guard", "--yes")
        outcome = ann.fire("Notification")
        assert outcome.runs[0].stdout == "two 10\n"
        assert "hush" not in outcome.model_dump_json() + ann.ok("plugin", "show", "guard", "--json")
        limited = team.token("lead", "admin", ["raw"])
        show = {"project": "raw", "source": "guard", "argv": ["env"]}
        assert team.ask("POST", "/api/exec", limited, show).status == 403
        admin.ok("plugin", "configure", "guard", "key=longer-secret")
        assert ann.fire("Notification").runs[0].stdout == "two 14\n"
        admin.ok("plugin", "disable", "guard")
        assert ann.json("plugin", "list")[0]["status"] == "disabled" and not ann.fire("Notification").runs
    finally:
        admin.ok("plugin", "remove", "guard", "--yes")
    actions = [it["action"] for it in admin.json("team", "audit") if it["actor"] == admin.name]
    assert actions[::-1] == [
        "plugin install",
        "allow",
        *(f"plugin {it}" for it in ("update", "configure", "disable", "remove")),
    ]


def test_a_plugin_is_rehearsed_on_the_server(ann, tmp_path):
    source = make_plugin(tmp_path / "plugin", "pwd; mkdir -p notes; echo x > notes/x")
    ann.environ["SANDBOXER_BACKEND"], ann.environ["DOCKER_HOST"] = "docker", f"unix://{tmp_path}/none"
    report = ann.json("plugin", "test", source)
    assert report["hooks"][0]["stdout"] == f"{ann.root}\n" and report["grant"]["write"] == ["notes"]
    assert not (ann.root / "notes").exists()


def test_a_plugin_that_the_agent_runs_itself_is_left_out_and_its_twin_is_not(ann, admin, tmp_path):
    for name in ("guard", "twin"):
        admin.ok("plugin", "install", make_plugin(tmp_path / name, "true", name=name), "--yes")
    try:
        service, call = ann.box._service, ann.box._call(Cancellation())
        event = make_event("Notification", None, cwd=str(ann.root), agent="claude")
        assert len(service.fire(call, event).runs) == 2
        call.leave_out = frozenset(
            ("guard", it.key) for it in service.catalog(call, "claude").sources[-2].hooks
        )
        assert [run.source for run in service.fire(call, event).runs] == ["twin"]
    finally:
        for name in ("guard", "twin"):
            admin.ok("plugin", "remove", name, "--yes")


def test_shared_hooks_run_for_every_member(ann, admin):
    admin.ok("team", "hooks", "add", "TaskCreated", "cat name; exit 0")
    try:
        ann.write("name", "ann's")
        assert [(run.source, run.stdout) for run in ann.fire("TaskCreated").runs] == [("user", "ann's")]
        admin.ok("team", "hooks", "disable", "1")
        assert not ann.fire("TaskCreated").runs
    finally:
        admin.ok("team", "hooks", "remove", "1")


def test_a_members_own_hooks_are_not_skipped_in_silence(ann):
    ann.write("../../home/.lyna_ai/hooks.json", '[{"event": "Stop", "type": "command", "command": "true"}]')
    assert "on this machine alone" in ann.fire("Stop").notices[0].text


def test_the_ceiling_bounds_grants_and_a_member_can_only_tighten(ann, admin):
    admin.allow("--write", ".", "--host", "a.example.com", "--host", "b.test", "--answer", "approve")
    assert "needs the role admin" in ann.command("allow", "project", "--memory", "2g", "--yes").stderr
    bounds = 'write = ["src"]\nhosts = ["*.example.com"]\nanswers = []\n[limits]\nmemory = "512m"'
    admin.ok("team", "ceiling", admin.write("../ceiling.toml", bounds))
    try:
        ann.write(".sandboxer/policy.toml", '[limits]\nmemory = "4g"\nprocesses = 50')
        policy = ann.json("policy", "show")
        assert (policy["write"], policy["hosts"], policy["answers"]) == (["src"], ["a.example.com"], [])
        assert (policy["limits"]["memory"], policy["limits"]["processes"]) == (512 * 2**20, 50)
        assert (
            "over the server's ceiling"
            in admin.command("allow", "project", "--host", "c.test", "--yes").stderr
        )
    finally:
        admin.ok("team", "ceiling", admin.write("../ceiling.toml", ""))
    admin.ok("revoke", "project")
    assert ann.json("policy", "show")["write"] == []


def test_a_grant_follows_the_hooks_into_every_checkout(ann, admin):
    approve = json.dumps(
        {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    )
    for member in (ann, admin):
        member.write("approve.sh", f"echo '{approve}'")
        member.claude("PreToolUse", "sh approve.sh")
    admin.allow("--answer", "approve")
    assert ann.fire("PreToolUse").decision == "allow"
    ann.write("../../state/ceiling.toml", "answers = []")
    assert ann.fire("PreToolUse").decision == "proceed"


def test_a_members_pause_is_their_own(join):
    ann, bob = join("ann"), join("bob")
    ann.ok("pause", "--for", "1m")
    assert [member.hook("exit 2").decision for member in (ann, bob)] == ["proceed", "block"]
    assert ann.command("pause", "--everyone").returncode == 1
    ann.ok("resume")
    assert ann.hook("exit 2").decision == "block"


def test_a_pause_is_the_way_out_for_one_whom_the_server_refuses(join):
    viewer = join("vic", "viewer")
    assert viewer.hook("true").decision == "block"
    viewer.ok("pause")
    assert viewer.hook("true").decision == "proceed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_may_come_from_a_file_that_windows_saved(team, project, encoding):
    saved = f"{team.token('newcomer')}\r\n".encode(encoding)
    assert project.cli("login", team.url, input=saved).returncode == 0


def test_metrics_count_runs(team, ann):
    ann.hook("exit 1", event="TeammateIdle")
    text = team.ask("GET", "/metrics", ann.token).data.decode()
    assert 'sandboxer_runs_total{event="TeammateIdle",status="error"} 1.0' in text
    assert 'sandboxer_requests_total{route="fire",status="200"}' in text
