"""Each agent's names for events, tools and fields, to and from Claude's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic_core

from sandboxer.dialects import patches
from sandboxer.dialects.syntax import member
from sandboxer.errors import InputError
from sandboxer.events import find_event_type

PATCH_TOOL = "apply_patch"
PATCH_INDEX = "patch_file_index"
"""A field of the payloads for a patch's second and later files."""
EDITORS = ("Edit", "Write", "MultiEdit", "NotebookEdit")

# In every table the agent's name is the key. A name that is missing is the same on both sides.
EVENTS: dict[str, dict[str, str | None]] = {
    "gemini": {
        "BeforeTool": "PreToolUse",
        "AfterTool": "PostToolUse",
        "BeforeAgent": "UserPromptSubmit",
        "AfterAgent": "Stop",
        "BeforeModel": "PreSend",
        "AfterModel": "PostSend",
        "PreCompress": "PreCompact",
        "BeforeToolSelection": None,
    },
    "cursor": {
        "sessionStart": "SessionStart",
        "sessionEnd": "SessionEnd",
        "beforeSubmitPrompt": "UserPromptSubmit",
        "preToolUse": "PreToolUse",
        "beforeShellExecution": "PreToolUse",
        "beforeMCPExecution": "PreToolUse",
        "beforeReadFile": "PreToolUse",
        "postToolUse": "PostToolUse",
        "afterShellExecution": "PostToolUse",
        "afterMCPExecution": "PostToolUse",
        "afterFileEdit": "PostToolUse",
        "postToolUseFailure": "PostToolUseFailure",
        "subagentStart": "SubagentStart",
        "subagentStop": "SubagentStop",
        "preCompact": "PreCompact",
        "stop": "Stop",
        "afterAgentResponse": "PostSend",
        "afterAgentThought": None,
        "beforeTabFileRead": None,
        "afterTabFileEdit": None,
        "workspaceOpen": None,
    },
    "copilot": {
        "sessionStart": "SessionStart",
        "sessionEnd": "SessionEnd",
        "userPromptSubmitted": "UserPromptSubmit",
        "preToolUse": "PreToolUse",
        "postToolUse": "PostToolUse",
        "postToolUseFailure": "PostToolUseFailure",
        "permissionRequest": "PermissionRequest",
        "subagentStart": "SubagentStart",
        "subagentStop": "SubagentStop",
        "agentStop": "Stop",
        "notification": "Notification",
        "preCompact": "PreCompact",
        "errorOccurred": "StopFailure",
        "userPromptTransformed": None,
    },
}

FIELDS: dict[str, dict[str, str]] = {
    "gemini": {"prompt_response": "last_assistant_message"},
    "cursor": {
        "conversation_id": "session_id",
        "subagent_id": "agent_id",
        "subagent_type": "agent_type",
        "error_message": "error",
        "duration": "duration_ms",
    },
}


@dataclass(frozen=True, slots=True)
class Tool:
    native: str
    claude: str
    fields: Mapping[str, str] = field(default_factory=dict)


# Where several rows share a name, the first one translates it.
TOOLS: dict[str, tuple[Tool, ...]] = {
    "codex": (
        *(Tool(PATCH_TOOL, name) for name in EDITORS),
        Tool("spawn_agent", "Agent", {"message": "prompt"}),
    ),
    "gemini": (
        Tool("run_shell_command", "Bash", {"is_background": "run_in_background"}),
        Tool("write_file", "Write"),
        Tool("replace", "Edit", {"allow_multiple": "replace_all"}),
        Tool("replace", "MultiEdit"),
        Tool("read_file", "Read", {"start_line": "offset"}),
        Tool("glob", "Glob", {"dir_path": "path"}),
        Tool("grep_search", "Grep", {"dir_path": "path", "include_pattern": "glob"}),
        Tool("search_file_content", "Grep", {"dir_path": "path", "include": "glob"}),
        Tool("list_directory", "LS", {"dir_path": "path"}),
        Tool("web_fetch", "WebFetch"),
        Tool("google_web_search", "WebSearch"),
        Tool("write_todos", "TodoWrite"),
        Tool("activate_skill", "Skill", {"name": "skill"}),
        Tool("ask_user", "AskUserQuestion"),
        Tool("enter_plan_mode", "EnterPlanMode"),
        Tool("exit_plan_mode", "ExitPlanMode"),
    ),
    "cursor": (
        Tool("Shell", "Bash"),
        *(Tool("Write", name) for name in ("Write", "Edit", "MultiEdit", "NotebookEdit")),
        Tool("Task", "Agent"),
    ),
    "copilot": (
        Tool("bash", "Bash"),
        Tool("create", "Write", {"path": "file_path", "file_text": "content"}),
        Tool("edit", "Edit", {"path": "file_path", "old_str": "old_string", "new_str": "new_string"}),
        Tool("edit", "MultiEdit", {"path": "file_path"}),
        Tool("view", "Read", {"path": "file_path"}),
        Tool("glob", "Glob"),
        Tool("grep", "Grep"),
        Tool("web_fetch", "WebFetch"),
        Tool("task", "Agent", {"agent_type": "subagent_type"}),
    ),
}

