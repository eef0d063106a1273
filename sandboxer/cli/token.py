"""`sandboxer token`. It works on the database itself, so it belongs on the server's machine."""

import getpass
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Annotated

import typer

from sandboxer.cli.control import seconds_in
from sandboxer.cli.terminal import JsonOption, current
from sandboxer.errors import InputError
from sandboxer.store import Store, server_url
from sandboxer.store.audit import Audit
from sandboxer.store.tokens import ROLES, Token, Tokens
from sandboxer.team.projects import project_name

app = typer.Typer(help="A team server's tokens. Run this on the server's machine.", no_args_is_help=True)


def _operator() -> str:
    try:
        return f"{getpass.getuser()} (on the server)"
    except (KeyError, OSError):
        return f"user {os.getuid()} (on the server)"


@contextmanager
def _tokens() -> Iterator[tuple[Tokens, Callable[[str, Token], None]]]:
    settings = current().settings
    with closing(Store(settings, server_url(settings))) as store:

        def record(action: str, token: Token) -> None:
            limit = f", in {', '.join(token.projects)}" if token.projects else ""
            Audit(store.database).add(_operator(), action, f"{token.id} of {token.name}, {token.role}{limit}")

        yield Tokens(store.database), record


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The member.")],
    role: Annotated[str, typer.Option(metavar="|".join(ROLES))] = "member",
    expires: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 12h or 90d.")] = None,
    project: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Limit it to this name or git remote.")
    ] = None,
) -> None:
    """Make a token and print it. It can't be shown again."""
    if not (chosen := next((it for it in ROLES if it == role.lower()), None)):
        raise InputError(f"There is no role named {role!r}.", f"Use one of {', '.join(ROLES)}.")
    projects = tuple(dict.fromkeys(map(project_name, project or ())))
    seconds = None if expires is None else seconds_in(expires)
    with _tokens() as (tokens, record):
        token, secret = tokens.create(name, chosen, projects, seconds)
        record("token create", token)
    current().say(secret)


@app.command("list")
def list_tokens(as_json: JsonOption = False) -> None:
    """List the tokens, without their secrets."""
    terminal = current()
    with _tokens() as (tokens, _):
        found = tokens.all()
    if as_json:
        terminal.json([asdict(token) | {"state": token.state} for token in found])
    elif found:
        terminal.table(("id", "name", "role", "state", "expires", "projects"), map(_row, found))
    else:
        terminal.say("There are no tokens. `sandboxer token create NAME --role admin` makes one.")


def _row(token: Token) -> tuple[object, ...]:
    expires = (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(token.expires_at)) if token.expires_at else "never"
    )
    return token.id, token.name, token.role, token.state, expires, ", ".join(token.projects) or "all"


@app.command()
def revoke(which: Annotated[str, typer.Argument(metavar="ID|NAME")]) -> None:
    """Revoke one token, or all those of a member. It holds from the next request."""
    with _tokens() as (tokens, record):
        if not (revoked := tokens.revoke(which)):
            raise InputError(f"No token in use has the id or name {which[:80]!r}.", "sandboxer token list")
        for token in revoked:
            record("token revoke", token)
            current().say(f"Revoked {token.id} of {token.name}.")
