"""An outcome in each agent's protocol."""

from dataclasses import dataclass, field
from typing import Any

from sandboxer.agents.profiles import CLAUDE, CODEX, GEMINI, Agent
from sandboxer.dialects.replies import CLAUDE_ANSWERS, SPECIFIC
from sandboxer.dialects.translation import input_from_claude, response_text
from sandboxer.events import Event
from sandboxer.outcome import Notice, Outcome
from sandboxer.text import one_line, printable

FAILED, BLOCKED = 1, 2
_LONGEST_TITLE = 200
_NO_REASON = "A hook refused this, and gave no reason."
_BLOCKED_BY_EXIT_CODE = ("TaskCompleted", "TeammateIdle")
_CODEX_BLOCKS = ("UserPromptSubmit", "Stop", "SubagentStop")
_GEMINI_ADVISORY = ("SessionStart", "SessionEnd", "PreCompact", "Notification")


@dataclass(slots=True)
class Answer:
    fields: dict[str, Any] = field(default_factory=dict)
    specific: dict[str, Any] = field(default_factory=dict)
    code: int = 0
    stderr: str = ""

    def document(self, native_event: str) -> dict[str, Any]:
        if not self.specific:
            return self.fields
        return {**self.fields, SPECIFIC: {"hookEventName": native_event, **self.specific}}


def answer(agent: Agent, event: Event, outcome: Outcome, context: str = "") -> Answer:
    """Raises `InputError` for a rewritten input that the agent can't take."""
    reply = Answer()
    told = [*outcome.messages, *map(notice_text, outcome.notices)]
    if agent is CLAUDE:
        _for_claude(reply, event, outcome)
    elif agent is CODEX:
        _for_codex(reply, event, outcome)
    else:
        _for_gemini(reply, event, outcome)
    if context:
        reply.specific["additionalContext"] = context
    if told:
        reply.fields["systemMessage"] = printable("\n".join(told))
    return reply


def for_once_hook(reply: Answer, outcome: Outcome) -> Answer:
    """Claude Code keeps a `once` hook until it succeeds, and takes any reply but a refusal for success."""
    if outcome.decision != "proceed" or all(run.status == "ok" for run in outcome.runs):
        return reply
    return Answer(code=FAILED, stderr=reply.fields.get("systemMessage", ""))


def notice_text(notice: Notice) -> str:
    about = "" if notice.source == "sandboxer" else f" ({notice.source})"
    return f"sandboxer{about}: {notice.text}" + (f"\n  fix: {notice.fix}" if notice.fix else "")


def refusal_of_unknown_event(agent: Agent, text: str) -> Answer:
    """Refuses a tool call, if that is what was asked about, and never makes a stopping agent go on."""
    reply = Answer({"systemMessage": text}, stderr=text)
    if agent is GEMINI:
        reply.fields |= {"continue": False, "stopReason": "sandboxer could not read the event."}
    else:
        reply.specific = _permission("deny", "sandboxer could not read the event.")
    return reply


def _reason(outcome: Outcome) -> str:
    return printable(outcome.reason or _NO_REASON)


def _cannot_ask(agent: Agent, outcome: Outcome) -> str:
    why = f"This needs the user's approval, for which a hook can't ask in {agent.title}. Leave it to them."
    return printable(f"{outcome.reason}\n{why}" if outcome.reason else why)


def _permission(verdict: str, reason: str | None) -> dict[str, Any]:
    return {"permissionDecision": verdict} | (
        {"permissionDecisionReason": printable(reason)} if reason else {}
    )


def _stop(reply: Answer, outcome: Outcome) -> None:
    reply.fields["continue"] = False
    if outcome.reason:
        reply.fields["stopReason"] = printable(outcome.reason)


def _native_input(event: Event, outcome: Outcome) -> dict[str, Any]:
    tool, cwd = event.payload["tool_name"], event.payload["cwd"]
    return input_from_claude(event.agent or "", tool, outcome.updated_input or {}, cwd)


