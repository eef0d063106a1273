"""`sandboxer watch`."""

import os
from functools import partial
from typing import Annotated

import typer

from sandboxer.cli.fire import show_outcome
from sandboxer.cli.terminal import ProjectOption, current
from sandboxer.dispatch import Call
from sandboxer.errors import InputError
from sandboxer.events import make_event
from sandboxer.outcome import Outcome
from sandboxer.text import one_line

app = typer.Typer()


@app.command()
def watch(
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The conversation whose next request gets the instructions."),
    ] = None,
    project: ProjectOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each outcome as JSON, with its file.")
    ] = False,
) -> None:
    """Fire FileChanged for each file that is created, edited or deleted, until interrupted.

    Files that git ignores, and hooks' own writes, fire nothing.
    """
    from sandboxer.adapters.files import changes

    terminal = current()
    root, service = terminal.required_project(project), terminal.service

    def show(path: str, kind: str, outcome: Outcome) -> None:
        if as_json:
            terminal.json({"file_path": path, "change": kind, **outcome.model_dump()})
            return
        terminal.say(f"{kind} {one_line(os.path.relpath(path, root), 1000)}")
        if outcome.runs or outcome.instructions or outcome.notices:
            show_outcome(outcome, terminal)

    owner = terminal.remote.identity().name if terminal.remote else None
    recent = partial(service.runs, project=service.project_key(Call(root, terminal.settings)), owner=owner)

    def ready() -> None:
        terminal.warn(f"Watching {root}. Press Ctrl-C to stop.")

    for path, kind in changes(str(root), terminal.settings, recent, ready):
        call = Call(root, terminal.settings, terminal.cancellation, on_late=partial(show, path, kind))
        payload = {"session_id": session, "file_path": path, "event": kind}
        try:
            event = make_event("FileChanged", payload, cwd=str(root))
            show(path, kind, service.fire(call, event, named=bool(session)))
        except InputError as error:
            terminal.warn(f"error: {path}: {error.message}")
