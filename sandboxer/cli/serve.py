"""`sandboxer serve` and `sandboxer ui`."""

import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Annotated

import typer

from sandboxer.cli.terminal import ProjectOption, current
from sandboxer.errors import SandboxerError
from sandboxer.policy.hosts import is_loopback, join_authority

_LOOPBACK = "127.0.0.1"

app = typer.Typer()


@contextmanager
def _server_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SandboxerError(
            f"This command needs the `server` extra: {error}.", "pip install 'sandboxer[server]'"
        ) from error


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 7717,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = _LOOPBACK,
) -> None:
    """Run a team server, on SQLite or on the database in SANDBOXER_DATABASE_URL."""
    with _server_extra():
        from sandboxer.server import process
        from sandboxer.server.options import Options
        from sandboxer.server.team import Team
    from sandboxer.store import Store, server_url
    from sandboxer.store.tokens import Tokens

    terminal = current()
    settings = replace(terminal.settings, progress=terminal.warn)
    options = Options.read(settings, host)
    with closing(Store(settings, server_url(settings))) as store, process.listen(host, port) as listener:
        if not Tokens(store.database).all():
            terminal.warn("No one can log in yet. Run: sandboxer token create NAME --role admin")
        if not is_loopback(host) and not options.public_url.startswith("https:"):
            terminal.warn("warning: This is plain HTTP. Put TLS in front before other machines use it.")
        address = f"http://{join_authority(host, listener.getsockname()[1])}"
        process.serve(Team(store, settings, options), listener, lambda: terminal.say(f"Serving on {address}"))


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: a free one.")] = 0,
    browse: Annotated[bool, typer.Option("--open/--no-open", help="Open the link in a browser.")] = True,
    project: ProjectOption = None,
) -> None:
    """Show this machine's runs, plugins and hooks on a web page. Prints a link that logs you in, once."""
    with _server_extra():
        from sandboxer.server import process
        from sandboxer.server.doors import OwnDoor
        from sandboxer.server.options import Options
        from sandboxer.server.team import Team

    terminal, door = current(), OwnDoor()
    options = replace(Options.read(terminal.settings, _LOOPBACK), public_url="")
    with process.listen(_LOOPBACK, port) as listener:
        link = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/#login={door.secret}"

        def ready() -> None:
            terminal.say(link)
            terminal.warn("The link works once. Press Ctrl-C to stop.")
            if browse and terminal.interactive:
                threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()

        team = Team(terminal.store, terminal.settings, options, door, terminal.project(project))
        process.serve(team, listener, ready)
