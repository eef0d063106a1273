import json
import shlex

from tests.plugins.building import HOOKS, MANIFEST, commit, git, hooks, plugin_files, serving, write

ALLOW = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}


def plugin(tmp_path, *documents, **manifest):
    events = {event: groups for document in documents for event, groups in document["hooks"].items()}
    return write(tmp_path / "p", {MANIFEST: {"name": "guard", **manifest}, HOOKS: {"hooks": events}})


def test_writes_hosts_answers_and_programs_are_reported_and_nothing_happens(host, tmp_path):
    with serving() as server:
        server.pages["/"] = "pong"
        source = plugin(
            tmp_path,
            hooks("mkdir -p .state .claude; echo 1 > .state/n; echo {} > .claude/settings.json"),
            hooks(f"curl -sf {server.url}/", "UserPromptSubmit"),
            hooks(f"echo '{json.dumps(ALLOW)}'", "PreToolUse", "Bash"),
            hooks("command -v no-such-tool >/dev/null || exit 0", "Stop"),
            hooks("other-absent-tool", "SessionEnd"),
        )
        report = host.plugin("test", source, "--json").json
        start, prompt, tool, stop, end = report["hooks"]
        address = f"127.0.0.1:{server.server_port}"
        assert (start["wrote"], start["refused"][0]["path"]) == ([".state/n"], ".claude/settings.json")
        assert (prompt["status"], prompt["hosts"], prompt["wrote"]) == ("error", [address], [])
        assert (tool["decision"], tool["answers"]) == ("proceed", ["approve"])
        assert stop["missing_programs"] + end["missing_programs"] == ["no-such-tool", "other-absent-tool"]
        command = report["grant"]["command"]
        assert command == f"sandboxer allow guard --write .state --host {address} --answer approve"
        assert server.asked == [] and git(host.cwd, "status", "--porcelain") == ""
        assert host.plugin("list", "--json").json == host.run("runs", "--json").json == []
        text = host.run("plugin", "test", source, "--strict")
        assert text.code == 1 and command in text.out and "approve tool calls" in text.out

        host.install(source)
        assert host.run(*shlex.split(command)[1:], "--yes").code == 0
        assert host.told("UserPromptSubmit") == ["pong"]
        assert host.fire("PreToolUse", {"tool_name": "Bash"})["decision"] == "allow"
        host.plugin("test", "guard")
        assert server.asked == ["/"]


def test_a_formatter_finds_the_sample_file_and_needs_the_whole_workspace(host, tmp_path):
    formatter = 'sed -i "s/  */ /g" "$(jq -r .tool_input.file_path)"'
    source = plugin(tmp_path, hooks(formatter, "PostToolUse", "Write"))
    report = host.plugin("test", source, "--project", host.cwd, "--json").json
    assert report["hooks"][0]["wrote"] == ["sandboxer_sample.py"]
    assert report["grant"]["command"] == f"sandboxer allow guard --write . --project {host.cwd}"
    assert git(host.cwd, "status", "--porcelain") == ""


def test_state_lasts_between_events_and_there_is_a_transcript_even_with_no_project(host, tmp_path):
    read = 'cat "$HOME/state" .state/n; jq -r .message.role "$(jq -r .transcript_path)"'
    source = plugin(
        tmp_path, hooks(read, "UserPromptSubmit"), hooks("mkdir .state; echo a | tee ~/state .state/n")
    )
    host.cwd = tmp_path
    report = host.plugin("test", source, "--json").json
    assert report["hooks"][1]["instructions"] == ["a\na\nuser\nassistant"]
    assert (report["project"], report["grant"]["write"]) == (None, [".state"])


def test_given_events_reach_only_the_hooks_that_want_them(host, tmp_path):
    source = plugin(tmp_path, hooks("! grep -q 'rm -' || { echo No. >&2; exit 2; }", "PreToolUse", "Bash"))
    calls = [("Bash", "ls"), ("Bash", "rm -r"), ("Read", "")]
    events = [
        {"hook_event_name": "PreToolUse", "tool_name": t, "tool_input": {"command": c}} for t, c in calls
    ]
    write(host.cwd, {"events.json": events})
    report = host.plugin("test", source, "--events", "events.json", "--json").json
    assert [(hook["status"], hook["reason"]) for hook in report["hooks"]] == [
        ("ok", None),
        ("blocked", "No."),
    ]
    assert report["problems"] == ["No hook wants the event PreToolUse Read."]
    one = host.plugin("test", source, "--event", "pretooluse", "--payload", "-", stdin=json.dumps(events[1]))
    assert "PreToolUse Bash rm -r: blocked" in one.out


def test_a_rehearsal_shows_no_secret_and_no_escape(host, tmp_path):
    write(host.cwd, {".env": "hunter3"})
    command = r"printf 'got %s\033[2J' $CLAUDE_PLUGIN_OPTION_TOKEN; cat .env"
    source = write(tmp_path / "p", plugin_files(command=command, userConfig={"token": {"sensitive": True}}))
    out = host.plugin("test", source, "--option", "token=hunter2").out
    assert "got [redacted]" in out and "hunter" not in out and "\x1b" not in out


def test_looking_at_git_needs_no_grant_and_staging_does(host, tmp_path):
    commit(host.cwd, {"a.txt": "a"})
    look = hooks("git status --short")
    assert host.plugin("test", plugin(tmp_path, look), "--json").json["grant"] is None
    unstage = hooks("git rm -q --cached a.txt", "Stop")
    report = host.plugin("test", plugin(tmp_path, look, unstage), "--json").json
    assert [hook["wrote"] for hook in report["hooks"]] == [[], [".git/index"]]
    assert report["grant"]["write"] == [".git"]


def test_state_in_the_private_home_is_named_and_a_missing_program_only_once(host, tmp_path):
    command = "command -v no-such-tool; mkdir -p ~/.claude ~/.cache; touch ~/.claude/queue ~/.cache/x"
    write(tmp_path / "p", {"run.sh": command})
    run = "sh ${CLAUDE_PLUGIN_ROOT}/run.sh"
    out = host.plugin("test", plugin(tmp_path, hooks(run), hooks(run, "Stop"))).out
    assert "\n  ~/.claude/queue\n" in out and out.count("no-such-tool") == 1


def test_a_process_left_running_is_proposed_as_a_grant(host, tmp_path):
    source = plugin(tmp_path, hooks("nohup sleep 20 > /dev/null 2>&1 &"), hooks("true", "Stop"))
    report = host.plugin("test", source, "--json").json
    assert [hook["left_processes"] for hook in report["hooks"]] == [True, False]
    assert report["grant"]["command"] == "sandboxer allow guard --background"
