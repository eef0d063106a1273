"""The real Claude Code is the reference: a hook must have the same effect through sandboxer as without it."""

import json
import re

import pytest

from tests.agents.support import hooks

# Plays the row that the prompt or the command names. Each mark in a reply gets the row's number.
HOOK = """
import json, re, sys
event = json.load(sys.stdin)
named = re.search(r"row-(\\d+)", json.dumps([event.get("tool_input"), event.get("prompt")]))
number = int(named[1] if named else open("row").read())
name, code, stdout = json.load(open("rows.json"))[number][:3]
if name == event["hook_event_name"] and not event.get("stop_hook_active"):
    print(stdout.replace("#", f"#{number}"))
    print(f"stderr#{number}", file=sys.stderr)
    sys.exit(code)
"""


def row(event, code, stdout, effect, **specific):
    """`effect` is the marks that reach the model."""
    if specific:
        stdout = stdout | {"hookSpecificOutput": {"hookEventName": event, **specific}}
    return event, code, stdout if isinstance(stdout, str) else json.dumps(stdout), set(effect.split())


BLOCK = {"decision": "block", "reason": "reason#"}
HALT = {"continue": False, "stopReason": "halt#"}
DENY = {"permissionDecision": "deny", "permissionDecisionReason": "reason#"}
CONTEXT = {"additionalContext": "context#"}
OUTPUT = {"stdout": "replaced#", "stderr": "", "interrupted": False}
TOOL_ROWS = [
    row("PreToolUse", 0, "", "ran"),
    row("PreToolUse", 0, "plain#", "ran"),
    row("PreToolUse", 1, "plain#", "ran"),
    row("PreToolUse", 2, "plain#", "stderr"),
    row("PreToolUse", 3, "", "ran"),
    row("PreToolUse", 0, '{"decision": plain#}', "ran"),
    row("PreToolUse", 2, '{"decision": plain#}', "stderr"),
    row("PreToolUse", 0, BLOCK, "reason"),
    row("PreToolUse", 0, {"systemMessage": "message#"}, "ran"),
    row("PreToolUse", 0, {}, "reason", **DENY),
    row("PreToolUse", 1, {}, "reason", **DENY),
    row("PreToolUse", 2, {}, "reason", **DENY),
    row("PreToolUse", 2, {}, "stderr", permissionDecision="allow"),
    row("PreToolUse", 0, {}, "reason", permissionDecision="ask", permissionDecisionReason="reason#"),
    row("PreToolUse", 0, {}, "ran context", **CONTEXT),
    row("PreToolUse", 0, {}, "reason context", **DENY, **CONTEXT),
    row("PreToolUse", 0, {}, "rewritten", updatedInput={"command": "echo 'rewritten#'"}),
    row("PreToolUse", 0, {}, "", updatedInput={"command": "touch x && echo unapproved''#"}),
    row(
        "PreToolUse",
        0,
        {},
        "approved",
        permissionDecision="allow",
        updatedInput={"command": "touch x && echo approved''#"},
    ),
    row("PermissionRequest", 2, "", ""),
    row("PermissionRequest", 0, {}, "ran", decision={"behavior": "allow"}),
    row("PermissionRequest", 0, {}, "reason", decision={"behavior": "deny", "message": "reason#"}),
    row("PostToolUse", 0, "plain#", "ran"),
    row("PostToolUse", 1, "", "ran"),
    row("PostToolUse", 2, "", "ran stderr"),
    row("PostToolUse", 0, BLOCK, "ran reason"),
    row("PostToolUse", 0, {}, "ran context", **CONTEXT),
    row("PostToolUse", 0, {}, "replaced", updatedToolOutput=OUTPUT),
]
# Each of these needs a turn of its own.
TURN_ROWS = [
    row("PreToolUse", 0, HALT, ""),
    row("PostToolUse", 0, HALT, ""),
    row("UserPromptSubmit", 0, "plain#", "ran plain"),
    row("UserPromptSubmit", 1, "plain#", "ran"),
    row("UserPromptSubmit", 2, "", ""),
    row("UserPromptSubmit", 0, BLOCK, ""),
    row("UserPromptSubmit", 0, HALT, ""),
    row("UserPromptSubmit", 0, {"systemMessage": "message#"}, "ran context", **CONTEXT),
    row("SessionStart", 0, "plain#", "ran plain"),
    row("SessionStart", 0, '{"async": true}\n' + row("SessionStart", 0, {}, "", **CONTEXT)[2], "ran context"),
    row("SessionStart", 2, "", "ran"),
    row("Stop", 0, "plain#", "ran"),
    row("Stop", 2, "", "ran stderr"),
    row("Stop", 0, BLOCK, "ran reason"),
    row("Stop", 0, {}, "ran context", **CONTEXT),
]


def command(rows, number):
    needing_permission = "touch x && " if rows[number][0] == "PermissionRequest" else ""
    return f"{needing_permission}echo row-{number} ran''#{number}"


def effects(claude, rows, batches):
    """The marks that reached the model from each row, and the number of requests in its turn."""
    found = {}
    for numbers in batches:
        claude.project.write("row", str(numbers[0]))
        turn = claude.turn(*(command(rows, number) for number in numbers), allowed="Bash(echo *)")
        for number in numbers:
            found[number] = set(re.findall(rf"(\w+)#{number}\b", turn.told)), len(turn.requests)
    return found


@pytest.mark.parametrize("rows", [TOOL_ROWS, TURN_ROWS[:8], TURN_ROWS[8:]], ids=["tools", "prompts", "ends"])
def test_each_exit_code_and_reply_has_the_same_effect(claude, project, rows):
    numbers = list(range(len(rows)))
    batches = [numbers] if rows is TOOL_ROWS else [[number] for number in numbers]
    project.write("hook.py", HOOK)
    project.write("rows.json", json.dumps([it[:3] for it in rows]))
    project.write(".claude/settings.json", json.dumps(hooks(**{it[0]: "python3 hook.py" for it in rows})))
    native = effects(claude, rows, batches)
    assert {number: marks for number, (marks, _) in native.items()} == dict(enumerate(it[3] for it in rows))

    claude.connect("--take-over")
    project.allow("--answer", "approve", "--answer", "rewrite", "--answer", "env")
    assert "hook.py" not in (project.root / ".claude/settings.json").read_text()
    assert effects(claude, rows, batches) == native
