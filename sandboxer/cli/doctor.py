"""`sandboxer doctor` and `diagnostics`."""

import platform
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal

import typer

from sandboxer import __version__
from sandboxer.agents import survey
from sandboxer.agents.needs import never_fired
from sandboxer.agents.profiles import AGENTS
from sandboxer.agents.record import Connection
from sandboxer.agents.wiring import is_wired
from sandboxer.cli.connect import sources_for
from sandboxer.cli.terminal import JsonOption, ProjectOption, Terminal, current
from sandboxer.daemon import launcher
from sandboxer.dispatch import Call
from sandboxer.errors import SandboxerError
from sandboxer.sandbox.backends import bubblewrap
from sandboxer.sandbox.backends.base import Backend
from sandboxer.sandbox.backends.docker import Docker
from sandboxer.sandbox.image import default_tag
from sandboxer.sources.source import PROJECT, Source
from sandboxer.store import switches
from sandboxer.text import size

_LIBRARIES = ("alembic", "docker", "h11", "pydantic", "sqlalchemy", "typer")
# These quote the user's commands and paths.
_PRIVATE = ("hooks", "project", "agent", "on the host")

app = typer.Typer()


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Literal["ok", "note", "failed"]
    text: str
    fix: str | None = None


def _server_checks(terminal: Terminal) -> Iterator[Check]:
    try:
        if remote := terminal.remote:
            who = remote.identity()
            text = f"hooks run on {remote.connection.url}, for {who.name}; the rest is about this machine"
            yield Check("server", "ok", text)
    except SandboxerError as error:
        yield Check("server", "failed", error.message, error.fix)


def _backend_checks(terminal: Terminal) -> Iterator[Check]:
    services, settings = terminal.dispatcher.services, terminal.settings
    try:
        backend = services.backend(settings)
        how = "chosen automatically" if settings.backend == "auto" else "from SANDBOXER_BACKEND"
        yield Check("backend", "ok", f"{backend.name}, {how}: {backend.check()}")
    except SandboxerError as error:
        again = (
            " Or choose again, with `sandboxer doctor --choose-backend`."
            if settings.backend == "auto"
            else ""
        )
        yield Check("backend", "failed", error.message, (error.fix or "") + again)
        if profile := bubblewrap.apparmor_advice():
            yield Check(
                "apparmor", "note", "This system restricts user namespaces, which bubblewrap needs.", profile
            )
        return
    if isinstance(backend, Docker):
        if not settings.image and not backend.has_image(default_tag()):
            yield Check(
                "image", "note", "The default image will be built at first use.", "sandboxer image build"
            )
            return
        yield Check("image", "ok", settings.image or default_tag())
    yield from _limit_checks(terminal, backend)


def _limit_checks(terminal: Terminal, backend: Backend) -> Iterator[Check]:
    """What is in force is read inside a real sandbox, never assumed."""
    dispatcher = terminal.dispatcher
    try:
        with dispatcher.trial(Call(None, terminal.settings), Source("doctor", ())) as trial:
            finished, limits = trial.execute(["/bin/sh", "-c", ":"]), trial.plan.policy.limits
    except SandboxerError as error:
        yield Check("sandbox", "failed", error.message, error.fix)
        return
    kernel = finished.enforcement
    network = "its pod shown to be cut off" if backend.name == "kubernetes" else "no network device"
    yield Check("sandbox", "ok", f"starts and runs a command, with {network} and no capabilities")
    means = {
        "memory": (kernel.memory, "the runner, which measures every 20 ms and kills the largest process"),
        "cpu": (kernel.cpu, "the runner, which pauses the sandbox's processes in turn"),
        "processes": (
            kernel.processes,
            "RLIMIT_NPROC where it counts for one sandbox, and the runner's count",
        ),
    }
    for name, (by_cgroup, otherwise) in means.items():
        text = "limited by a cgroup" if by_cgroup else f"no cgroup is available; limited by {otherwise}"
        yield Check(name, "ok" if by_cgroup else "note", text)
    if kernel.temp_size <= limits.temp:
        yield Check("temp", "ok", f"limited by a tmpfs of {size(kernel.temp_size)}")
    else:
        text = f"{backend.name} can't size /tmp here; only the memory limit holds it"
        yield Check(
            "temp", "note", text, "Install bubblewrap 0.7 or later." if backend.name == "bubblewrap" else None
        )
    yield Check("time, output", "ok", "limited by the runner, and again by the host")


