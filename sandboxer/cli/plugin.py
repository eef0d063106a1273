"""`sandboxer plugin`: reviewing, installing and managing plugins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

import typer

from sandboxer.cli.plugin_install import Dialogue, grants_held
from sandboxer.cli.plugin_text import review_text, section
from sandboxer.cli.terminal import JsonOption, ProjectOption, Terminal, YesOption, current
from sandboxer.dispatch import Call
from sandboxer.errors import InputError
from sandboxer.events import event_type
from sandboxer.plugins.fetch.locations import describe, parse_origin
from sandboxer.plugins.installer import Installer
from sandboxer.plugins.record import Origin, Record
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.review import review_of

app = typer.Typer(no_args_is_help=True, help="Review, install and rehearse plugins.")

_SOURCES = "A folder, an archive, a git URL, OWNER/REPO on GitHub, or NAME@MARKETPLACE."
_MOST_OPTION_BYTES = 2**16

Name = Annotated[str, typer.Argument(metavar="NAME", help="An installed plugin.")]
SourceOrName = Annotated[
    str, typer.Argument(metavar="SOURCE_OR_NAME", help=f"{_SOURCES} Or an installed plugin.")
]
Ref = Annotated[
    str | None, typer.Option("--ref", metavar="REF", help="A repository's branch, tag or commit.")
]
Subdir = Annotated[
    str | None, typer.Option("--subdir", metavar="DIR", help="The plugin's folder in the source.")
]
EntryName = Annotated[
    str | None, typer.Option("--entry", metavar="NAME", help="The plugin in a marketplace.")
]
NewName = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Use this name instead of its own.")
]
Options = Annotated[
    list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help="Set one of the plugin's options.")
]
DependenciesOption = Annotated[
    bool, typer.Option("--dependencies", help="Install its npm and Python packages, in a sandbox.")
]


def _installer(terminal: Terminal) -> Installer:
    return terminal.service.installer(Call(None, terminal.settings, terminal.cancellation))


def _narrowed(origin: Origin, ref: str | None, subdir: str | None, entry: str | None) -> Origin:
    return Origin(origin.location, ref or origin.ref, subdir or origin.subdir, entry or origin.entry)


def _assignments(terminal: Terminal, words: list[str] | None) -> dict[str, str]:
    values = {}
    for number, word in enumerate(words or [], 1):
        key, equals, value = word.partition("=")
        if not equals:  # The word is not repeated, since it may be a secret.
            raise InputError(f"Option number {number} has no `=`.", "Write KEY=VALUE.")
        if value == "-":
            value = terminal.read_stdin(_MOST_OPTION_BYTES).decode(errors="replace").rstrip("\r\n")
        values[key] = value
    return values


@contextmanager
def _installed_or_staged(
    installer: Installer, text: str, ref: str | None, subdir: str | None, entry: str | None, name: str | None
) -> Iterator[Plugin]:
    """An installed plugin goes before a folder of the same name, which `./NAME` selects."""
    if not (ref or subdir or entry or name) and (row := installer.plugins.table.find(text)):
        yield installer.plugins.load(row)
        return
    origin = _narrowed(parse_origin(text, current().settings), ref, subdir, entry)
    with installer.staged(origin, name) as plugin:
        yield plugin


@app.command()
def review(
    source: SourceOrName,
    ref: Ref = None,
    subdir: Subdir = None,
    entry: EntryName = None,
    name: NewName = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a plugin would do. Runs and installs nothing."""
    terminal = current()
    installer = _installer(terminal)
    with _installed_or_staged(installer, source, ref, subdir, entry, name) as plugin:
        found = review_of(plugin, installer.plugins.table.find(plugin.name))
    if as_json:
        terminal.json(found)
    else:
        terminal.say(review_text(found))


@app.command()
def install(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCES)],
    ref: Ref = None,
    subdir: Subdir = None,
    entry: EntryName = None,
    name: NewName = None,
    option: Options = None,
    dependencies: DependenciesOption = False,
    system: Annotated[
        bool, typer.Option("--system", help="Mark it as a plugin that can't be removed.")
    ] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Review a plugin, and enable it for all your projects on the default policy."""
    terminal = current()
    installer = _installer(terminal)
    origin = _narrowed(parse_origin(source, terminal.settings), ref, subdir, entry)
    dialogue = Dialogue(
        terminal, installer, yes, as_json, _assignments(terminal, option), dependencies, system
    )
    with installer.staged(origin, name) as plugin:
        dialogue.install(plugin)


@app.command()
def update(
    name: Name,
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="Default: where it came from.")
    ] = None,
    ref: Ref = None,
    subdir: Subdir = None,
    entry: EntryName = None,
    option: Options = None,
    dependencies: DependenciesOption = False,
    keep_grants: Annotated[
        bool, typer.Option("--keep-grants", help="Give the new version the old one's grants.")
    ] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Also show the lines that changed.")] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fetch a plugin again, show what changed, and ask."""
    terminal = current()
    installer = _installer(terminal)
    row = installer.plugins.table.get(name)
    origin = Record.of(row).origin if source is None else parse_origin(source, terminal.settings)
    options = _assignments(terminal, option)
    dialogue = Dialogue(
        terminal, installer, yes, as_json, options, dependencies, keep_grants=keep_grants, diff=diff
    )
    with installer.staged(_narrowed(origin, ref, subdir, entry), row.name) as plugin:
        dialogue.update(plugin, row)


