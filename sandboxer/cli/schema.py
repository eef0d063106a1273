"""`sandboxer schema`: JSON Schemas for editors. They describe the tidy form; the readers accept more."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from sandboxer.cli.terminal import current
from sandboxer.dialects.claude import Claude
from sandboxer.dialects.lyna import Lyna
from sandboxer.dialects.matching import MAX_PATTERN_SIZE
from sandboxer.dialects.reading import MAX_COMMAND_BYTES, MAX_ENTRIES
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES
from sandboxer.policy.model import Layer

Schema = dict[str, Any]

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_TEXT = {"type": "string", "minLength": 1}
_SWITCH = {"type": "boolean"}
_MATCHER = {
    "type": "string",
    "maxLength": MAX_PATTERN_SIZE,
    "description": "Names such as Edit|Write, or a regular expression.",
}
_HANDLER = {
    "command": _TEXT | {"maxLength": MAX_COMMAND_BYTES},
    "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "In seconds. Policy caps it."},
    "enabled": _SWITCH | {"description": "false keeps the entry and skips it."},
    "async": _SWITCH | {"description": "The event does not wait for the hook."},
    "if": _TEXT | {"description": "One permission rule, such as Bash(git push *)."},
    "description": {"type": "string"},
}
_CLAUDE_HANDLER = {
    "args": {"type": "array", "items": {"type": "string"}, "description": "Runs `command` with no shell."},
    "shell": {"enum": ["bash", "powershell"]},
    "asyncRewake": _SWITCH,
    "prompt": _TEXT,
    "url": _TEXT,
    "tool": _TEXT,
}
_NEEDED = {"command": "command", "prompt": "prompt", "agent": "prompt", "http": "url", "mcp_tool": "tool"}

app = typer.Typer()


def _object(properties: Schema, required: Iterable[str] = ()) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list_of(definition: str) -> Schema:
    return {"type": "array", "maxItems": MAX_ENTRIES, "items": {"$ref": f"#/$defs/{definition}"}}


def hooks_schema() -> Schema:
    lyna_types, claude_types = list(Lyna.syntax.kinds), list(Claude.syntax.kinds)
    lyna = {"event": {"enum": list(EVENT_TYPES)}, "type": {"enum": lyna_types}, "matcher": _MATCHER}
    needs = [
        {"if": _object({"type": {"const": kind}}, ["type"]), "then": {"required": [_NEEDED[kind]]}}
        for kind in claude_types
    ]
    handler = _object({"type": {"enum": claude_types}} | _HANDLER | _CLAUDE_HANDLER, ["type"])
    events = {name: {"$ref": "#/$defs/groups"} for name in EVENT_TYPES}
    hooks = {
        "description": "A list of Lyna hooks, or Claude Code's hooks by event.",
        "if": {"type": "array"},
        "then": _list_of("lynaHook"),
        "else": _object(events) | {"additionalProperties": False},
    }
    return {
        "title": "A hook file, in Lyna's or Claude Code's format",
        **_object({"$schema": {"type": "string"}, "disableAllHooks": _SWITCH, "hooks": hooks}),
        "$defs": {
            "lynaHook": _object(lyna | _HANDLER, ["event", "command"]),
            "groups": _list_of("group"),
            "group": _object({"matcher": _MATCHER, "hooks": _list_of("handler")}, ["hooks"]),
            "handler": handler | {"allOf": needs},
        },
    }


def policy_schema() -> Schema:
    schema = Layer.model_json_schema()
    # The model's validators take these shorter forms, which its own schema doesn't show.
    schema["properties"]["setup"]["anyOf"].insert(0, _TEXT)
    for size in ("memory", "temp", "output"):
        limit = schema["$defs"]["LimitChanges"]["properties"][size]
        limit["anyOf"] = [
            {"type": "integer", "minimum": 1},
            {"type": "string", "pattern": r"^\s*[\d.]+\s*\w*$"},
        ]
    return schema | {"title": "A sandboxer policy file"}


SCHEMAS = {"hooks": hooks_schema, "policy": policy_schema}


@app.command()
def schema(kind: Annotated[str, typer.Argument(metavar="KIND", help="hooks or policy.")]) -> None:
    """Print the JSON Schema of hook files or of policy files."""
    if kind.lower() not in SCHEMAS:
        raise InputError(f"There is no schema named {kind!r}.", f"Use {' or '.join(SCHEMAS)}.")
    current().say(json.dumps({"$schema": _DRAFT, **SCHEMAS[kind.lower()]()}, indent=2))
