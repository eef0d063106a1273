import json

import pytest

from sandboxer.dialects.replies import CLAUDE_ANSWERS
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Reply
from tests.dialects.support import BASH, EDIT, failure, hook, reply, specific

DENY = specific(hookEventName="PreToolUse", permissionDecision="deny", permissionDecisionReason="No.")
GUARD = hook("claude", "PreToolUse")
PROMPT = hook("claude", "UserPromptSubmit")


def test_every_event_has_its_answers():
    assert CLAUDE_ANSWERS.keys() == EVENT_TYPES.keys()


@pytest.mark.parametrize(
    ("dialect", "event", "stdout", "code", "decision"),
    [
        ("claude", "PreToolUse", "", 2, "block"),
        ("claude", "PreToolUse", specific(permissionDecision="allow"), 2, "block"),
        ("claude", "PreToolUse", DENY, 1, "block"),
        ("claude", "PreToolUse", {"decision": "approve"}, 0, "allow"),
        ("claude", "PreToolUse", specific(permissionDecision="defer"), 0, "ask"),
        ("claude", "PreToolUse", "", 1, "proceed"),
        ("claude", "PostToolUse", "", 2, "block"),
        ("claude", "PostToolUse", DENY, 0, "proceed"),
        ("claude", "Stop", {"decision": "block", "reason": "No."}, 0, "block"),
        ("claude", "Stop", {"decision": "approve"}, 0, "proceed"),
        ("claude", "SessionStart", "", 2, "proceed"),
        ("claude", "PermissionRequest", "", 2, "proceed"),
        (
            "claude",
            "PermissionRequest",
            specific(decision={"behavior": "deny", "message": "No."}),
            0,
            "block",
        ),
        ("claude", "WorktreeCreate", "", 1, "block"),
        ("lyna", "PreSend", "", 2, "block"),
        ("lyna", "PostToolUse", "", 2, "block"),
        ("ghast", "UserPromptSubmit", "", 2, "block"),
        ("codex", "PreToolUse", DENY, 0, "block"),
        ("codex", "PreToolUse", specific(permissionDecision="ask"), 0, "proceed"),
        ("codex", "PreCompact", {"continue": False, "stopReason": "No."}, 0, "block"),
        ("gemini", "BeforeTool", {"decision": "deny", "reason": "No."}, 0, "block"),
        ("gemini", "BeforeTool", {"decision": "allow"}, 0, "proceed"),
        ("gemini", "BeforeTool", "", 1, "proceed"),
        ("gemini", "BeforeTool", "", 3, "block"),
        ("gemini", "SessionStart", "", 2, "proceed"),
        ("cursor", "beforeShellExecution", {"permission": "deny", "agent_message": "No."}, 0, "block"),
        ("cursor", "beforeShellExecution", {"permission": "allow", "continue": True}, 0, "proceed"),
        ("cursor", "beforeShellExecution", {"permission": "ask"}, 0, "ask"),
        ("cursor", "beforeSubmitPrompt", {"continue": False, "user_message": "No."}, 0, "block"),
        ("cursor", "preToolUse", DENY, 0, "block"),
        ("cursor", "preToolUse", "", 1, "proceed"),
        ("cursor", "stop", {"followup_message": "No."}, 0, "block"),
        (
            "copilot",
            "preToolUse",
            {"permissionDecision": "deny", "permissionDecisionReason": "No."},
            0,
            "block",
        ),
        ("copilot", "preToolUse", "", 1, "block"),
        ("copilot", "preToolUse", '{"half', 0, "proceed"),
        ("copilot", "postToolUse", "", 2, "proceed"),
        ("copilot", "permissionRequest", {"behavior": "deny", "message": "No."}, 0, "block"),
    ],
)
def test_the_decision_follows_the_dialect_and_the_event(dialect, event, stdout, code, decision):
    answer = reply(hook(dialect, event), stdout, code, "No.\n")
    assert answer.decision == decision
    assert decision != "block" or answer.reason.endswith("No.")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", ["Now using node v22\n%s\n", "banner: %s", "%s\nbye", '{"log": 1}\n%s'])
def test_a_deny_beside_other_text_blocks_with_a_warning(form, indent):
    answer = reply(GUARD, form % json.dumps(DENY, indent=indent))
    assert (answer.decision, answer.reason, len(answer.warnings)) == ("block", "No.", 1)


def test_an_approval_beside_other_text_is_not_applied():
    answer = reply(GUARD, "banner\n" + json.dumps(specific(permissionDecision="allow")))
    assert (answer.decision, len(answer.warnings)) == ("proceed", 1)


def test_a_deny_quoted_within_a_text_does_not_block():
    answer = reply(PROMPT, 'Answer {"decision": "block"} to refuse.')
    assert (answer.decision, len(answer.instructions)) == ("proceed", 1)


@pytest.mark.parametrize("dialect", ["claude", "lyna"])
@pytest.mark.parametrize("stdout", ['{"hookSpecificOutput": {"additionalCon', "{", "{'decision': 'block'}"])
def test_broken_json_is_malformed_and_no_instruction(dialect, stdout):
    answer = reply(hook(dialect, "UserPromptSubmit"), stdout)
    assert answer.error.startswith("Malformed output")
    assert not answer.instructions


def test_a_large_reply_is_read_whole():
    assert reply(PROMPT, specific(additionalContext="é" * 200_000)).instructions == ["é" * 200_000]


