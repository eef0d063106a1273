"""Lifecycle events, under Claude Code's names and with its payload fields."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pydantic_core

from sandboxer.errors import InputError
from sandboxer.outcome import Scope

MAX_PAYLOAD_BYTES = 64 * 2**20
DEFAULT_SESSION = "default"
RELAY_FIELD = "front_matter_hook"
"""In the payload of an event that a skill's own handler passes on, for that one hook."""


@dataclass(frozen=True, slots=True)
class EventType:
    name: str
    match_field: str | None = None
    """The payload field that a matcher tests."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    gates: bool = False
    """Whether an action waits on the answer, so that a guard which could not run must not pass it."""
    scope: Scope = "turn"


_TOOL = {"tool_name": "", "tool_input": {}, "tool_use_id": ""}
_STOP = {"stop_hook_active": False}
_AGENT = {"agent_id": "", "agent_type": ""}
_TASK = {"task_id": "", "task_subject": ""}
_SWITCH = {"from_model": "", "to_model": ""}

EVENT_TYPES = {
    kind.name: kind
    for kind in (
        EventType("PreToolUse", "tool_name", _TOOL, gates=True),
        EventType("PostToolUse", "tool_name", {**_TOOL, "tool_response": {}}),
        EventType("PreSend", gates=True),
        EventType("PostSend"),
        EventType("SessionStart", "source", {"source": "startup"}, scope="session"),
        EventType("SessionEnd", "reason", {"reason": "other"}),
        EventType("TaskCreated", None, _TASK),
        EventType("TaskCompleted", None, _TASK),
        EventType("FileChanged", "file_path", {"file_path": "", "event": "change"}),
        EventType("UserPromptSubmit", None, {"prompt": ""}, gates=True),
        EventType("PreCompact", "trigger", {"trigger": "manual", "custom_instructions": None}),
        EventType("PostCompact", "trigger", {"trigger": "manual", "compact_summary": ""}),
        EventType("SubagentStart", "agent_type", _AGENT, scope="subagent"),
        EventType("SubagentStop", "agent_type", {**_AGENT, **_STOP, "agent_transcript_path": ""}),
        EventType("CwdChanged", None, {"old_cwd": "", "new_cwd": ""}),
        EventType("Stop", None, _STOP),
        EventType("PostToolUseFailure", "tool_name", {**_TOOL, "error": ""}),
        EventType("PermissionRequest", "tool_name", {"tool_name": "", "tool_input": {}}),
        EventType("PermissionDenied", "tool_name", {**_TOOL, "reason": ""}),
        EventType("PostToolBatch", None, {"tool_calls": []}),
        EventType(
            "UserPromptExpansion", "command_name", {"command_name": "", "command_args": "", "prompt": ""}
        ),
        EventType("Setup", "trigger", {"trigger": "init"}),
        EventType("StopFailure", "error", {"error": "unknown"}),
        EventType("Interrupt", None, {"source": "user", "reason": "stop"}),
        EventType("TeammateIdle", None, {"teammate_name": "", "team_name": ""}),
        EventType("Notification", "notification_type", {"message": "", "notification_type": ""}),
        EventType("DirectoryAdded", "source", {"directory": "", "source": "slash_command"}),
        EventType("ConfigChange", "source", {"source": "project_settings"}),
        EventType("InstructionsLoaded", "load_reason", {"file_path": "", "load_reason": "session_start"}),
        EventType("WorktreeCreate", None, {"name": ""}),
        EventType("WorktreeRemove", None, {"worktree_path": ""}),
        EventType("Elicitation", "mcp_server_name", {"mcp_server_name": "", "message": ""}),
        EventType("ElicitationResult", "mcp_server_name", {"mcp_server_name": "", "action": "accept"}),
        EventType("MessageDisplay", None, {"index": 0, "final": True, "delta": ""}),
        EventType("PreModelSwitch", "to_model", _SWITCH),
        EventType("PostModelSwitch", "to_model", _SWITCH),
        EventType("PreSkillShellCommand", None, {**_TOOL, "command_name": ""}),
    )
}


def fold(name: str) -> str:
    """The form in which names compare: no case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


_BY_FOLDED_NAME = {fold(name): kind for name, kind in EVENT_TYPES.items()}


def find_event_type(name: str) -> EventType | None:
    return EVENT_TYPES.get(name) or _BY_FOLDED_NAME.get(fold(name))


def nearest_event_name(name: str) -> str | None:
    close = difflib.get_close_matches(fold(name[:100]), _BY_FOLDED_NAME, n=1)
    return _BY_FOLDED_NAME[close[0]].name if close else None


def event_type(name: str) -> EventType:
    if kind := find_event_type(name):
        return kind
    nearest = nearest_event_name(name)
    fix = f"Did you mean {nearest}?" if nearest else f"Use one of {', '.join(EVENT_TYPES)}."
    raise InputError(f"There is no event named {name!r}.", fix)


@dataclass(frozen=True)
class Event:
    type: EventType
    payload: Mapping[str, Any]
    """Complete, and with Claude's field and tool names whichever agent fired it."""
    agent: str | None = None
    """The dialect of the agent that fired it, if one did."""
    native: Mapping[str, Any] | None = None
    """The payload as that agent sent it, for hooks in its own dialect."""
    home: str | None = None
    """The user's home folder, if they are on another machine; empty if they have not said."""

    @property
    def name(self) -> str:
        return self.type.name

    @property
    def session_id(self) -> str:
        return str(self.payload["session_id"])

    @cached_property
    def json(self) -> bytes:
        """The payload as a Claude hook reads it; encoded once for all of an event's hooks."""
        return encode_payload(self.payload)


def encode_payload(payload: Mapping[str, Any]) -> bytes:
    try:
        try:
            encoded = pydantic_core.to_json(payload, inf_nan_mode="null")
        except ValueError:
            encoded = pydantic_core.to_json(_well_formed(payload), inf_nan_mode="null")
    except (ValueError, RecursionError) as error:
        raise InputError(f"The payload can't be written as JSON: {error}") from error
    if len(encoded) > MAX_PAYLOAD_BYTES:
        raise InputError(f"The payload has {len(encoded):,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}.")
    return encoded + b"\n"


def _well_formed(value: Any) -> Any:
    """Half a surrogate pair, as in a text that was cut inside an emoji, has no UTF-8 form."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {_well_formed(key): _well_formed(member) for key, member in value.items()}
    return list(map(_well_formed, value)) if isinstance(value, list | tuple) else value


_JSON_TYPES = {str: "a string", dict: "an object", list: "an array", bool: "true or false", int: "a number"}
# Tools answer with any JSON value.
_ANY_TYPE = {"tool_response", "custom_instructions"}


def make_event(
    name: str,
    payload: Mapping[str, Any] | None,
    *,
    cwd: str,
    agent: str | None = None,
    native: Mapping[str, Any] | None = None,
) -> Event:
    """Check a caller's payload, and fill in the fields that it leaves out."""
    kind = event_type(name)
    if not isinstance(payload, Mapping | None):
        raise InputError(f"The payload must be a JSON object, not {type(payload).__name__}.")
    defaults = {"session_id": DEFAULT_SESSION, "transcript_path": "", "cwd": cwd, **kind.defaults}
    complete = {**defaults, **(payload or {}), "hook_event_name": kind.name}
    for key, default in defaults.items():
        if complete[key] is None:
            complete[key] = default
        elif key not in _ANY_TYPE and not isinstance(complete[key], type(default)):
            raise InputError(f"The payload's {key!r} must be {_JSON_TYPES[type(default)]}.")
    return Event(kind, complete, agent, native)
