"""Building small conversations, and reading what was added to them."""

import json
import re

from tests.plugins import building


def say(event, text):
    return {"event": event, "type": "prompt", "command": text}


def run(event, command, **fields):
    return {"event": event, "command": command, **fields}


def context(text):
    """A command that gives this text to the model on any event."""
    return f"""printf '{{"hookSpecificOutput": {{"additionalContext": "%s"}}}}' "{text}" """


def counting(name):
    """A command that says how often it has run."""
    return f"echo >> ~/{name}; " + context(f"{name} $(wc -l < ~/{name})")


def user(text):
    return {"role": "user", "content": text}


def tool_round(number):
    call = {"type": "tool_use", "id": f"t{number}", "name": "Edit", "input": {}}
    result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "done"}
    return [{"role": "assistant", "content": [call]}, user([result])]


def added(value):
    """The instructions anywhere in a request or a part of one."""
    return re.findall(r'seal=\\"\w+\\">\\n(.*?)\\n</hook-instruction>', json.dumps(value, default=repr))


def prepare(session, *messages, **options):
    return session.prepare({"model": "m", "messages": list(messages or [user("Hi")])}, "anthropic", **options)


def install(project, name, hooks):
    """`hooks` has a command for each event."""
    groups = {event: [{"hooks": [{"type": "command", "command": it}]}] for event, it in hooks.items()}
    files = {building.MANIFEST: {"name": name}, building.HOOKS: {"hooks": groups}}
    done = project.command("plugin", "install", building.write(project.root.parent / name, files), "--yes")
    assert done.returncode == 0, done.stderr


def stored(project):
    return project.box._dispatcher.store.database.direct("SELECT session_id, state FROM conversations")
