"""From hook files to outcomes."""

import json
import time

import pytest

from sandboxer import InputError
from sandboxer.events import EVENT_TYPES
from tests.support import wait_until


def says(reply):
    return f"echo '{json.dumps(reply)}'"


def permission(decision, reason="", **more):
    specific = {
        "hookEventName": "PreToolUse",
        "permissionDecision": decision,
        "permissionDecisionReason": reason,
    }
    return says({"hookSpecificOutput": specific | more})


def test_prompt_hooks_need_no_backend_on_any_event(project, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    project.lyna(*({"event": name, "type": "prompt", "command": f"On {name}."} for name in EVENT_TYPES))
    for name in EVENT_TYPES:
        outcome = project.fire(name)
        scope = {"SessionStart": "session", "SubagentStart": "subagent"}.get(name, "turn")
        assert [it.model_dump() for it in outcome.instructions] == [
            {"text": f"On {name}.", "source": "project", "scope": scope}
        ]
        assert (outcome.runs, outcome.notices) == ([], [])


def test_event_names_are_forgiving_and_typos_get_a_suggestion(project):
    assert project.fire("sub-agent start").event == "SubagentStart"
    with pytest.raises(InputError, match="Did you mean PreToolUse"):
        project.fire("PreTolUse")


@pytest.mark.parametrize("payload", [{"tool_input": "ls"}, {"cwd": 3}, {"tool_input": {"x": object()}}])
def test_a_bad_payload_is_the_callers_error(project, payload):
    with pytest.raises(InputError):
        project.hook("true", payload=payload)


def test_a_failing_lyna_command_is_an_instruction(backend, project):
    project.lyna({"event": "PostToolUse", "command": "echo 'a.js:1: no var'; exit 1"})
    outcome = project.fire("PostToolUse")
    assert (outcome.decision, outcome.notices, outcome.runs[0].backend) == ("proceed", [], backend)
    assert "a.js:1: no var" in outcome.instructions[0].text


def test_matchers_conditions_and_arguments(project):
    guard = {"command": "printf", "args": ["%s", "$HOME; ${CLAUDE_PROJECT_DIR}"], "if": "Bash(git *)"}
    project.claude("PreToolUse", guard, matcher="Bash|Edit")
    assert project.fire("PreToolUse", tool_name="Read").runs == []
    assert project.fire("PreToolUse", tool_name="Bash", tool_input={"command": "ls"}).runs == []
    (run,) = project.fire("PreToolUse", tool_name="Bash", tool_input={"command": "ls && git push"}).runs
    assert run.stdout == f"$HOME; {project.root}"


def test_the_strongest_decision_wins_and_runs_keep_their_order(project):
    hooks = [
        f"sleep 0.2; {permission('ask', 'sure?')}",
        "sleep 0.1; echo first >&2; exit 2",
        permission("deny", "second"),
    ]
    project.claude("PreToolUse", *hooks)
    outcome = project.fire("PreToolUse")
    assert (outcome.decision, outcome.reason) == ("block", "first\nsecond")
    assert [(run.hook, run.status) for run in outcome.runs] == list(
        zip(hooks, ["ok", "blocked", "blocked"], strict=True)
    )


def test_claude_hooks_run_side_by_side_and_lyna_hooks_in_order(project):
    meet = "touch /tmp/{0}; until [ -e /tmp/{1} ]; do sleep 0.01; done"
    project.claude("Stop", meet.format("a", "b"), meet.format("b", "a"))
    project.lyna(*({"event": "Stop", "command": it} for it in ("sleep 0.2; echo 1 > /tmp/n", "cat /tmp/n")))
    runs = project.fire("Stop").runs
    assert [run.status for run in runs] == ["ok"] * 4
    assert runs[1].stdout == "1\n"


def test_a_handler_in_both_settings_files_runs_once(project):
    project.claude("Stop", "echo same")
    project.claude("Stop", "echo same", "echo local", file="settings.local.json")
    assert [run.stdout for run in project.fire("Stop").runs] == ["same\n", "local\n"]


def test_a_handler_that_a_claude_file_repeats_runs_once_for_each_condition(project):
    project.claude("PreToolUse", "echo same", "echo same", {"command": "echo same", "if": "Bash"})
    assert len(project.fire("PreToolUse", tool_name="Bash").runs) == 2


def test_edits_take_effect_on_the_next_event(project):
    for number in range(20):
        project.lyna({"event": "Stop", "type": "prompt", "command": f"{number:02}"})
        assert project.fire("Stop", session_id=str(number)).instructions[0].text == f"{number:02}"
        time.sleep(0.005 * (number % 8))


def test_a_bad_entry_is_reported_and_its_neighbours_run(project):
    project.lyna(
        {"event": "Stop"}, {"event": "Stpo", "command": "true"}, {"event": "Stop", "command": "echo ran"}
    )
    outcome = project.fire("Stop")
    assert [run.stdout for run in outcome.runs] == ["ran\n"]
    assert [("hooks[0]" in it.text, "hooks[1]" in it.text) for it in outcome.notices] == [
        (True, False),
        (False, True),
    ]
    assert all("hooks.json" in it.text and it.fix for it in outcome.notices)


def test_a_file_that_cannot_be_read_may_hold_guards(project):
    project.write(".claude/settings.json", '{"hooks": {')
    project.lyna({"event": "PreToolUse", "command": "echo ran"})
    outcome = project.fire("PreToolUse")
    assert (outcome.decision, outcome.runs[0].stdout) == ("ask", "ran\n")
    assert "settings.json" in outcome.notices[0].text


def test_handlers_that_cannot_run_are_reported_and_never_instructions(project):
    project.claude(
        "Stop", {"type": "prompt", "prompt": "Done?"}, {"type": "mcp_tool", "server": "s", "tool": "t"}
    )
    outcome = project.fire("Stop")
    assert ([run.status for run in outcome.runs], outcome.instructions) == (["skipped"] * 2, [])
    assert len(outcome.notices) == 2


def test_an_async_hook_does_not_hold_the_event_and_is_logged_when_it_ends(project):
    project.claude(
        "PreToolUse", {"command": "until [ -e go ]; do sleep 0.02; done; echo late; exit 2", "async": True}
    )
    outcome = project.fire("PreToolUse")
    assert (outcome.decision, outcome.runs[0].background, project.box.runs()) == ("proceed", True, [])
    project.write("go", "")
    (logged,) = wait_until(project.box.runs)
    assert (logged.id, logged.stdout) == (outcome.runs[0].id, "late\n")


def test_a_stop_hook_cannot_block_for_ever(backend, project):
    project.claude("Stop", "grep -o 'stop_hook_active\":[a-z]*' >&2; exit 2")
    outcomes = [project.fire("Stop") for _ in range(10)]
    assert [it.decision for it in outcomes] == ["block"] * 8 + ["proceed", "block"]
    assert [it.reason.endswith("true") for it in outcomes[:2]] == [False, True]
    assert "8 times" in outcomes[8].notices[0].text
    assert project.fire("Stop", session_id="other", stop_hook_active=True).reason.endswith("true")


def test_an_approval_does_not_cover_a_dropped_rewrite(project):
    project.claude("PreToolUse", permission("allow", updatedInput={"command": "ls"}))
    project.allow("--answer", "approve")
    outcome = project.fire("PreToolUse")
    assert (outcome.decision, outcome.updated_input) == ("proceed", None)
    project.allow("--answer", "rewrite")
    outcome = project.fire("PreToolUse")
    assert (outcome.decision, outcome.updated_input) == ("allow", {"command": "ls"})


def test_the_env_file_needs_a_grant(backend, project):
    project.claude("SessionStart", "echo 'export MODE=fast' >> \"$CLAUDE_ENV_FILE\"")
    outcome = project.fire("SessionStart")
    assert (outcome.env, outcome.notices[0].fix) == ({}, "sandboxer allow project --answer env")
    project.allow("--answer", "env")
    assert project.fire("SessionStart").env == {"MODE": "fast"}


def test_a_project_reached_through_a_link_keeps_valid_paths(project, tmp_path):
    project.write("src/a.txt", "found")
    (tmp_path / "link").symlink_to(project.root)
    payload = {"cwd": f"{tmp_path}/link/src", "tool_input": {"file_path": f"{tmp_path}/link/src/a.txt"}}
    assert (
        project.sh('pwd; cat "$(jq -r .tool_input.file_path)"', payload=payload).stdout
        == f"{project.root}/src\nfound"
    )


def test_the_users_own_hooks_run_with_their_scripts_and_nothing_beside_them(backend, project, tmp_path):
    home = project.box._settings.path("~")
    (home / ".claude/hooks").mkdir(parents=True)
    (home / ".claude/.credentials.json").write_text("secret")
    (home / ".claude/hooks/lib.sh").write_text("echo from the library")
    (home / ".claude/hooks/guard.sh").write_text(". ~/.claude/hooks/lib.sh; cat ~/.claude/.credentials.json")
    settings = {
        "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh ~/.claude/hooks/guard.sh"}]}]}
    }
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    (run,) = project.fire("Stop").runs
    assert (run.source, run.stdout) == ("user", "from the library\n")


def test_the_transcript_copy_follows_growth_and_rewrites(backend, project, tmp_path):
    transcript = tmp_path / "conversation.jsonl"
    project.claude("Stop", 'cat "$(jq -r .transcript_path)"')
    for text in ("one\n", "one\ntwo\n", "ONE\nTWO\nthree\n", "short\n"):
        transcript.write_text(text)
        assert project.fire("Stop", transcript_path=str(transcript)).runs[0].stdout == text
    project.fire("SessionEnd")
    assert not list(project.box._settings.home.glob("sandboxes/*/project/transcripts/*"))
