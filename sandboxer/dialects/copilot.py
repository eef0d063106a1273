"""GitHub Copilot: `.github/hooks/*.json`. An event's spelling in the file selects its payload's style."""

import posixpath
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandboxer.dialects import matching, translation
from sandboxer.dialects.common import CommonDialect, declared_variables, plugin_paths, subject, timestamp
from sandboxer.dialects.output import Fields, decide, exit_error, read_output, read_reply
from sandboxer.dialects.replies import CLAUDE_ANSWERS, apply_permission_request, apply_reply
from sandboxer.dialects.shell import fill
from sandboxer.dialects.syntax import Syntax
from sandboxer.errors import InputError
from sandboxer.events import Event
from sandboxer.hooks import Exit, Hook, HookFile, Places, Reply

_CAMEL = translation.EVENTS["copilot"]
_PASCAL = {name: name for name in _CAMEL.values() if name} | {"ErrorOccurred": "StopFailure"}
_MATCHED_FIELDS = ("tool_name", "trigger", "agent_type", "notification_type")
_NEVER_CAMEL = ("stop_hook_active", "notification_type")
_PROGRESS = re.compile(r'^[ \t]*\{[ \t]*"type"[ \t]*:[ \t]*"progress".*\}[ \t\r]*$', re.MULTILINE)


class Copilot(CommonDialect):
    name = "copilot"
    syntax = Syntax(
        name,
        {"command": "command", "prompt": "instruction", "http": "http"},
        {**_CAMEL, **_PASCAL},
        command_keys=("bash", "linux", "command", "exec"),
        timeout_keys=("timeoutSec", "timeout"),
    )
    sequential = True
    timeout = 30.0

    def read(self, document: object, file: Path) -> HookFile:
        found = super().read(document, file)
        hooks = (
            replace(hook, args=hook.args or ()) if hook.fields.get("exec") == hook.command else hook
            for hook in found.hooks
        )
        return replace(found, hooks=tuple(hooks))

    def check(self, hook: Hook) -> None:
        declared_variables(hook, {})
        if hook.kind == "instruction" and hook.event != "SessionStart":
            raise InputError("Copilot takes a prompt hook only on sessionStart.", "Move it there.")

    def matches(self, hook: Hook, event: Event, project: str) -> bool:
        if hook.kind == "instruction":
            return event.name == "SessionStart" and event.payload["source"] == "startup"
        if hook.matcher is None or hook.matcher == "*" or event.type.match_field not in _MATCHED_FIELDS:
            return True
        names = [subject(event) or ""]
        if event.type.match_field == "tool_name":
            names = [self.tool(event), *(() if hook.native_event in _CAMEL else names)]
        return matching.search(hook.matcher, names, whole=True)

    def paths(self, places: Places) -> dict[str, str]:
        return plugin_paths(places, "COPILOT_") | ({"PLUGIN_ROOT": places.plugin} if places.plugin else {})

    def variables(self, hook: Hook, event: Event, places: Places, paths: Mapping[str, str]) -> dict[str, str]:
        return {**paths, **declared_variables(hook, paths)}

    def shell(self, hook: Hook, command: str) -> tuple[str, ...]:
        return "bash", "-c", command

    def directory(self, hook: Hook, places: Places) -> str:
        folder = fill(str(hook.fields.get("cwd", ".")).replace("\0", ""), self.paths(places))
        return posixpath.normpath(posixpath.join(places.project, folder))

    def payload(self, hook: Hook, event: Event, places: Places) -> dict[str, Any]:
        camel = hook.native_event in _CAMEL
        payload = translation.from_claude(self.name, event.payload) if camel else dict(event.payload)
        if "tool_response" in payload:
            result = {
                "result_type": "success",
                "text_result_for_llm": translation.response_text(payload["tool_response"]),
            }
            payload["tool_result"] = _camel_case(result) if camel else result
        if "agent_type" in payload:
            payload["agent_name"] = payload["agent_type"]
        if event.name == "StopFailure":
            payload["error"] = {
                "name": payload["error"],
                "message": payload.get("error_details", payload["error"]),
            }
        if not camel:
            return payload | {"hook_event_name": hook.native_event, "timestamp": timestamp()}
        if "tool_input" in payload and event.name != "PermissionRequest":
            payload["tool_args"] = translation.json_text(payload.pop("tool_input"))
        payload.pop("tool_response", None)
        del payload["hook_event_name"]
        return _camel_case(payload) | {"timestamp": int(time.time() * 1000)}

    def interpret(self, hook: Hook, event: Event, result: Exit) -> Reply:
        output = read_output(_PROGRESS.sub("", result.stdout) if result.code in (0, 2) else "")
        reply = read_reply(output, lambda fields: self._apply(fields, hook, event))
        if result.code == 2 and event.name in ("PreToolUse", "PermissionRequest"):
            reply.error = None
            decide(reply, "block", result.stderr.strip())
        elif result.code == 2 and event.name == "PostToolUseFailure":
            reply.instructions += filter(None, [output.text or result.stderr.strip()])
        elif result.code:
            return self.failure(hook, event, exit_error(result), timed_out=False)
        return self.settle(hook, event, reply)

    def failure(self, hook: Hook, event: Event, cause: str, *, timed_out: bool) -> Reply:
        denies = event.name == "PreToolUse" and not timed_out
        return Reply("block", cause, error=cause) if denies else Reply(error=cause)

    def _apply(self, fields: Fields, hook: Hook, event: Event) -> None:
        reply, answers = fields.reply, CLAUDE_ANSWERS[event.name]
        if hook.native_event == "userPromptSubmitted":
            return
        apply_reply(fields, event.name, answers, hook.native_event)
        if answers.context or event.name == "Notification":
            reply.instructions += fields.text("additionalContext")
        if event.name == "PermissionRequest" and "behavior" in fields.left:
            apply_permission_request(fields)
        elif event.name == "PreToolUse":
            decide(reply, fields.verdict("permissionDecision"), fields.take("permissionDecisionReason", str))
            reply.updated_input = (
                self.claude_input(event, fields.take("modifiedArgs", dict)) or reply.updated_input
            )
        elif event.name == "PostToolUse" and "modifiedResult" in fields.left:
            modified = fields.inner("modifiedResult")
            modified.take("resultType", str)
            reply.updated_output = modified.take("textResultForLlm", str)


def _camel_case(members: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key if key in _NEVER_CAMEL else re.sub(r"_(\w)", lambda found: found[1].upper(), key): value
        for key, value in members.items()
    }
