"""`sandboxer ps`, `stop`, `pause` and `resume`."""

import re
import time
from typing import Annotated

import typer

from sandboxer.cli.terminal import JsonOption, current
from sandboxer.daemon import launcher
from sandboxer.errors import InputError

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Everyone = Annotated[bool, typer.Option("--everyone", help="On a team server: all members, not just you.")]

app = typer.Typer()


@app.command()
def ps(as_json: JsonOption = False) -> None:
    """List the warm sandboxes."""
    terminal = current()
    left_out = set() if terminal.remote else {"owner"}
    rows = [sandbox.model_dump(exclude=left_out) for sandbox in terminal.service.sandboxes()]
    if as_json:
        terminal.json(rows)
    elif rows:
        terminal.table(
            [name.replace("_seconds", " (s)") for name in rows[0]], (list(row.values()) for row in rows)
        )
    else:
        terminal.say("No sandboxes are running.")


@app.command()
def stop() -> None:
    """End the daemon and its sandboxes. The next event starts them again."""
    terminal = current()
    stopped = launcher.stop_all(str(terminal.settings.home / "run"))
    terminal.say("Stopped the daemon and its sandboxes." if stopped else "The daemon is not running.")


def seconds_in(duration: str) -> float:
    text = duration.lower().replace(" ", "")
    if not re.fullmatch(r"(\d{1,6}(\.\d+)?[smhd])+", text):
        raise InputError(f"{duration!r} is not a duration.", "Write one such as 90s, 15m, 1h or 1h30m.")
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(r"([\d.]+)([smhd])", text))


@app.command()
def pause(
    duration: Annotated[
        str | None, typer.Option("--for", help="Such as 15m or 1h. Default: until `resume`.")
    ] = None,
    everyone: Everyone = False,
) -> None:
    """Skip all hooks, guards included. Each event that has hooks says so."""
    terminal = current()
    seconds = None if duration is None else seconds_in(duration)
    terminal.service.pause(seconds, everyone=everyone)
    end = "`sandboxer resume`"
    if seconds is not None:
        end = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + seconds))
    terminal.say(f"Paused: no hook runs until {end}.")


@app.command()
def resume(everyone: Everyone = False) -> None:
    """Run hooks again after a pause."""
    terminal = current()
    terminal.service.resume(everyone=everyone)
    terminal.say("Hooks run again.")