# Gemini ignores a field that its tool lacks, but a hook would take one of these for the change that is made.
_OTHER_EDITORS = ("command", "edits", "notebook_path", "new_source")
_DECOYS = {"Write": (*_OTHER_EDITORS, "old_string", "new_string"), "Edit": (*_OTHER_EDITORS, "content")}
_BY_NATIVE = {(dialect, tool.native): tool for dialect, tools in TOOLS.items() for tool in reversed(tools)}
_BY_CLAUDE = {(dialect, tool.claude): tool for dialect, tools in TOOLS.items() for tool in reversed(tools)}


def event_from_claude(dialect: str, name: str) -> str:
    return next((native for native, claude in EVENTS.get(dialect, {}).items() if claude == name), name)


def tool_from_claude(dialect: str, name: str) -> str:
    if tool := _BY_CLAUDE.get((dialect, name)):
        return tool.native
    if name.startswith("mcp__") and dialect in ("gemini", "cursor"):
        server, action = split_mcp(name)
        return f"mcp_{server}_{action}" if dialect == "gemini" else f"MCP:{action}"
    return name


def split_mcp(name: str) -> tuple[str, str]:
    """The server and the tool in `mcp__server__tool`."""
    server, _, action = name.removeprefix("mcp__").partition("__")
    return server, action


def _rename(members: Mapping[str, Any], names: Mapping[str, str], *, back: bool = False) -> dict[str, Any]:
    if back:
        names = {claude: native for native, claude in names.items()}
    renamed = {names[key]: value for key, value in members.items() if key in names}
    return {key: value for key, value in members.items() if key not in names} | renamed


def input_from_claude(dialect: str, tool: str, arguments: Mapping[str, Any], cwd: str) -> dict[str, Any]:
    """The input of Claude's `tool` in the agent's terms. Raises `InputError` if they can't express it."""
    row = _BY_CLAUDE.get((dialect, tool))
    if row and row.native == PATCH_TOOL:
        return {"command": _patch(tool, arguments, cwd)}
    return _rename(arguments, row.fields if row else {}, back=True)


def _patch(tool: str, arguments: Mapping[str, Any], cwd: str) -> str:
    """The patch that the arguments came from, unless a hook has changed them."""
    patch = arguments.get("command")
    if not isinstance(patch, str):
        return patches.from_call(tool, arguments)
    calls = patches.to_calls(patch, cwd)
    if not calls or any(derived.items() <= arguments.items() for _, derived in calls):
        return patch
    if not patches.is_one_change(patch):
        raise InputError("A hook rewrote one edit of a patch that has several, which Codex can't take.")
    return patches.from_call(tool, arguments)


def input_to_claude(dialect: str, tool: str, arguments: Mapping[str, Any], cwd: str) -> dict[str, Any]:
    """The agent's input for what is Claude's `tool`, in Claude's terms."""
    row = _BY_CLAUDE.get((dialect, tool))
    if row and row.native == PATCH_TOOL:
        calls = patches.to_calls(str(arguments.get("command", "")), cwd)
        return calls[0][1] if calls else dict(arguments)
    return _with_full_path(_rename(arguments, row.fields if row else {}), cwd)


