"""The `sandboxer` command, and the one place where its errors become messages and exit codes."""

import importlib
import logging
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

import typer

from sandboxer import __version__
from sandboxer.cli.terminal import Terminal, current
from sandboxer.errors import Cancelled, SandboxerError

FAILED = 1
INTERRUPTED = 130

# Each module has a typer `app`. A command imports only its own, which saves most of its start-up time.
GROUPS = {
    "hooks": "hooks",
    "plugin": "plugin",
    "policy": "policy",
    "runs": "runs",
    "image": "image",
    "token": "token",
    "team": "team",
}
COMMANDS = {
    "fire": "fire",
    "hook": "agent_hook",
    "connect": "connect",
    "disconnect": "connect",
    "request": "request",
    "watch": "watch",
    "exec": "execute",
    "allow": "grants",
    "revoke": "grants",
    "ps": "control",
    "stop": "control",
    "pause": "control",
    "resume": "control",
    "login": "login",
    "logout": "login",
    "serve": "serve",
    "ui": "serve",
    "doctor": "doctor",
    "diagnostics": "doctor",
    "completion": "completion",
    "schema": "schema",
}
# After these, connected agents may have other events to hand over.
_CHANGING_HOOKS = ("hooks", "plugin", "team", "login", "logout")


def _show_version(wanted: bool) -> None:
    if wanted:
        current().say(f"sandboxer {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run coding agents' hooks in sandboxes."""


@cache
def _command(name: str | None) -> Any:
    """The command tree: whole, or with only the branch that holds `name`."""
    app = typer.Typer(
        no_args_is_help=True, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for module in dict.fromkeys(module for command, module in COMMANDS.items() if name in (None, command)):
        app.add_typer(importlib.import_module(f"sandboxer.cli.{module}").app)
    for group, module in GROUPS.items():
        if name in (None, group):
            app.add_typer(importlib.import_module(f"sandboxer.cli.{module}").app, name=group)
    return typer.main.get_command(app)


def run(arguments: Sequence[str], terminal: Terminal) -> int:
    """Usage errors exit with 1, not with the customary 2, which here means that a hook blocked."""
    name = arguments[0] if arguments and (arguments[0] in GROUPS or arguments[0] in COMMANDS) else None
    try:
        with terminal:
            code = _command(name).main(list(arguments), prog_name="sandboxer", standalone_mode=False)
            if name in _CHANGING_HOOKS and (terminal.settings.home / "agents").is_dir():
                importlib.import_module("sandboxer.cli.connect").refresh(terminal, arguments)
            return code if isinstance(code, int) else 0
    except (Cancelled, typer.Abort):
        return INTERRUPTED
    except SandboxerError as error:
        terminal.warn(f"error: {error.message}" + (f"\n  fix: {error.fix}" if error.fix else ""))
    except typer.TyperException as error:
        _explain_usage(error, terminal)
    except OSError as error:
        terminal.warn(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}.")
    except Exception as error:
        logging.getLogger("sandboxer").exception("sandboxer %s failed", name)
        terminal.warn(
            f"error: a bug in sandboxer: {error!r}\n  fix: Report it, with `sandboxer diagnostics`."
        )
    return FAILED


def _explain_usage(error: Any, terminal: Terminal) -> None:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):
        terminal.warn(message)
    else:
        terminal.warn(
            f"error: {message}" + (f"\n  fix: See `{context.command_path} --help`." if context else "")
        )
