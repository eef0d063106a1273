"""`sandboxer request`."""

import os
from typing import Annotated

import pydantic_core
import typer

from sandboxer.cli.fire import BLOCKED, indented
from sandboxer.cli.terminal import ProjectOption, current
from sandboxer.documents import parse_json
from sandboxer.errors import Blocked, InputError
from sandboxer.events import MAX_PAYLOAD_BYTES
from sandboxer.request import APIS, read_request

app = typer.Typer()


@app.command()
def request(
    api: Annotated[str, typer.Option("--api", metavar="API", help=f"One of {', '.join(APIS)}.")],
    session: Annotated[str, typer.Option(metavar="ID", help="The conversation, as given to `fire`.")],
    agent_id: Annotated[str | None, typer.Option(metavar="ID", help="The subagent that is asking.")] = None,
    project: ProjectOption = None,
) -> int:
    """Add the hooks' instructions to the model request on stdin, and print it.

    Exits with 2, and prints no request, if a hook blocked it.
    """
    terminal = current()
    if terminal.interactive:
        raise InputError("There is no request on standard input.", "Pipe in its JSON.")
    call = terminal.call(project)
    document = parse_json(terminal.read_stdin(MAX_PAYLOAD_BYTES), "The request on standard input")
    if not isinstance(document, dict):
        raise InputError("The request on standard input is not a JSON object.")
    draft = read_request(document, api.lower())
    briefing = terminal.service.before_request(call, session, draft.outline(), agent_id=agent_id)
    for outcome in briefing.outcomes:
        for message in outcome.messages:
            terminal.warn(f"message:\n{indented(message)}")
        for notice in outcome.notices:
            terminal.notice(notice)
    if briefing.blocked:
        terminal.warn(f"{briefing.blocked.event}: block\n{indented(Blocked(briefing.blocked).reason)}")
        return BLOCKED
    if os.isatty(terminal.stdout):
        terminal.json(draft.build(briefing))
    else:
        terminal.write(terminal.stdout, pydantic_core.to_json(draft.build(briefing)) + b"\n")
    return 0
