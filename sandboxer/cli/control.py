"""`sandboxer ps`, `stop`, `pause` and `resume`."""

import math
import re
import time
from typing import Annotated

import typer

from sandboxer.cli.terminal import JsonOption, current
from sandboxer.daemon import launcher
from sandboxer.errors import InputError

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}

app = typer.Typer()


@app.command()
def ps(as_json: JsonOption = False) -> None:
    """List the daemon's sandboxes."""
    terminal = current()
    rows = [
        {
            "project": lease.spec.project,
            "source": lease.spec.source,
            "backend": lease.backend.name,
            "name": sandbox.instance.name,
            "image": sandbox.instance.image,
            "state": "busy" if lease.users else "idle",
            "runs": sandbox.runs,
            "parked": sandbox.parked,
            "age_seconds": round(time.time() - sandbox.started_at),
        }
        for lease in (terminal.dispatcher.services.pool.leases() if terminal.in_daemon else ())
        if (sandbox := lease.sandbox)
    ]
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
) -> None:
    """Skip all hooks, guards included. Each event that has hooks says so."""
    from sandboxer.store.switches import PAUSED_UNTIL

    terminal = current()
    until = math.inf if duration is None else time.time() + seconds_in(duration)
    terminal.store.switches.set(PAUSED_UNTIL, repr(until))
    end = (
        "`sandboxer resume`"
        if duration is None
        else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(until))
    )
    terminal.say(f"Paused: no hook runs until {end}.")


@app.command()
def resume() -> None:
    """Run hooks again after a pause."""
    from sandboxer.store.switches import PAUSED_UNTIL

    terminal = current()
    terminal.store.switches.set(PAUSED_UNTIL, None)
    terminal.say("Hooks run again.")
