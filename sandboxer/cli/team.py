"""`sandboxer team`: what only a team server has."""

from typing import Annotated

import tomlkit
import typer

from sandboxer.cli.terminal import JsonOption, current
from sandboxer.documents import read_toml
from sandboxer.errors import InputError
from sandboxer.policy.ceiling import Ceiling
from sandboxer.policy.model import validate
from sandboxer.store.audit import AuditEntry
from sandboxer.team.wire import HookList, HookSwitch, NewHook

app = typer.Typer(help="A team server's shared hooks, ceiling and audit log.", no_args_is_help=True)
hooks = typer.Typer(help="Hooks for every member and project. Their source is `user`.", no_args_is_help=True)
app.add_typer(hooks, name="hooks")

Number = Annotated[int, typer.Argument(metavar="NUMBER", min=1, help="Its number in `team hooks list`.")]


@app.command()
def status(as_json: JsonOption = False) -> None:
    """Show the server, who you are there, and its name for this project."""
    terminal = current()
    service = terminal.team
    identity = service.identity()
    project = service.project_key(terminal.call(None))
    facts = {"server": service.connection.url, **identity.model_dump(exclude={"team"}), "project": project}
    if as_json:
        terminal.json(facts)
    else:
        facts |= {"projects": ", ".join(identity.projects) or "all", "project": project or "none here"}
        terminal.say("\n".join(f"{name + ':':<10}{value}" for name, value in facts.items()))


@app.command()
def ceiling(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A TOML file to set it from.")] = None,
) -> None:
    """Show or set the most that any source may do, whatever it has been granted."""
    terminal = current()
    connection = terminal.team.connection
    if file:
        path = terminal.settings.path(file)
        connection.send("PUT", "/api/ceiling", validate(Ceiling, read_toml(path), str(path)), object)
    bounds = connection.get("/api/ceiling", Ceiling).model_dump(mode="json", exclude_defaults=True)
    terminal.say(tomlkit.dumps(bounds).strip() or "# There is no ceiling.")


@app.command()
def audit(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1)] = 50, as_json: JsonOption = False
) -> None:
    """Show who changed what, newest first."""
    terminal = current()
    entries = terminal.team.connection.get("/api/audit", list[AuditEntry], limit=limit)
    if as_json:
        terminal.json(entries)
    else:
        rows = ((f"{it.at.astimezone():%Y-%m-%d %H:%M:%S}", it.actor, it.action, it.detail) for it in entries)
        terminal.table(("when", "who", "action", "detail"), rows, width=120)


def _show(listed: HookList) -> None:
    terminal = current()
    rows = [
        (number, it.event, it.matcher, it.type, "enabled" if it.enabled else "disabled", it.command)
        for number, it in enumerate(listed.hooks, 1)
    ]
    if rows:
        terminal.table(("#", "event", "matcher", "type", "state", "command"), rows)
    else:
        terminal.say("There are no shared hooks.")
    for problem in listed.problems:
        terminal.warn(f"problem: {problem}")


@hooks.command("list")
def list_hooks(as_json: JsonOption = False) -> None:
    """Show the shared hooks, numbered."""
    terminal = current()
    (terminal.json if as_json else _show)(terminal.team.connection.get("/api/hooks", HookList))


@hooks.command()
def add(
    event: Annotated[str, typer.Argument(metavar="EVENT")],
    command: Annotated[str, typer.Argument(metavar="COMMAND", help="A shell command, in quotes.")],
    prompt: Annotated[
        bool, typer.Option("--prompt", help="COMMAND is an instruction for the model.")
    ] = False,
    matcher: Annotated[str | None, typer.Option(help="The tools that it is for.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    description: Annotated[str | None, typer.Option()] = None,
) -> None:
    """Add a shared hook."""
    hook = NewHook(
        event=event,
        type="prompt" if prompt else "command",
        command=command,
        matcher=matcher,
        timeout=timeout,
        description=description,
    )
    _show(current().team.connection.send("POST", "/api/hooks", hook, HookList))


def _change(number: int, method: str, body: HookSwitch | None = None) -> None:
    connection = current().team.connection
    found = connection.get("/api/hooks", HookList).hooks
    if number > len(found):
        raise InputError(f"There is no shared hook {number}.", "sandboxer team hooks list")
    _show(connection.send(method, f"/api/hooks/{found[number - 1].id}", body, HookList))


@hooks.command()
def enable(number: Number) -> None:
    """Switch a shared hook on."""
    _change(number, "PATCH", HookSwitch(enabled=True))


@hooks.command()
def disable(number: Number) -> None:
    """Switch a shared hook off."""
    _change(number, "PATCH", HookSwitch(enabled=False))


@hooks.command()
def remove(number: Number) -> None:
    """Delete a shared hook."""
    _change(number, "DELETE")