def _for_claude(reply: Answer, event: Event, outcome: Outcome) -> None:
    answers, decision = CLAUDE_ANSWERS[event.name], outcome.decision
    if outcome.stop:
        _stop(reply, outcome)
    reply.specific = {key: value for key, value in outcome.extra.items() if key in answers.extra}
    if title := reply.specific.get("sessionTitle"):  # It needs no grant, and goes to the terminal's title.
        reply.specific["sessionTitle"] = printable(one_line(title, _LONGEST_TITLE))
    if outcome.updated_output is not None:
        reply.specific["updatedToolOutput"] = outcome.updated_output
    if event.name == "PermissionRequest":
        _permission_request(reply, outcome)
    elif answers.permission:
        if decision == "block":
            reply.specific |= _permission("deny", _reason(outcome))
        elif decision != "proceed":
            reply.specific |= _permission(decision, outcome.reason)
        if outcome.updated_input is not None:
            reply.specific["updatedInput"] = outcome.updated_input
    elif decision == "block" and event.name in _BLOCKED_BY_EXIT_CODE:
        reply.code, reply.stderr = BLOCKED, _reason(outcome)
    elif decision == "block" and answers.blocks:
        reply.fields |= {"decision": "block", "reason": _reason(outcome)}


def _permission_request(reply: Answer, outcome: Outcome) -> None:
    if outcome.decision == "block":
        reply.specific["decision"] = {
            "behavior": "deny",
            "message": _reason(outcome),
            "interrupt": outcome.stop,
        }
    elif outcome.decision == "allow":
        changes = {
            "updatedInput": outcome.updated_input,
            "updatedPermissions": outcome.extra.get("updatedPermissions"),
        }
        given = {key: value for key, value in changes.items() if value is not None}
        reply.specific["decision"] = {"behavior": "allow", **given}


def _for_codex(reply: Answer, event: Event, outcome: Outcome) -> None:
    """Codex counts an answer that it does not support as a failed hook, and then runs the tool."""
    refused = outcome.decision == "block" or outcome.stop
    if event.name == "PreToolUse":
        if refused:
            reply.specific = _permission("deny", _reason(outcome))
        elif outcome.decision == "ask":
            reply.specific = _permission("deny", _cannot_ask(CODEX, outcome))
        elif outcome.updated_input is not None:
            reply.specific = _permission("allow", None) | {"updatedInput": _native_input(event, outcome)}
    elif event.name == "PermissionRequest":
        if refused:
            reply.specific["decision"] = {"behavior": "deny", "message": _reason(outcome)}
        elif outcome.decision == "allow" and outcome.updated_input is None:
            reply.specific["decision"] = {"behavior": "allow"}
    elif outcome.stop or (refused and event.name == "PreCompact"):
        _stop(reply, outcome)
    elif event.name == "PostToolUse":
        _replace_result(reply, outcome, "block")
    elif refused and event.name in _CODEX_BLOCKS:
        reply.fields |= {"decision": "block", "reason": _reason(outcome)}


def _for_gemini(reply: Answer, event: Event, outcome: Outcome) -> None:
    if event.name in _GEMINI_ADVISORY:
        return
    if outcome.stop:
        _stop(reply, outcome)
    if event.name == "PostToolUse":
        _replace_result(reply, outcome, "deny")
    elif outcome.decision == "block":
        reply.fields |= {"decision": "deny", "reason": _reason(outcome)}
    elif outcome.decision == "ask":
        # It knows "ask", but with no terminal it then waits for ever, and a hook can't tell if it has one.
        reply.fields |= {"decision": "deny", "reason": _cannot_ask(GEMINI, outcome)}
    elif outcome.updated_input is not None:
        reply.specific["tool_input"] = _native_input(event, outcome)


def _replace_result(reply: Answer, outcome: Outcome, verdict: str) -> None:
    """In Codex and Gemini a refusal's reason stands in for the result; there is no other way to change it."""
    texts = [] if outcome.updated_output is None else [response_text(outcome.updated_output) or "(no output)"]
    if outcome.decision == "block":
        texts.append(_reason(outcome))
    if texts:
        reply.fields |= {"decision": verdict, "reason": "\n\n".join(texts)}
