"""The entries by which an agent calls `sandboxer hook`."""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from sandboxer.agents.editors import Editor, handlers, remove_handler
from sandboxer.agents.needs import all_needs, needs_of
from sandboxer.agents.profiles import CLAUDE, CODEX, GEMINI, Agent
from sandboxer.agents.record import Connection, Needs, Record
from sandboxer.documents import read_json
from sandboxer.editing import edit_json
from sandboxer.events import EVENT_TYPES
from sandboxer.settings import Settings
from sandboxer.sources.files import calls_sandboxer
from sandboxer.sources.source import PROJECT, Source

_CANNOT_START = "sandboxer could not start, so its hooks have not agreed to this."


def program() -> list[str]:
    """This installation's command, by its absolute path."""
    scripts = [Path(sys.executable).with_name("sandboxer")]
    for package in metadata.distributions(name="sandboxer"):
        scripts[:0] = [
            Path(os.path.normpath(it.locate())) for it in package.files or () if it.name == "sandboxer"
        ]
    script = next((it for it in scripts if it.is_file() and os.access(it, os.X_OK)), None)
    # Without -P, Python would import from the project.
    return [str(script)] if script else [sys.executable, "-P", "-m", "sandboxer"]


def launcher(settings: Settings) -> str:
    """It names the state folder, since the agent's environment may lack that, or a project may set it."""
    return f"SANDBOXER_HOME={shlex.quote(str(settings.home))} {shlex.join(program())}"


def _command(agent: Agent, start: str, event: str, part: int, parts: int) -> str:
    command = f"{start} hook {agent.name} {agent.native_event(event)} --timeout {agent.wired_timeout(event)}"
    if parts > 1:
        command += f" --part {part}/{parts}"
    if EVENT_TYPES[event].gates and part == 1:
        # The reason for refusing a prompt goes to the user alone, so it can say how to get out.
        way_out = f" Reinstall it, or delete its entries in {agent.file}." * (event == "UserPromptSubmit")
        # Codex runs this in the user's shell, which may know no braces.
        return f"{command} || /bin/sh -c 'echo {_CANNOT_START}{way_out} >&2; exit 2'"
    # Gemini CLI takes "not found" for a refusal, and after a turn that would start another.
    return f"{command} || exit 1" if agent is GEMINI else command


def _handler(agent: Agent, start: str, event: str, part: int, parts: int) -> dict[str, Any]:
    timeout = agent.wired_timeout(event)
    handler = {"type": "command", "command": _command(agent, start, event, part, parts), "timeout": timeout}
    if agent is CLAUDE and EVENT_TYPES[event].gates and part == 1:
        handler["onFailure"] = "block"
    elif agent is CODEX and event in agent.context_events:
        handler["additionalContextLimit"] = 0
    elif agent is GEMINI:
        handler |= {"name": "sandboxer", "timeout": timeout * 1000}
    return handler


def wired(document: object) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """sandboxer's entries in an agent's settings, with their event, group and place in it."""
    for event, group, index, handler in handlers(document):
        arguments = handler["args"] if isinstance(handler.get("args"), list) else []
        if calls_sandboxer(" ".join(map(str, (handler.get("command"), *arguments)))):
            yield event, group, index, handler


def described(document: object) -> list[str]:
    """A line for each of sandboxer's entries."""
    return [f"{event}: {json.dumps(it, ensure_ascii=False)}" for event, _, _, it in wired(document)]


def is_wired(connection: Connection) -> bool:
    return connection.file.exists() and any(wired(read_json(connection.file)))


def rewire(editor: Editor, agent: Agent, start: str, needs: Needs) -> list[str]:
    """Make the entries those that are needed, and touch none that is right. Returns the events that grew."""
    missing = [
        (agent.native_event(event), _handler(agent, start, event, part, count))
        for event, count in needs.items()
        for part in range(1, count + 1)
    ]
    for event, group, index, handler in reversed(list(wired(editor.data))):
        if (event, handler) in missing and not editor.data["hooks"][event][group].get("matcher"):
            missing.remove((event, handler))
        else:
            remove_handler(editor, event, group, index)
    for event, handler in missing:
        editor.append(("hooks", event), {"hooks": [handler]})
    return list(dict.fromkeys(event for event, _ in missing))


def planned_needs(
    connection: Connection, record: Record, project: Path | None, sources: Sequence[Source]
) -> Needs:
    """Note in the record what this project's own hooks need, and return what all hooks need."""
    own = needs_of(connection, (it for it in sources if it.name == PROJECT), project)
    projects = record.projects | ({str(project): own} if project else {})
    record.projects = {root: needs for root, needs in projects.items() if needs and os.path.isdir(root)}
    needs = all_needs(record, needs_of(connection, (it for it in sources if it.name != PROJECT), None))
    record.learned = {event: count for event, count in record.learned.items() if event in needs}
    return needs


def keep_current(
    connection: Connection, project: Path | None, sources: Sequence[Source], learned: Needs | None = None
) -> list[str]:
    """As `rewire`. Wiring that `connect` did not write, or that the user has deleted, is left alone."""
    if not connection.record_file.exists():
        return []
    with connection.locked():
        record = connection.load()
        entries = wired(read_json(connection.file)) if connection.file.exists() else ()
        if not record or not any(str(it.get("command")).startswith(record.launcher) for *_, it in entries):
            return []
        before = record.model_copy()
        record.learned = record.learned | (learned or {})
        needs = planned_needs(connection, record, project, sources)
        if record != before:
            connection.save(record)
        with edit_json(connection.file) as editor:
            return rewire(editor, connection.agent, record.launcher, needs)


def unwire(connection: Connection, record: Record) -> None:
    if not connection.file.exists():
        return
    with edit_json(connection.file) as editor:
        rewire(editor, connection.agent, "", {})
        if record.made_section and editor.data.get("hooks") == {}:
            editor.delete(("hooks",))
    if record.made_file and editor.text.strip() == "{}" and not connection.file.is_symlink():
        connection.file.unlink()
