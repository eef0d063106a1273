"""Gemini CLI: `.gemini/settings.json` and extensions' `hooks/hooks.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandboxer.dialects import matching, translation
from sandboxer.dialects.common import CommonDialect, as_variable, declared_variables, subject, timestamp
from sandboxer.dialects.output import Fields, decide, exit_error, read_output, read_reply
from sandboxer.dialects.replies import Answers, apply_reply
from sandboxer.dialects.shell import quote_references
from sandboxer.dialects.syntax import Syntax, member, switch
from sandboxer.errors import InputError
from sandboxer.events import Event
from sandboxer.hooks import Exit, Hook, HookFile, Places, Reply

_ANSWERS = {
    "PreToolUse": Answers(blocks=True, permission=True),
    "PostToolUse": Answers(blocks=True, context=True),
    "UserPromptSubmit": Answers(blocks=True, context=True),
    "Stop": Answers(blocks=True),
    "PreSend": Answers(blocks=True),
    "PostSend": Answers(blocks=True),
    "SessionStart": Answers(context=True, stops=False),
}
_ADVISORY = Answers(stops=False)
_EXACT_EVENTS = ("SessionStart", "SessionEnd", "PreCompact")
_FROM_PAYLOAD = frozenset({"GEMINI_CWD", "GEMINI_SESSION_ID"})


class Gemini(CommonDialect):
    name = "gemini"
    syntax = Syntax(
        name,
        {"command": "command"},
        translation.EVENTS[name],
        ticks_per_second=1000,
        settings=("enabled", "disabled", "notifications"),
    )
    timeout = 60.0

    def read(self, document: object, file: Path) -> HookFile:
        found = super().read(document, file)
        off = member(document, "hooksConfig", "disabled") or member(document, "hooks", "disabled")
        if not isinstance(off, list):
            return found
        names = {name for name in off if isinstance(name, str)}
        hooks = (
            replace(hook, enabled=False) if str(hook.fields.get("name") or hook.command) in names else hook
            for hook in found.hooks
        )
        return replace(found, hooks=tuple(hooks))

    def switched_on(self, document: object) -> object:
        setting = member(document, "hooksConfig", "enabled")
        return member(document, "hooks", "enabled") if setting is None else setting

    def check(self, hook: Hook) -> None:
        declared_variables(hook, {})
        if (
            hook.event in _EXACT_EVENTS
            and hook.matcher not in (None, "*")
            and not hook.matcher.isidentifier()
        ):
            text = f"On {hook.native_event} a matcher is one exact word, so this one never matches."
            raise InputError(text, "Write a group for each word, or no matcher.")

    def pattern(self, hook: Hook) -> str | None:
        return super().pattern(hook) if hook.event in ("PreToolUse", "PostToolUse") else None

    def matches(self, hook: Hook, event: Event, project: str) -> bool:
        if hook.matcher is None or hook.matcher == "*":
            return True
        if event.type.match_field == "tool_name":
            return matching.search(hook.matcher, [self.tool(event)])
        return event.name not in _EXACT_EVENTS or hook.matcher == subject(event)

    def in_order(self, hooks: Sequence[Hook]) -> bool:
        return any(switch(hook.fields.get("sequential")) for hook in hooks)

    def paths(self, places: Places) -> dict[str, str]:
        paths = dict.fromkeys(("GEMINI_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "workspacePath"), places.project)
        paths |= {"GEMINI_PLANS_DIR": places.data, "/": "/", "pathSeparator": "/"}
        return paths | ({"extensionPath": places.plugin} if places.plugin else {})

    def variables(self, hook: Hook, event: Event, places: Places, paths: Mapping[str, str]) -> dict[str, str]:
        env = {name: path for name, path in paths.items() if name.isupper()}
        env |= {"GEMINI_CWD": places.cwd, "GEMINI_SESSION_ID": as_variable(event.session_id)}
        return env | declared_variables(hook, paths)

    def shell(self, hook: Hook, command: str) -> tuple[str, ...]:
        return "bash", "-c", quote_references(command, _FROM_PAYLOAD)

    def payload(self, hook: Hook, event: Event, places: Places) -> dict[str, Any]:
        payload = super().payload(hook, event, places) | {"timestamp": timestamp()}
        tool = str(event.payload.get("tool_name", ""))
        if tool.startswith("mcp__"):
            server, action = translation.split_mcp(tool)
            payload["mcp_context"] = {"server_name": server, "tool_name": action}
        if event.name == "PostToolUse":
            text = translation.response_text(payload["tool_response"])
            payload["tool_response"] = {"llmContent": text, "returnDisplay": text}
        elif event.name == "Stop":
            payload = {"prompt": "", "prompt_response": "", **payload}
        elif event.name in ("PreSend", "PostSend"):
            messages = [{"role": "user", "content": payload["prompt"]}] if payload.get("prompt") else []
            payload.setdefault("llm_request", {"model": payload.get("model", ""), "messages": messages})
            if event.name == "PostSend":
                payload.setdefault("llm_response", _llm_response(payload.get("prompt_response")))
        return payload

    def interpret(self, hook: Hook, event: Event, result: Exit) -> Reply:
        """As Gemini's code has it, which its manual does not: any status above 1 with plain text denies."""
        output = read_output(result.stdout.strip() or result.stderr)
        reply = read_reply(output, lambda fields: self._apply(fields, hook, event))
        blocks = _ANSWERS.get(event.name, _ADVISORY).blocks
        if result.code == 0:
            reply.messages += [output.text] if output.text and reply.decision == "proceed" else []
        elif output.document is None or (result.code == 2 and "decision" not in output.document):
            if blocks and (result.code == 2 or (result.code != 1 and output.text)):
                reply.error = None if result.code == 2 else exit_error(result)
                decide(reply, "block", result.stderr.strip() or output.text)
            elif reply.decision == "proceed":
                reply.error = exit_error(result)
        return self.settle(hook, event, reply)

    def _apply(self, fields: Fields, hook: Hook, event: Event) -> None:
        reply = fields.reply
        if fields.left.get("decision") in ("allow", "approve"):  # It means only "no objection".
            del fields.left["decision"]
        specific = apply_reply(fields, event.name, _ANSWERS.get(event.name, _ADVISORY), hook.native_event)
        if event.name == "PreToolUse" and (
            changes := self.claude_input(event, specific.take("tool_input", dict))
        ):
            reply.updated_input = {**event.payload["tool_input"], **changes}


def _llm_response(text: object) -> dict[str, Any]:
    if not text:
        return {"candidates": []}
    candidate = {"content": {"role": "model", "parts": [text]}, "finishReason": "STOP"}
    return {"text": text, "candidates": [candidate]}
