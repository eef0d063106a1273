"""Builders that the dialects' tests share."""

import json
from pathlib import Path

from sandboxer.dialects import DIALECTS
from sandboxer.events import make_event
from sandboxer.hooks import Exit, Places

PLACES = Places(project="/app", cwd="/app/src", data="/data", plugin="/plugin")
BASH = {"tool_name": "Bash", "tool_input": {"command": "git push -f"}}
EDIT = {"tool_name": "Edit", "tool_input": {"file_path": "/app/a.py", "old_string": "x", "new_string": "y"}}


def read(document, dialect="claude"):
    return DIALECTS[dialect].read(document, Path("hooks.json"))


def hook(dialect, event, **fields):
    (found,) = read({"hooks": {event: [{"command": "check", **fields}]}}, dialect).hooks
    return found


def event_for(declared, payload=None, **options):
    return make_event(declared.event, payload, cwd="/app", **options)


def matches(declared, payload=None, **options):
    return DIALECTS[declared.dialect].matches(declared, event_for(declared, payload, **options), "/app")


def invocation(declared, payload=None, places=PLACES, **options):
    return DIALECTS[declared.dialect].invocation(declared, event_for(declared, payload, **options), places)


def stdin(declared, payload=None, **options):
    return json.loads(invocation(declared, payload, **options).stdin)


def reply(declared, stdout="", code=0, stderr="", payload=None, env_file="", **options):
    result = Exit(code, stdout if isinstance(stdout, str) else json.dumps(stdout), stderr, env_file)
    return DIALECTS[declared.dialect].interpret(declared, event_for(declared, payload, **options), result)


def failure(declared, timed_out):
    return DIALECTS[declared.dialect].failure(declared, event_for(declared), "It broke.", timed_out=timed_out)


def specific(**fields):
    return {"hookSpecificOutput": fields}
