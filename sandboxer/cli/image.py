"""`sandboxer image`."""

from typing import Annotated

import typer

from sandboxer.cli.terminal import current

app = typer.Typer(help="The default Docker image.", no_args_is_help=True)


@app.command()
def build(
    node_version: Annotated[str | None, typer.Option(metavar="N", help="Node's major version.")] = None,
) -> None:
    """Build the default image now, rather than when a hook first needs it."""
    from sandboxer.sandbox.backends.docker import Docker

    terminal = current()
    terminal.say(Docker(terminal.settings).build(terminal.progress, node_version=node_version))