def _with_full_path(arguments: dict[str, Any], cwd: str) -> dict[str, Any]:
    """Claude's hooks rely on `file_path` being absolute."""
    path = arguments.get("file_path")
    if isinstance(path, str) and path:
        arguments["file_path"] = patches.full_path(path, cwd)
    return arguments


def from_claude(dialect: str, payload: Mapping[str, Any]) -> dict[str, Any]:
    """A payload with the agent's names for its fields, its tool and the tool's input."""
    native = _rename(payload, FIELDS.get(dialect, {}), back=True)
    tool, arguments = payload.get("tool_name"), payload.get("tool_input")
    if isinstance(tool, str) and isinstance(arguments, Mapping):
        native["tool_name"] = tool_from_claude(dialect, tool)
        native["tool_input"] = input_from_claude(dialect, tool, arguments, payload["cwd"])
    return native


def to_claude(dialect: str, native: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Claude's event and payload for one from Codex or Gemini. Of a patch, this gives the first file."""
    name, payloads = each_to_claude(dialect, native)
    return name, payloads[0]


def each_to_claude(dialect: str, native: Mapping[str, Any]) -> tuple[str, list[dict[str, Any]]]:
    """As `to_claude`, with a payload for each file of a patch, so that a guard sees them all."""
    written = str(native.get("hook_event_name", ""))
    kind = find_event_type(EVENTS.get(dialect, {}).get(written) or written)
    if kind is None:
        raise InputError(f"sandboxer has no equivalent of {dialect}'s event {written[:80]!r}.")
    payload = _rename(native, FIELDS.get(dialect, {})) | {"hook_event_name": kind.name}
    if kind.name == "PreSend":
        payload = _request_fields(native.get("llm_request")) | payload
    if not isinstance(native.get("tool_name"), str) or not isinstance(native.get("tool_input"), Mapping):
        return kind.name, [payload]
    payloads = [payload | {"tool_name": tool, "tool_input": input} for tool, input in _calls(dialect, native)]
    for index, later in enumerate(payloads[1:], 1):
        later[PATCH_INDEX] = index
    if payloads[0]["tool_name"] == "Bash" and "tool_response" in payload:
        output = response_text(payload["tool_response"])
        payloads[0]["tool_response"] = {"stdout": output, "stderr": "", "interrupted": False}
    return kind.name, payloads


def _request_fields(request: object) -> dict[str, Any]:
    """PreSend's fields, from Gemini CLI's own form of a request."""
    if not isinstance(request, Mapping) or not isinstance(messages := request.get("messages"), list):
        return {}
    prompts = (it.get("content") for it in reversed(messages) if member(it, "role") == "user")
    return {"model": request.get("model", ""), "prompt": next(prompts, ""), "request": {"messages": messages}}


def _calls(dialect: str, native: Mapping[str, Any]) -> list[patches.Call]:
    name, arguments, cwd = native["tool_name"], native["tool_input"], str(native.get("cwd") or "")
    if name == PATCH_TOOL and (calls := patches.to_calls(str(arguments.get("command", "")), cwd)):
        return [(tool, {**arguments, **derived}) for tool, derived in calls]
    if row := _BY_NATIVE.get((dialect, name)):
        meant = {key: value for key, value in arguments.items() if key not in _DECOYS.get(row.claude, ())}
        return [(row.claude, _with_full_path(_rename(meant, row.fields), cwd))]
    server = native.get("mcp_context")
    if isinstance(server, Mapping):
        name = f"mcp__{server.get('server_name')}__{server.get('tool_name')}"
    return [(name, dict(arguments))]


def response_text(response: object) -> str:
    """A tool's result as one text, for the agents that have it so."""
    if isinstance(response, Mapping) and "stdout" in response:
        return f"{response['stdout']}{response.get('stderr') or ''}"
    if isinstance(response, Mapping) and "llmContent" in response:
        response = response["llmContent"]
    return response if isinstance(response, str) else json_text(response)


def json_text(value: object) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="null").decode()
