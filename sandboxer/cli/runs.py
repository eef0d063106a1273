"""`sandboxer runs`."""

import json
from typing import Annotated

import typer

from sandboxer.cli.terminal import JsonOption, ProjectOption, current
from sandboxer.errors import InputError
from sandboxer.events import event_type
from sandboxer.outcome import STATUSES
from sandboxer.store.runs import LoggedRun

RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, or its start.")]

app = typer.Typer(help="The run log.")


@app.callback(invoke_without_command=True)
def runs(
    context: typer.Context,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="How many.")] = 20,
    project: Annotated[str | None, typer.Option(metavar="DIR", help="Only this project's.")] = None,
    source: Annotated[str | None, typer.Option(help="Only this source's.")] = None,
    event: Annotated[str | None, typer.Option(help="Only this event's.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this conversation's.")] = None,
    status: Annotated[
        str | None, typer.Option(help=f"Only those that ended so: {', '.join(STATUSES)}.")
    ] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this teammate's.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    if context.invoked_subcommand:
        return
    terminal = current()
    if status and status not in STATUSES:
        raise InputError(f"There is no status named {status!r}.", f"Use one of {', '.join(STATUSES)}.")
    found = terminal.service.runs(
        limit,
        project=project and terminal.service.project_key(terminal.call(project)),
        source=source,
        event=event and event_type(event).name,
        session_id=session,
        status=status,
        owner=owner,
    )
    if as_json:
        terminal.json(found)
    elif not found:
        terminal.say("No runs.")
    else:
        headings = ("id", "when", "project", "event", "source", "status", "ms", "hook", "owner")
        columns = len(headings) - (not terminal.remote)
        terminal.table(headings[:columns], (_row(run)[:columns] for run in found), width=40)


def _row(run: LoggedRun) -> tuple[object, ...]:
    when, project = f"{run.started_at.astimezone():%m-%d %H:%M:%S}", run.project.rpartition("/")[2]
    took, owner = f"{run.duration_ms:.1f}", getattr(run, "owner", None)
    return run.id, when, project, run.event, run.source, run.status, took, run.hook, owner


@app.command()
def show(run_id: RunId, as_json: JsonOption = False) -> None:
    """Show one run, with its policy and output."""
    terminal = current()
    run = terminal.service.run(run_id)
    if as_json:
        terminal.json(run)
        return
    fields = run.model_dump(mode="json", exclude_defaults=True)
    for name, value in fields.items():
        if value is not None and name not in ("stdout", "stderr"):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            terminal.say(f"{name + ':':<13}" + text.replace("\n", "\n" + " " * 13))
    for name in ("stdout", "stderr"):
        if name in fields:
            terminal.say(f"{name}:\n  " + fields[name].rstrip().replace("\n", "\n  "))


@app.command()
def share(run_id: RunId) -> None:
    """Let your team see a run's payload and output, and replay it. Prints its link."""
    current().say(current().team.share(run_id, True).link)


@app.command()
def unshare(run_id: RunId) -> None:
    """Keep a run's payload and output to you and the administrators again."""
    current().say(f"{current().team.share(run_id, False).id} is no longer shared.")


@app.command()
def replay(run_id: RunId, project: ProjectOption = None, as_json: JsonOption = False) -> int:
    """Fire a run's event again, at your own workspace on the team server. Exits as `fire` does."""
    from sandboxer.cli.fire import report

    terminal = current()
    return report(terminal.team.replay(terminal.call(project), run_id), terminal, as_json=as_json)
