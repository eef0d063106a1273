"""`sandboxer login` and `logout`."""

import getpass
from contextlib import closing
from typing import Annotated

import typer

from sandboxer.cli.terminal import Terminal, current
from sandboxer.documents import decode
from sandboxer.errors import InputError
from sandboxer.remote.login import Login, is_on, save_login, server_address, token_variable

app = typer.Typer()


@app.command()
def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as https://sandboxer.example.com.")],
    token: Annotated[
        str | None, typer.Option(help="Default: SANDBOXER_TOKEN, or else it is read from standard input.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow plain HTTP to another machine, token and all.")
    ] = False,
) -> None:
    """Run hooks on a team server from now on. It gets your projects' files, but not their secrets."""
    from sandboxer.remote.connection import Connection
    from sandboxer.team.wire import Identity

    terminal, address = current(), server_address(url)
    insecure = insecure or is_on(terminal.settings, "SANDBOXER_INSECURE")
    Login(address, "", insecure).check()
    if not token or token == "-":
        token = (not token and token_variable(terminal.settings, address)) or _read_token(terminal)
    chosen = Login(address, token.strip(), insecure).check()
    with closing(Connection(chosen, terminal.settings)) as connection:
        identity = connection.get("/api/me", Identity)
    save_login(terminal.settings, chosen)
    terminal.say(f"Logged in to {address} as {identity.name} ({identity.role}). Hooks now run there.")
    _mention_variable(terminal)


def _read_token(terminal: Terminal) -> str:
    text = (
        getpass.getpass("Token: ") if terminal.interactive else decode(terminal.read_stdin(4096), "The token")
    )
    if not text.strip():
        raise InputError("No token was given.", "Pipe it in, or set SANDBOXER_TOKEN.")
    return text


def _mention_variable(terminal: Terminal) -> None:
    if terminal.settings.environ.get("SANDBOXER_SERVER"):
        terminal.warn("note: SANDBOXER_SERVER is set, and decides where hooks run for as long as it is.")


@app.command()
def logout() -> None:
    """Forget the token, and run hooks on this machine again."""
    terminal = current()
    was = save_login(terminal.settings, None)
    terminal.say("Logged out. Hooks run on this machine." if was else "You are not logged in.")
    _mention_variable(terminal)
