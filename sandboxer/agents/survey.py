"""What a user should know about an agent: whether its wiring works, and what still runs on the host."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from sandboxer.agents.adoption import why_not
from sandboxer.agents.moving import host_files
from sandboxer.agents.native import (
    NativePlugin,
    codex_state,
    is_switched_off,
    native_files,
    native_plugins,
    table,
)
from sandboxer.agents.profiles import CLAUDE, CODEX
from sandboxer.agents.record import Connection
from sandboxer.agents.stripping import with_front_matter_commands
from sandboxer.agents.wiring import is_wired, wired
from sandboxer.hooks import Hook
from sandboxer.outcome import Notice
from sandboxer.plugins.front_matter import front_matter_hooks
from sandboxer.plugins.manifests import DEFAULT_HOOKS
from sandboxer.sources.files import HookPath, is_wiring, read_own_file
from sandboxer.text import one_line

_MANAGED = {
    "claude": (
        "/etc/claude-code/managed-settings.json",
        "/Library/Application Support/ClaudeCode/managed-settings.json",
    ),
    "codex": ("/etc/codex/requirements.toml",),
    "gemini": ("/etc/gemini-cli/settings.json", "/Library/Application Support/GeminiCli/settings.json"),
}


def commands_of(plugin: NativePlugin) -> list[Hook]:
    return [hook for hook in plugin.hooks if hook.kind == "command"]


def skill_commands_of(connection: Connection, plugin: NativePlugin) -> list[Hook]:
    if connection.agent is not CLAUDE or plugin.is_copy(connection):
        return []
    names = (str(path.relative_to(plugin.root)) for path in with_front_matter_commands(plugin.root))
    return front_matter_hooks(plugin.root, names)


def _summary(hooks: list[Hook]) -> str:
    listed = ", ".join(f"{hook.native_event} `{one_line(hook.label, 50)}`" for hook in hooks[:5])
    return listed + (f" and {len(hooks) - 5} more" if len(hooks) > 5 else "")


def _managed_files(connection: Connection) -> list[Path]:
    return [Path(name) for name in _MANAGED[connection.agent.name] if os.path.exists(name)]


def on_host(connection: Connection, project: Path | None) -> Iterator[Notice]:
    agent = connection.agent
    take_over = f"sandboxer connect {agent.name} --take-over"

    def notice(place: object, what: str, fix: str | None) -> Notice:
        return Notice(
            source=agent.name, text=f"{place}: {agent.title} still runs on the host {what}.", fix=fix
        )

    for file in host_files(connection, project):
        yield notice(file.path, _summary(file.hooks), take_over if file.movable else None)
    for path in _managed_files(connection):
        if hooks := [it for it in read_own_file(HookPath(agent.name, path)).hooks if it.kind == "command"]:
            yield notice(path, _summary(hooks), None)
    plugins = native_plugins(connection, project)
    for plugin in plugins:
        if hooks := commands_of(plugin):
            why = why_not(connection, plugin)
            yield notice(
                f"plugin {plugin.id}",
                _summary(hooks) + (f"; {why}" if why else ""),
                None if why else take_over,
            )
        if agent is CLAUDE and table(plugin.root / DEFAULT_HOOKS).get("modules"):
            yield notice(f"plugin {plugin.id}", "its hooks module, which is no command", None)
    if agent is CLAUDE:
        tops = [connection.file.parent, *([project / ".claude"] if project else [])]
        folders = [top / name for top in tops for name in ("skills", "commands", "agents")]
        for folder in (*folders, *(it.root for it in plugins if not it.is_copy(connection))):
            for path in with_front_matter_commands(folder):
                yield notice(path, "the hooks in this front matter", None)


def faults(connection: Connection, project: Path | None) -> Iterator[Notice]:
    """Whatever keeps hooks from running exactly once."""
    agent, record = connection.agent, connection.load()
    again = f"sandboxer connect {agent.name}"

    def notice(text: str, fix: str | None) -> Notice:
        return Notice(source=agent.name, text=text, fix=fix)

    if not is_wired(connection):
        if record:
            yield notice(f"{connection.file} has lost sandboxer's entries, so its hooks don't run.", again)
        return
    if record and record.launcher and not os.access(program := shlex.split(record.launcher)[1], os.X_OK):
        yield notice(f"{agent.title} is wired to {program}, which is gone.", again)
    files = [*native_files(connection, project), *_managed_files(connection)]
    switches = [(path, read_own_file(HookPath(agent.name, path)).disables_all) for path in files]
    for path in [path for path, off in [it for it in switches if it[1] is not None][-1:] if off]:
        yield notice(f"{path} switches off all of {agent.title}'s hooks, and so sandboxer.", "Remove that.")
    for path in files:
        if table(path).get("allowManagedHooksOnly") is True and path in _managed_files(connection):
            yield notice(f"{path} allows only managed hooks, so sandboxer is never called.", None)
        if path != connection.file and any(wired(table(path))):
            yield notice(f"{path} calls sandboxer too, so hooks run twice.", "Delete those entries.")
    if off_events := _switched_off(connection, project):
        text = f"sandboxer's entries for {', '.join(off_events)} are switched off in {agent.title}."
        yield notice(text, "Enable them under /hooks.")
    if agent is CODEX and (waiting := _unapproved(connection)):
        yield notice(
            f"Codex has not been told to trust the entries for {', '.join(waiting)}.", agent.reloading
        )
    for taken in record.plugins if record else ():
        for name in taken.left_out:
            yield notice(f"Some hooks in the front matter of {taken.name}'s {name} run nowhere.", None)


def _unapproved(connection: Connection) -> list[str]:
    return [
        event
        for event, group, index, _ in wired(table(connection.file))
        if "trusted_hash" not in codex_state(connection, connection.file, event, group, index)
    ]


def _switched_off(connection: Connection, project: Path | None) -> list[str]:
    entries = filter(is_wiring, read_own_file(HookPath(connection.agent.name, connection.file)).hooks)
    return [hook.native_event for hook in entries if is_switched_off(connection, project, hook)]