@app.command()
def test(
    source: SourceOrName,
    project: ProjectOption = None,
    event: Annotated[
        str | None, typer.Option("--event", metavar="NAME", help="Fire only this event.")
    ] = None,
    payload: Annotated[
        str | None, typer.Option("--payload", metavar="FILE|-", help="That event's payload.")
    ] = None,
    events: Annotated[
        str | None,
        typer.Option("--events", metavar="FILE|-", help="Payloads, as a JSON array or one a line."),
    ] = None,
    dialect: Annotated[
        str | None,
        typer.Option("--dialect", metavar="AGENT", help="Rehearse the hooks that it has for this agent."),
    ] = None,
    ref: Ref = None,
    subdir: Subdir = None,
    entry: EntryName = None,
    name: NewName = None,
    option: Options = None,
    dependencies: DependenciesOption = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a hook fails or there is a problem.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Rehearse a plugin on a throw-away copy of the project, and propose the smallest grant."""
    from sandboxer.cli.plugin_trial import for_project, read_given, report_text

    terminal = current()
    installer, call = _installer(terminal), terminal.call(project)
    only = event_type(event).name if event else None
    given = read_given(terminal, event, payload, events)
    with _installed_or_staged(installer, source, ref, subdir, entry, name) as plugin:
        if dialect and dialect.lower() not in plugin.contents.dialects:
            fix = f"It has hooks for: {', '.join(plugin.contents.dialects) or 'no agent'}."
            raise InputError(f"{plugin.name} has no hooks for {dialect!r}.", fix)
        plugin = installer.with_options(plugin, _assignments(terminal, option))
        if dependencies and not plugin.record.dependencies:
            if plugin.record.folder:
                fix = f"sandboxer plugin update {plugin.name} --dependencies"
                raise InputError("A rehearsal doesn't change an installed plugin.", fix)
            plugin = terminal.service.with_packages(call, plugin)
        report = terminal.service.rehearse(call, plugin, given, only, dialect and dialect.lower())
    report = for_project(report, call.project if project else None)
    if as_json:
        terminal.json(report)
    else:
        terminal.say(report_text(report))
    if strict and (report.problems or any(hook.failed for hook in report.hooks)):
        raise typer.Exit(1)


@app.command("list")
def list_plugins(as_json: JsonOption = False) -> None:
    """List the installed plugins."""
    terminal = current()
    plugins = _installer(terminal).plugins
    listed, cells = [], []
    for row in plugins.table.all():
        record = Record.of(row)
        try:
            plugins.load(row)
            status = "enabled" if row.enabled else "disabled"
        except InputError:
            status = "damaged"
        source = describe(record.origin)
        cells.append((row.name, record.version, status + ", system" * row.system, row.digest[:12], source))
        listed.append(
            {"name": row.name, "version": record.version, "status": status, "enabled": row.enabled}
            | {"system": row.system, "digest": row.digest, "source": source, "path": str(plugins.root(row))}
        )
    if as_json:
        terminal.json(listed)
    elif listed:
        terminal.table(("name", "version", "status", "digest", "source"), cells)
    else:
        terminal.say("No plugin is installed. `sandboxer plugin install SOURCE` installs one.")


@app.command()
def show(name: Name, as_json: JsonOption = False) -> None:
    """Show an installed plugin, where its files are, and its grants."""
    terminal = current()
    plugins = _installer(terminal).plugins
    row = plugins.table.get(name)
    plugin, held = plugins.load(row), grants_held(terminal, row)
    found, installed_at = review_of(plugin, row), datetime.fromtimestamp(row.installed_at, UTC)
    if as_json:
        terminal.json(vars(found) | {"path": str(plugin.root), "installed_at": installed_at, "grants": held})
        return
    grants = section("Grants", [f"  {line}" for line in held] or ["  None: it runs on the default policy."])
    place = f"\nInstalled on {installed_at:%Y-%m-%d} in {plugin.root}"
    terminal.say("\n".join([review_text(found), *grants, place]))


def _switch(name: str, *, enabled: bool) -> None:
    terminal = current()
    _installer(terminal).edit(name, lambda row: replace(row, enabled=enabled))
    terminal.say(f"{name} is {'enabled' if enabled else 'disabled'} from the next event.")


@app.command()
def enable(name: Name) -> None:
    """Run a plugin's hooks again."""
    _switch(name, enabled=True)


@app.command()
def disable(name: Name) -> None:
    """Stop running a plugin's hooks. Its grants and data stay."""
    _switch(name, enabled=False)


@app.command()
def configure(
    name: Name,
    values: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="KEY= unsets; KEY=- reads the value from stdin."),
    ] = None,
    system: Annotated[
        bool | None,
        typer.Option("--system/--no-system", help="Whether it is a plugin that can't be removed."),
    ] = None,
) -> None:
    """Set a plugin's options."""
    terminal = current()
    installer = _installer(terminal)
    if not values and system is None:
        raise InputError(
            "There is nothing to set.", f"Give KEY=VALUE. `sandboxer plugin show {name}` lists the keys."
        )
    if values:
        installer.configure(name, _assignments(terminal, values))
    if system is not None:
        installer.edit(name, lambda row: replace(row, system=system))
    terminal.say(f"Configured {name}.")


@app.command()
def remove(name: Name, yes: YesOption = False) -> None:
    """Remove a plugin, with its grants and its private data."""
    terminal = current()
    installer = _installer(terminal)
    row = installer.removable(name)
    question = f"Remove {row.name}, with its grants and its data in every project?"
    if not terminal.confirm(question, yes=yes or not terminal.interactive):
        raise InputError("Nothing was changed.")
    installer.remove(row.name)
    terminal.say(f"Removed {row.name}.")
