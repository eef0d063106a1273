"""Cursor: `.cursor/hooks.json`, whose narrower events each serve some tools of one of Claude's."""

from collections.abc import Mapping
from typing import Any

from sandboxer.dialects import matching, translation
from sandboxer.dialects.common import CommonDialect, as_variable, plugin_paths
from sandboxer.dialects.output import Fields, decide, exit_error, read_output, read_reply
from sandboxer.dialects.patches import edits
from sandboxer.dialects.replies import CLAUDE_ANSWERS, apply_reply
from sandboxer.dialects.syntax import Syntax, switch
from sandboxer.dialects.translation import json_text, response_text
from sandboxer.events import Event
from sandboxer.hooks import Exit, Hook, Places, Reply

_SHELL_EVENTS = ("beforeShellExecution", "afterShellExecution")
_MCP_EVENTS = ("beforeMCPExecution", "afterMCPExecution")
_ONLY_FOR = {
    **dict.fromkeys(_SHELL_EVENTS, ("Bash",)),
    "beforeReadFile": ("Read",),
    "afterFileEdit": translation.EDITORS,
}
_GATES = ("PreToolUse", "UserPromptSubmit", "SubagentStart")
_STOPS = ("Stop", "SubagentStop")


class Cursor(CommonDialect):
    name = "cursor"
    syntax = Syntax(name, {"command": "command", "prompt": "prompt"}, translation.EVENTS[name])
    timeout = 60.0
    no_transcript = None

    def matches(self, hook: Hook, event: Event, project: str) -> bool:
        if event.type.match_field == "tool_name":
            tool = event.payload["tool_name"]
            if tool not in _ONLY_FOR.get(hook.native_event, (tool,)):
                return False
            if hook.native_event in _MCP_EVENTS and not tool.startswith("mcp__"):
                return False
            is_shell = hook.native_event in _SHELL_EVENTS
            tested = str(event.payload["tool_input"].get("command", "")) if is_shell else self.tool(event)
        elif event.type.match_field == "agent_type":
            tested = event.payload["agent_type"]
        else:
            return True
        return hook.matcher is None or hook.matcher == "*" or matching.search(hook.matcher, [tested])

    def paths(self, places: Places) -> dict[str, str]:
        project = dict.fromkeys(("CURSOR_PROJECT_DIR", "CLAUDE_PROJECT_DIR"), places.project)
        return project | plugin_paths(places, "CURSOR_")

    def variables(self, hook: Hook, event: Event, places: Places, paths: Mapping[str, str]) -> dict[str, str]:
        transcript = event.payload["transcript_path"]
        return {**paths, **({"CURSOR_TRANSCRIPT_PATH": as_variable(transcript)} if transcript else {})}

    def directory(self, hook: Hook, places: Places) -> str:
        if (
            places.plugin is None
            and hook.file.parent.name == ".cursor"
            and hook.command.startswith("./hooks/")
        ):
            folder = hook.file.parent  # The user's own hooks name their scripts from here.
            return places.project if str(folder.parent) == places.project else str(folder)
        # A plugin's command that does not say where its script is names it from the plugin's folder.
        return places.plugin if places.plugin and "PLUGIN_ROOT" not in hook.command else places.project

    def payload(self, hook: Hook, event: Event, places: Places) -> dict[str, Any]:
        payload = {
            "generation_id": "",
            "model": "",
            "user_email": None,
            **super().payload(hook, event, places),
        }
        payload |= {"session_id": event.session_id, "workspace_roots": [places.project]}
        payload["transcript_path"] = payload["transcript_path"] or None
        if event.type.match_field == "tool_name":
            return payload | _tool_fields(hook.native_event, event.payload)
        if event.name in _STOPS:
            return {"status": "completed", "loop_count": int(payload["stop_hook_active"])} | payload
        if event.name == "PostSend":
            return {"text": payload.get("last_assistant_message", "")} | payload
        return {"attachments": []} | payload if event.name == "UserPromptSubmit" else payload

    def interpret(self, hook: Hook, event: Event, result: Exit) -> Reply:
        if result.code not in (0, 2):
            return self.settle(hook, event, Reply(error=exit_error(result)))
        output = read_output(result.stdout)
        reply = read_reply(output, lambda fields: self._apply(fields, hook, event))
        if result.code == 2 and (event.name in _GATES or CLAUDE_ANSWERS[event.name].blocks):
            reply.error = None
            decide(reply, "block", result.stderr.strip())
        elif result.code == 2:
            reply.error = exit_error(result)
        elif output.text and reply.decision == "proceed" and self.fails_closed(hook, event, timed_out=False):
            reply.error = "Malformed output: it is not a JSON object."
        return self.settle(hook, event, reply)

    def _apply(self, fields: Fields, hook: Hook, event: Event) -> None:
        reply = fields.reply
        reply.messages += fields.text("user_message") or fields.text("userMessage")
        for_agent = fields.text("agent_message") or fields.text("agentMessage")
        reason = next(iter(for_agent or reply.messages), None)
        if event.name in _GATES:
            # Guards say "allow" and "continue" for "no objection", which must not approve a call.
            decide(reply, "block" if fields.take("continue", bool) is False else "proceed", reason)
            verdict = fields.verdict("permission")
            decide(reply, "proceed" if verdict == "allow" else verdict, reason)
        if event.name in _STOPS and (followup := fields.text("followup_message")):
            decide(reply, "block", followup[0])
        reply.instructions += fields.text("additional_context") + (
            for_agent if reply.decision == "proceed" else []
        )
        apply_reply(fields, event.name, CLAUDE_ANSWERS[event.name], hook.native_event)
        if hook.native_event == "preToolUse":
            reply.updated_input = self.claude_input(
                event, fields.take("updated_input", dict) or reply.updated_input
            )
        elif hook.native_event == "postToolUse" and "updated_mcp_tool_output" in fields.left:
            reply.updated_output = fields.take("updated_mcp_tool_output", object)

    def fails_closed(self, hook: Hook, event: Event, *, timed_out: bool) -> bool:
        return event.name in _GATES and bool(switch(hook.fields.get("failClosed")))


def _tool_fields(native_event: str, payload: Mapping[str, Any]) -> dict[str, Any]:
    arguments, response = payload["tool_input"], payload.get("tool_response")
    if native_event in _SHELL_EVENTS:
        output = {} if response is None else {"output": response_text(response)}
        return {"command": arguments.get("command", ""), **output}
    if native_event in _MCP_EVENTS:
        result = {} if response is None else {"result_json": json_text(response)}
        name = translation.split_mcp(payload["tool_name"])[1]
        return {"tool_name": name, "tool_input": json_text(arguments), **result}
    if native_event == "beforeReadFile":
        # Reading the file for the hook would show it what its sandbox hides.
        return {"file_path": arguments.get("file_path", ""), "content": "", "attachments": []}
    if native_event == "afterFileEdit":
        return {"file_path": arguments.get("file_path", ""), "edits": edits(arguments)}
    return {} if response is None else {"tool_output": json_text(response)}
