"""`sandboxer fire`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sandboxer.cli.terminal import JsonOption, ProjectOption, Terminal, current
from sandboxer.dispatch import Call, unanswered
from sandboxer.dispatch.mounts import NO_PROJECT
from sandboxer.documents import parse_json
from sandboxer.errors import Cancelled, InputError, SandboxError, StoreError
from sandboxer.events import MAX_PAYLOAD_BYTES, event_type, make_event
from sandboxer.outcome import Outcome

BLOCKED = 2

app = typer.Typer()


@app.command()
def fire(
    event: Annotated[str, typer.Argument(help="Such as PreToolUse or UserPromptSubmit.")],
    session: Annotated[str | None, typer.Option(metavar="ID", help="The conversation.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="The payload's tool_name.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="The payload's prompt.")] = None,
    payload: Annotated[
        str | None, typer.Option(metavar="FILE", help="A JSON object with Claude's field names; - for stdin.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> int:
    """Fire one event and print its outcome.

    Exits with 0 to proceed, allow or ask, with 2 if blocked, and with 1 if it could not do as asked.
    """
    terminal = current()
    name, root = event_type(event).name, terminal.project(project)
    cwd = (
        terminal.settings.cwd
        if root and Path(terminal.settings.cwd).is_relative_to(root)
        else str(root or NO_PROJECT)
    )
    try:
        service = terminal.service
    except (SandboxError, StoreError) as error:
        if not event_type(name).gates:
            raise
        outcome = unanswered(make_event(name, None, cwd=cwd), error)
    else:
        options = {"session_id": session, "tool_name": tool, "prompt": prompt}
        fields = read_payload(payload, terminal) | {
            key: value for key, value in options.items() if value is not None
        }
        try:
            outcome = service.fire(
                Call(root, terminal.settings, terminal.cancellation),
                make_event(name, fields, cwd=cwd),
                named="session_id" in fields,
            )
        except Cancelled as cancelled:
            _show_output(cancelled.outcome, terminal)
            raise
    return report(outcome, terminal, as_json=as_json)


def report(outcome: Outcome, terminal: Terminal, *, as_json: bool) -> int:
    """Print an outcome, and return its exit code."""
    if as_json:
        terminal.json(outcome)
    else:
        show_outcome(outcome, terminal)
    return BLOCKED if outcome.decision == "block" else 0


def read_payload(place: str | None, terminal: Terminal) -> dict[str, Any]:
    if place is None:
        return {}
    if place == "-" or place == "/dev/stdin":
        name, data = "The payload on standard input", terminal.read_stdin(MAX_PAYLOAD_BYTES)
    elif place.lstrip().startswith("{"):
        raise InputError("--payload takes a file, not JSON itself.", "Pipe the JSON to `--payload -`.")
    else:
        name = str(terminal.settings.path(place))
        with open(name, "rb") as file:
            data = file.read(MAX_PAYLOAD_BYTES + 1)
        if len(data) > MAX_PAYLOAD_BYTES:
            raise InputError(f"{name} has more than {MAX_PAYLOAD_BYTES:,} bytes, which is the limit.")
    document = parse_json(data, name)
    if not isinstance(document, dict):
        raise InputError(f"{name} is not a JSON object.", 'Write one such as {"tool_name": "Bash"}.')
    return document


def indented(text: str) -> str:
    """So that a hook's lines can't pass for ours."""
    return "\n".join(f"  {line}" for line in text.rstrip().split("\n"))


def _show_output(outcome: Outcome | None, terminal: Terminal) -> None:
    for run in outcome.runs if outcome else ():
        if output := run.stdout + run.stderr:
            terminal.warn(f"output so far ({run.source}):\n{indented(output[-4000:])}")


def show_outcome(outcome: Outcome, terminal: Terminal) -> None:
    lines = [f"{outcome.event}: {outcome.decision}" + (", and stop the agent" if outcome.stop else "")]
    if outcome.reason:
        lines.append(indented(outcome.reason))
    lines += [f"instruction ({it.source}, {it.scope}):\n{indented(it.text)}" for it in outcome.instructions]
    lines += [f"message:\n{indented(message)}" for message in outcome.messages]
    changes = {"input": outcome.updated_input, "output": outcome.updated_output, "env": outcome.env or None}
    lines += [f"new {name}: {value!r}" for name, value in changes.items() if value is not None]
    terminal.say("\n".join(lines))
    if outcome.runs:
        rows = (
            (
                run.source,
                "started" if run.background else run.status,
                run.exit_code,
                f"{run.duration_ms:.1f}",
                run.hook,
                run.id,
            )
            for run in outcome.runs
        )
        terminal.say("")
        terminal.table(("source", "status", "exit", "ms", "hook", "run"), rows, width=50)
    for notice in outcome.notices:
        terminal.notice(notice)
