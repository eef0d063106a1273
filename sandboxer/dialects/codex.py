"""OpenAI Codex: `.codex/hooks.json`, or the `hooks` tables of `config.toml`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sandboxer.dialects import matching
from sandboxer.dialects.claude import KINDS, ClaudeFamily
from sandboxer.dialects.common import CommonDialect, plugin_paths, subject
from sandboxer.dialects.output import Fields, Output
from sandboxer.dialects.replies import CLAUDE_ANSWERS, SPECIFIC, Answers
from sandboxer.dialects.syntax import Syntax, member
from sandboxer.dialects.translation import PATCH_INDEX, PATCH_TOOL, response_text
from sandboxer.events import Event
from sandboxer.hooks import Hook, Places, Reply

_NAMES = re.compile(r"[A-Za-z0-9_|]*")


class Codex(ClaudeFamily):
    name = "codex"
    syntax = Syntax(name, KINDS, background_keys=("async",), settings=("state", "managed_dir"))
    answers: Mapping[str, Answers] = CLAUDE_ANSWERS | {
        "PreToolUse": replace(CLAUDE_ANSWERS["PreToolUse"], stops=False),
        "PermissionRequest": Answers(blocks=True),
        "SubagentStart": Answers(context=True, plain=True),
        "PreCompact": Answers(),
        "PostCompact": Answers(),
    }
    no_transcript = None

    def switched_on(self, document: object) -> object:
        return member(document, "features", "hooks")

    def check(self, hook: Hook) -> None:
        """Codex has no `if` and no options."""

    def matches(self, hook: Hook, event: Event, project: str) -> bool:
        if PATCH_INDEX in event.payload:  # It has seen the whole patch along with the first file.
            return False
        name = self.tool(event) if event.type.match_field == "tool_name" else subject(event)
        if name is None or hook.matcher is None or hook.matcher == "*":
            return True
        names = (name, "Edit", "Write") if name == PATCH_TOOL else (name,)
        find = matching.matches_name if _NAMES.fullmatch(hook.matcher) else matching.search
        return find(hook.matcher, (*names, "Agent") if name == "spawn_agent" else names)

    def default_timeout(self, hook: Hook) -> float:
        return 1.0 if hook.event in ("SessionEnd", "Interrupt") else self.timeout

    def paths(self, places: Places) -> dict[str, str]:
        return plugin_paths(places, "", "CLAUDE_")

    def shell(self, hook: Hook, command: str) -> tuple[str, ...]:
        return "bash", "-c", command

    def stdin(self, hook: Hook, event: Event, places: Places) -> bytes:
        return CommonDialect.stdin(self, hook, event, places)

    def payload(self, hook: Hook, event: Event, places: Places) -> dict[str, Any]:
        payload = {"model": "", "turn_id": "", **super().payload(hook, event, places)}
        payload["transcript_path"] = payload["transcript_path"] or None
        if payload.get("tool_name") == "Bash" and "tool_response" in payload:
            payload["tool_response"] = response_text(payload["tool_response"])
        return payload

    def apply(self, fields: Fields, event: Event) -> None:
        super().apply(fields, event)
        reply = fields.reply
        if event.name == "PreCompact" and reply.stop:
            reply.decision, reply.stop = "block", False
        if event.name != "PreToolUse":
            return
        if reply.decision == "ask":
            reply.error = 'Codex hooks can\'t answer "ask".'
            reply.dropped.append(f"{SPECIFIC}.permissionDecision")
        if reply.decision != "block":  # In Codex, "allow" only goes with a rewrite; it approves nothing.
            reply.decision, reply.reason = "proceed", None
        rewritten = reply.updated_input
        if rewritten is not None:
            # The patch stays beside the fields taken from it, so that Codex gets it back whole.
            own = rewritten if event.agent == self.name and self.tool(event) == PATCH_TOOL else {}
            reply.updated_input = own | (self.claude_input(event, rewritten) or {})

    def succeeded(self, event: Event, output: Output, reply: Reply) -> None:
        if output.text and reply.decision != "block" and event.name in ("Stop", "SubagentStop", "Interrupt"):
            reply.error = f"Malformed output: a Codex {event.name} hook must print JSON or nothing."
        super().succeeded(event, output, reply)

    def fails_closed(self, hook: Hook, event: Event, *, timed_out: bool) -> bool:
        return False
