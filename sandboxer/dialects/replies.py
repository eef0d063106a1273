"""Claude's reply format, event by event. Most other dialects accept it too."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sandboxer.dialects.output import Fields, decide
from sandboxer.events import fold

SPECIFIC = "hookSpecificOutput"


@dataclass(frozen=True, slots=True)
class Answers:
    """What a hook may answer on one event."""

    blocks: bool = False
    """By exit 2 or `decision: "block"`."""
    context: bool = False
    plain: bool = False
    """Whether plain text on exit 0 is context."""
    permission: bool = False
    stops: bool = True
    extra: Mapping[str, type] = field(default_factory=dict)


_FEEDBACK = Answers(blocks=True, context=True)
_ADVISORY = Answers(stops=False)
_WATCHING = Answers(stops=False, extra={"watchPaths": list})
_ELICITING = Answers(blocks=True, extra={"action": str, "content": dict})
_STARTING = {"initialUserMessage": str, "sessionTitle": str, "watchPaths": list, "reloadSkills": bool}

CLAUDE_ANSWERS = {
    "PreToolUse": Answers(blocks=True, context=True, permission=True),
    "PostToolUse": Answers(blocks=True, context=True, extra={"classifierContext": str}),
    "PostToolUseFailure": _FEEDBACK,
    "PermissionRequest": Answers(),
    "PermissionDenied": Answers(extra={"retry": bool}),
    "PostToolBatch": _FEEDBACK,
    "UserPromptSubmit": Answers(
        blocks=True, context=True, plain=True, extra={"sessionTitle": str, "suppressOriginalPrompt": bool}
    ),
    "UserPromptExpansion": Answers(blocks=True, context=True, plain=True),
    "PreSend": _FEEDBACK,
    "PostSend": Answers(context=True),
    "SessionStart": Answers(context=True, plain=True, extra=_STARTING),
    "SessionEnd": _ADVISORY,
    "Setup": Answers(context=True),
    "Stop": _FEEDBACK,
    "SubagentStop": _FEEDBACK,
    "SubagentStart": Answers(context=True),
    "StopFailure": _ADVISORY,
    "Interrupt": _ADVISORY,
    "PreCompact": Answers(blocks=True, stops=False),
    "PostCompact": _ADVISORY,
    "TaskCreated": Answers(blocks=True, stops=False),
    "TaskCompleted": Answers(blocks=True),
    "TeammateIdle": Answers(blocks=True),
    "Notification": _ADVISORY,
    "FileChanged": _WATCHING,
    "CwdChanged": _WATCHING,
    "DirectoryAdded": _ADVISORY,
    "ConfigChange": Answers(blocks=True, stops=False),
    "InstructionsLoaded": _ADVISORY,
    "WorktreeCreate": Answers(blocks=True, extra={"worktreePath": str}),
    "WorktreeRemove": Answers(blocks=True),
    "Elicitation": _ELICITING,
    "ElicitationResult": _ELICITING,
    "MessageDisplay": Answers(stops=False, extra={"displayContent": str}),
    "PreModelSwitch": Answers(blocks=True, permission=True),
    "PostModelSwitch": Answers(context=True, plain=True),
    "PreSkillShellCommand": Answers(blocks=True, permission=True),
}


def apply_reply(fields: Fields, event: str, answers: Answers, native_event: str = "") -> Fields:
    """Fill in the reply from Claude's fields; returns what is left of `hookSpecificOutput`."""
    reply, specific = fields.reply, fields.inner(SPECIFIC)
    named = specific.take("hookEventName", str)
    if named and named != event and fold(named) not in (fold(event), fold(native_event)):
        reply.warnings.append(
            f"The hook's reply is for {named[:80]}, but the event was {native_event or event}."
        )
    if answers.permission:
        _permission(specific, event)
    if answers.blocks:
        _decision(fields, answers)
    if answers.context:
        reply.instructions += specific.text("additionalContext")
    _tool_answers(specific, event)
    for key, kind in answers.extra.items():
        if (value := specific.take(key, kind)) is not None:
            reply.extra[key] = value
    _universal(fields, answers)
    return specific


def _permission(specific: Fields, event: str) -> None:
    reply = specific.reply
    if specific.left.get("permissionDecision") == "defer":
        specific.left["permissionDecision"] = "ask"
        specific.left.pop("updatedInput", None)
        reply.warnings.append('The hook answered "defer", which counts as "ask".')
    verdict = specific.verdict("permissionDecision")
    if event == "PreSkillShellCommand" and verdict == "ask":
        verdict = "block"
    decide(reply, verdict, specific.take("permissionDecisionReason", str))


def _decision(fields: Fields, answers: Answers) -> None:
    verdict, reason = fields.verdict("decision"), fields.take("reason", str)
    if verdict == "block" or answers.permission:
        decide(fields.reply, verdict, reason)


def _tool_answers(specific: Fields, event: str) -> None:
    reply = specific.reply
    if event == "PreToolUse":
        reply.updated_input = specific.take("updatedInput", dict)
    elif event == "PostToolUse":
        for_mcp = specific.take("updatedMCPToolOutput", object)
        for_any = specific.take("updatedToolOutput", object)
        reply.updated_output = for_mcp if for_any is None else for_any
    elif event == "PermissionRequest":
        apply_permission_request(specific.inner("decision"))


def apply_permission_request(decision: Fields) -> None:
    reply = decision.reply
    decide(reply, decision.verdict("behavior"), decision.take("message", str))
    if reply.decision == "block":
        reply.stop = bool(decision.take("interrupt", bool))
    elif reply.decision == "allow":
        reply.updated_input = decision.take("updatedInput", dict)
        if permissions := decision.take("updatedPermissions", list):
            reply.extra["updatedPermissions"] = permissions


def _universal(fields: Fields, answers: Answers) -> None:
    reply = fields.reply
    reply.messages += fields.text("systemMessage")
    fields.take("suppressOutput", bool)
    if fields.left.get("continue") is False and not answers.stops:
        return
    reason = fields.take("stopReason", str)
    if fields.take("continue", bool) is False:
        reply.stop = True
        if reply.decision != "block" or not reply.reason:
            reply.reason = reason or reply.reason
