"""`sandboxer connect` and `disconnect`."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from sandboxer.agents import adoption, moving, survey, wiring
from sandboxer.agents.answering import View
from sandboxer.agents.moving import HostFile
from sandboxer.agents.native import NativePlugin, native_plugins
from sandboxer.agents.needs import never_fired
from sandboxer.agents.profiles import AGENTS, CLAUDE, find_agent
from sandboxer.agents.record import Connection, Needs, Record, TakenPlugin
from sandboxer.agents.stripping import with_front_matter_commands
from sandboxer.cli.terminal import ProjectOption, Terminal, YesOption, current
from sandboxer.dispatch import Call
from sandboxer.documents import read_text
from sandboxer.editing import JsonEditor, edit_json
from sandboxer.errors import InputError, SandboxerError
from sandboxer.folders import remove_tree
from sandboxer.hooks import Hook
from sandboxer.outcome import Notice
from sandboxer.plugins.installer import Installer
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.text import one_line

AgentArgument = Annotated[str, typer.Argument(metavar="AGENT", help="claude, codex or gemini.")]

app = typer.Typer()


def sources_for(terminal: Terminal, connection: Connection, project: Path | None) -> list[Source]:
    """The hooks that sandboxer runs when this agent calls."""
    call = Call(project, terminal.settings, skip_native=True)
    return View.of(connection, project, terminal.service.catalog(call, connection.agent.name)).sources


@app.command()
def connect(
    agent: AgentArgument,
    take_over: Annotated[
        bool,
        typer.Option("--take-over", help="Also sandbox the hooks and plugins that the agent runs itself."),
    ] = False,
    project: ProjectOption = None,
    yes: YesOption = False,
) -> None:
    """Have an agent hand its events to sandboxer, in all projects. It can be repeated.

    The agent's own hooks stay on the host unless they are taken over, to which --yes alone never agrees.
    """
    terminal, root = current(), current().project(project)
    connection = Connection(find_agent(agent), terminal.settings)
    _confirm_wiring(terminal, connection, root, yes=yes)
    # Once it is wired, an agent whose hooks can't run is blocked. A server has just been asked for its own.
    if not terminal.remote:
        backend = terminal.dispatcher.services.backend(terminal.settings)
        backend.check()
        backend.prepare(terminal.settings.image, terminal.progress)
    files, plugins = _choose(terminal, connection, root, wanted=take_over, yes=yes)
    with connection.locked():
        record = connection.load() or Record()
        # The events come first, so that no hook is moved to where nothing calls it.
        coming = [Source(PROJECT if file.project else USER, tuple(file.movable)) for file in files]
        coming += [Source(plugin.name, tuple(survey.commands_of(plugin))) for plugin in plugins]
        grown = _wire(terminal, connection, record, root, coming)
        adoption.renew_copies(connection, record)
        for plugin in plugins:
            _adopt(terminal, connection, record, plugin)
        for file in files:
            moving.take_over(connection, record, file)
            terminal.say(f"Moved the hooks of {file.path} to {moving.target_of(connection, file)}.")
        grown += _wire(terminal, connection, record, root, [])
    terminal.say(f"{connection.agent.title} is connected.")
    if connection.agent.reloading and (grown or files or plugins):
        terminal.say(connection.agent.reloading)
    elif plugins:
        terminal.say(f"Restart {connection.agent.title}, so that it loads the copies of its plugins.")
    for notice in (
        *never_fired(connection.agent, sources_for(terminal, connection, root)),
        *survey.faults(connection, root),
        *survey.on_host(connection, root),
    ):
        terminal.notice(notice)


def _needs(
    terminal: Terminal, connection: Connection, record: Record, root: Path | None, coming: list[Source]
) -> Needs:
    return wiring.planned_needs(connection, record, root, [*sources_for(terminal, connection, root), *coming])


def _confirm_wiring(terminal: Terminal, connection: Connection, root: Path | None, *, yes: bool) -> None:
    path, needs = connection.file, _needs(terminal, connection, connection.load() or Record(), root, [])
    before = read_text(path) if path.exists() else ""
    editor = JsonEditor(before, str(path))
    wiring.rewire(editor, connection.agent, wiring.launcher(terminal.settings), needs)
    if editor.text == before:
        terminal.say(f"{path} is up to date.")
        return
    # No diff of the text: a line that only gains a comma may hold a secret.
    old, new = (wiring.described(it) for it in (JsonEditor(before, str(path)).data, editor.data))
    lines = [*(f"- {it}" for it in old if it not in new), *(f"+ {it}" for it in new if it not in old)]
    terminal.say("\n".join([f"sandboxer's entries in {path}:", *lines]))
    if not terminal.confirm(f"Make this change to {path}?", yes=yes):
        raise InputError("Nothing was changed.")


def _wire(
    terminal: Terminal, connection: Connection, record: Record, root: Path | None, coming: list[Source]
) -> list[str]:
    needs = _needs(terminal, connection, record, root, coming)
    record.launcher = wiring.launcher(terminal.settings)
    with edit_json(connection.file) as editor:
        record.made_file |= not connection.file.exists()
        record.made_section |= isinstance(editor.data, dict) and "hooks" not in editor.data
        connection.save(record)
        return wiring.rewire(editor, connection.agent, record.launcher, needs)


def _choose(
    terminal: Terminal, connection: Connection, root: Path | None, *, wanted: bool, yes: bool
) -> tuple[list[HostFile], list[NativePlugin]]:
    """What to take over. Each file and each plugin is a question of its own."""
    if not wanted and (yes or not terminal.interactive):
        return [], []

    def agreed(heading: str, hooks: list[Hook], question: str) -> bool:
        lines = (f"  {hook.native_event}: {one_line(hook.label, 100)}" for hook in hooks)
        terminal.say("\n".join(["", heading, *lines]))
        return terminal.confirm(question, yes=yes)

    terms = "They would have no network and no right to write until you allow it."
    files = [
        file
        for file in moving.host_files(connection, root)
        if file.movable
        and (file.project or not terminal.remote)  # A team server runs none of the user's own.
        and agreed(
            f"These hooks of {file.path} run on the host:",
            file.movable,
            f"{terms} Move them to {moving.target_of(connection, file)}?",
        )
    ]
    plugins = [
        plugin
        for plugin in native_plugins(connection, root)
        if not terminal.remote
        and _has_commands(connection, plugin)
        and not adoption.why_not(connection, plugin)
        and agreed(
            f"The hooks of the plugin {plugin.id} run on the host:",
            [*survey.commands_of(plugin), *survey.skill_commands_of(connection, plugin)],
            f"{terms} Install it in sandboxer, and give {connection.agent.title} a copy without them?",
        )
    ]
    return files, plugins


def _has_commands(connection: Connection, plugin: NativePlugin) -> bool:
    return bool(survey.commands_of(plugin)) or (
        connection.agent is CLAUDE
        and not plugin.is_copy(connection)
        and any(with_front_matter_commands(plugin.root))
    )


def _adopt(terminal: Terminal, connection: Connection, record: Record, plugin: NativePlugin) -> None:
    try:
        taken = adoption.take_over(connection, record, Installer(terminal.store, terminal.settings), plugin)
    except InputError as error:
        text = f"It was not taken over. {error.message}"
        terminal.notice(Notice(source=plugin.id, text=text, fix=error.fix))
    else:
        terminal.say(
            f"Took over {plugin.id}. To see which grants it needs: sandboxer plugin test {taken.name}"
        )


@app.command()
def disconnect(
    agent: AgentArgument, yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False
) -> None:
    """Undo `connect`. Hooks and plugins that were taken over go back to the agent, and so to the host."""
    terminal = current()
    connection = Connection(find_agent(agent), terminal.settings)
    if not connection.load() and not wiring.is_wired(connection):
        terminal.say(f"{connection.agent.title} is not connected.")
        return
    with connection.locked():
        record = connection.load() or Record(made_section=True)
        # The wiring goes last, so that an interruption leaves every hook running.
        while record.moves:
            move = record.moves[-1]
            stayed = moving.give_back(move)
            if move.source.exists():
                terminal.say(f"Gave back the hooks of {move.source}.")
            else:
                fix = "If the project has moved, put the hooks in its .sandboxer/hooks back by hand."
                terminal.notice(Notice(source=agent, text=f"{move.source} is no longer there.", fix=fix))
            record.moves.pop()
            connection.save(record)
            if stayed and all(other.target != move.target for other in record.moves):
                text = f"{move.target} has hooks that were added or edited since, which now don't run."
                terminal.notice(Notice(source=agent, text=text, fix=f"Move them to {move.source}."))
        while record.plugins:
            _give_back(terminal, connection, record.plugins[-1])
            record.plugins.pop()
            connection.save(record)
        adoption.forget_marketplace(connection)
        wiring.unwire(connection, record)
        remove_tree(connection.folder)
    terminal.say(f"{connection.agent.title} is disconnected.")


def _give_back(terminal: Terminal, connection: Connection, taken: TakenPlugin) -> None:
    installer = Installer(terminal.store, terminal.settings)
    adoption.give_back(connection, installer, taken)
    terminal.say(f"Gave back the plugin {taken.id}.")
    for folder in adoption.kept_folders(connection, taken):
        terminal.notice(Notice(source=taken.name, text=f"Another version of it was kept in {folder}."))
    row = installer.plugins.table.find(taken.name)
    if not taken.installed or not row or row.system:
        return
    for other in _connections(terminal):
        record = other.load() if other.agent is not connection.agent else None
        for shared in (it for it in (record.plugins if record else ()) if it.name == taken.name):
            assert record
            shared.installed = True  # It goes when that agent is disconnected too.
            other.save(record)
            return
    installer.remove(taken.name)


def _connections(terminal: Terminal) -> list[Connection]:
    connections = (Connection(agent, terminal.settings) for agent in AGENTS.values())
    return [connection for connection in connections if connection.record_file.exists()]


def refresh(terminal: Terminal, arguments: Sequence[str]) -> None:
    """Bring each connected agent's events up to date, after a command that may have changed hooks."""
    words = [part for word in arguments for part in word.split("=", 1)]
    named = next((value for option, value in pairwise(words) if option == "--project"), None)
    for connection in _connections(terminal):
        agent = connection.agent
        try:
            root = terminal.project(named)
            grown = wiring.keep_current(connection, root, sources_for(terminal, connection, root))
        except SandboxerError as error:
            text = f"The events that {agent.title} hands over can't be kept current: {error.message}"
            terminal.notice(Notice(source=agent.name, text=text, fix=error.fix))
            continue
        if grown and agent.reloading:
            text = f"{agent.title} must now hand over {', '.join(grown)} too."
            terminal.notice(Notice(source=agent.name, text=text, fix=agent.reloading))