def test_a_reason_cut_inside_an_emoji_still_blocks():
    assert reply(GUARD, {"decision": "block", "reason": "No \ud83d"}).reason == "No \ufffd"


@pytest.mark.parametrize("text", ["hello", "[1]", "{name} is short", '{"a": 1}\n{"a": 2}'])
def test_plain_text_is_context_only_on_some_events(text):
    assert reply(PROMPT, text) == Reply(instructions=[text])
    assert reply(GUARD, text) == Reply()


def test_unknown_and_ill_typed_fields_are_dropped_and_the_rest_applies():
    answer = reply(GUARD, {**DENY, "terminalSequence": "\a", "systemMessage": 1})
    assert (answer.decision, set(answer.dropped)) == ("block", {"terminalSequence", "systemMessage"})
    assert "systemMessage must be a string" in answer.error


def test_a_deny_at_the_wrong_level_is_pointed_out():
    assert "hookSpecificOutput" in reply(GUARD, {"permissionDecision": "deny"}).warnings[0]


def test_a_stop_gives_its_reason_unless_a_block_has_one():
    stop = {"continue": False, "stopReason": "Halt."}
    assert reply(GUARD, stop) == Reply(stop=True, reason="Halt.")
    assert reply(GUARD, stop | DENY) == Reply("block", "No.", stop=True)
    assert not reply(hook("claude", "PreCompact"), stop).stop


def test_answers_of_one_event_go_in_extra():
    assert reply(hook("claude", "CwdChanged"), specific(watchPaths=["/a"])).extra == {"watchPaths": ["/a"]}
    assert reply(hook("claude", "WorktreeCreate"), "Preparing\n/w\n").extra == {"worktreePath": "/w"}
    assert reply(GUARD, specific(watchPaths=["/a"])).dropped == ["hookSpecificOutput.watchPaths"]


def test_a_hook_can_ask_that_its_failure_blocks():
    for declared in (
        hook("claude", "PreToolUse", onFailure="block"),
        hook("cursor", "preToolUse", failClosed=True),
    ):
        answers = reply(declared, code=1), reply(declared, '{"half'), failure(declared, timed_out=True)
        assert {answer.decision for answer in answers} == {"block"}
    assert failure(hook("claude", "Stop", onFailure="block"), timed_out=False).decision == "proceed"
    assert failure(GUARD, timed_out=True) == Reply(error="It broke.")
    assert failure(hook("copilot", "preToolUse"), timed_out=True).decision == "proceed"


def test_a_background_hook_cannot_block_but_can_wake_the_model():
    assert reply(hook("claude", "PreToolUse", **{"async": True}), DENY).decision == "proceed"
    assert reply(hook("claude", "Stop", asyncRewake=True), code=2, stderr="Look.") == Reply(
        instructions=["Look."]
    )


@pytest.mark.parametrize(("event", "code"), [("PostToolUse", 1), ("FileChanged", 2)])
@pytest.mark.parametrize("stdout", ["a.ts:1 unused", '{"errors": 1}'])
def test_a_failing_lyna_command_instructs_the_model(event, code, stdout):
    answer = reply(hook("lyna", event, command="bun run lint"), stdout, code, "1 problem")
    (text,) = answer.instructions
    assert all(part in text for part in ("bun run lint", stdout, "1 problem"))
    assert (answer.decision, bool(answer.error), answer.dropped) == ("proceed", True, [])


def test_a_compilers_findings_survive_its_exit_2():
    answer = reply(hook("lyna", "PostToolUse"), "a.ts(1,1): error", 2, "$ tsc")
    assert answer.decision == "block"
    assert "a.ts(1,1): error" in answer.instructions[0]


def test_only_plain_assignments_leave_the_environment_file():
    plain = [
        "# note",
        "export A=1",
        "export B='$x y' # why",
        'export C="a\\"\\$\nb"\r',
        "",
        "export D=a\\ b;",
    ]
    active = ['export PATH="$PATH:/x"', "export E=`id`", "export F=1; id", "source x", "export G=~/x"]
    answer = reply(hook("claude", "SessionStart"), env_file="\n".join(plain + active))
    assert answer.env == {"A": "1", "B": "$x y", "C": 'a"$\nb', "D": "a b"}
    assert answer.dropped == [f"CLAUDE_ENV_FILE line {line}" for line in range(8, 13)]


def test_rewritten_input_comes_back_whole_under_claudes_names():
    merged = reply(hook("gemini", "BeforeTool"), specific(tool_input={"is_background": True}), payload=BASH)
    assert merged.updated_input == {"command": "git push -f", "run_in_background": True}
    renamed = reply(
        hook("copilot", "preToolUse"), {"modifiedArgs": {"path": "b.py", "old_str": "1"}}, payload=EDIT
    )
    assert renamed.updated_input == {"file_path": "/app/b.py", "old_string": "1"}
    patch = {"command": "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+z\n*** End Patch"}
    patched = reply(
        hook("codex", "PreToolUse"), specific(permissionDecision="allow", updatedInput=patch), payload=EDIT
    )
    assert patched == Reply(updated_input=EDIT["tool_input"] | {"new_string": "z"})


def test_gemini_shows_plain_text_to_the_user_only():
    assert reply(hook("gemini", "BeforeAgent"), "hello") == Reply(messages=["hello"])


def test_copilots_progress_lines_are_no_part_of_its_reply():
    stdout = '{"type": "progress", "message": "..."}\n{"additionalContext": "Hi."}'
    assert reply(hook("copilot", "sessionStart"), stdout) == Reply(instructions=["Hi."])