def _hook_checks(terminal: Terminal, project: Path | None) -> Iterator[Check]:
    catalog = terminal.dispatcher.catalog(Call(project, terminal.settings))
    yield Check(
        "project", "ok" if project else "note", str(project or "none here; hooks get an empty workspace")
    )
    for source in catalog.sources:
        if source.hooks or source.name == PROJECT:
            yield Check("hooks", "ok", f"{source.name}: {sum(hook.enabled for hook in source.hooks)} enabled")
        for problem in source.problems:
            yield Check("hooks", "note", str(problem), problem.fix)
    if catalog.configuration.paused:
        yield Check("pause", "note", "sandboxer is paused, so no hook runs.", "sandboxer resume")


def _agent_checks(terminal: Terminal, connection: Connection, project: Path | None) -> Iterator[Check]:
    agent = connection.agent
    try:
        notes = list(survey.faults(connection, project))
        if is_wired(connection):
            yield Check("agent", "ok", f"{agent.title} is connected, in {connection.file}")
            notes += never_fired(agent, sources_for(terminal, connection, project))
        elif connection.file.parent.is_dir() and not notes:
            yield Check(
                "agent", "note", f"{agent.title} is not connected.", f"sandboxer connect {agent.name}"
            )
        yield from (Check("agent", "note", note.text, note.fix) for note in notes)
        yield from (
            Check("on the host", "note", it.text, it.fix) for it in survey.on_host(connection, project)
        )
    except SandboxerError as error:
        yield Check("agent", "note", error.message, error.fix)


def _checks(terminal: Terminal, project: Path | None) -> Iterator[Check]:
    try:
        yield Check("state", "ok", str(terminal.store.home))
    except SandboxerError as error:
        yield Check("state", "failed", error.message, error.fix)
        return
    daemons = launcher.running(str(terminal.settings.home / "run"))
    yield Check(
        "daemon", "ok", f"pid {', '.join(map(str, daemons))}" if daemons else "not running; it starts itself"
    )
    yield from _server_checks(terminal)
    yield from _backend_checks(terminal)
    yield from _hook_checks(terminal, project)
    for agent in AGENTS.values():
        yield from _agent_checks(terminal, Connection(agent, terminal.settings), project)


@app.command()
def doctor(
    choose_backend: Annotated[
        bool, typer.Option("--choose-backend", help="Let `auto` choose again.")
    ] = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> int:
    """Check that hooks can run, and say which limits are in force. Exits with 1 if they can't."""
    terminal = current()
    if choose_backend:
        terminal.store.switches.set(switches.BACKEND, None)
    checks = list(_checks(terminal, terminal.project(project)))
    healthy = all(check.status != "failed" for check in checks)
    if as_json:
        terminal.json({"ok": healthy, "checks": checks})
    for check in () if as_json else checks:
        terminal.say(f"{check.status:<7}{check.name:<14}{check.text}")
        if check.fix:
            terminal.say(f"{'':<21}fix: {check.fix}")
    return 0 if healthy else 1


def _tracebacks(log: Path) -> list[str]:
    """The frames and the kinds of error only: a message may quote a prompt."""
    lines = log.read_text(errors="replace").splitlines()[-400:] if log.exists() else []
    kept = (
        re.match(r'  File "[^"]*\.py", line \d+, in \S+$|[\w.]+(?:Error|Exception)(?=:|$)', line)
        for line in lines
    )
    return [match[0].strip() for match in kept if match][-60:]


@app.command()
def diagnostics(as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    """Print a report to attach to a bug: versions and errors, with no secrets, prompts or output."""
    terminal = current()
    checks = [check for check in _checks(terminal, None) if check.name not in _PRIVATE]
    runs = terminal.store.runs.recent(1000) if checks[0].status == "ok" else []
    terminal.json(
        {
            "sandboxer": __version__,
            "python": platform.python_version(),
            "platform": platform.platform(),
            "libraries": {name: metadata.version(name) for name in _LIBRARIES},
            "checks": checks,
            "latest_runs": Counter(f"{run.event} {run.backend or '-'} {run.status}" for run in runs),
            "sandbox_errors": list(dict.fromkeys(run.detail for run in runs if run.status == "unavailable"))[
                :20
            ],
            "daemon_errors": _tracebacks(terminal.settings.home / launcher.LOG),
        }
    )
