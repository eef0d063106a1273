"""`sandboxer policy`."""

from typing import Annotated

import typer

from sandboxer.cli.terminal import JsonOption, ProjectOption, Terminal, current
from sandboxer.dispatch import Call
from sandboxer.dispatch.plan import resolve_policy
from sandboxer.policy.files import PolicyFiles
from sandboxer.policy.model import Policy
from sandboxer.sources.source import PROJECT
from sandboxer.stamps import Stamps
from sandboxer.text import size

app = typer.Typer(help="What each source may do.", no_args_is_help=True)


@app.command()
def show(
    source: Annotated[str, typer.Argument(help="project, user, or a plugin's name.")] = PROJECT,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the policy in force for a source in this project."""
    terminal = current()
    call, dispatcher = Call(terminal.project(project), terminal.settings), terminal.dispatcher
    found = dispatcher.source(call, source)
    resolution, code = resolve_policy(dispatcher.services, found, call.site, call.settings, Stamps())
    if as_json:
        described = {"source": source, "project": call.project, **resolution.policy.model_dump()}
        terminal.json({**described, "requested": resolution.requested.given(), "notices": resolution.notices})
        return
    terminal.say(f"{source} in {call.project or 'no project'}: policy {resolution.policy.name}")
    _describe(resolution.policy, code.reads_transcript, terminal)
    for notice in resolution.notices:
        terminal.notice(notice)


def _describe(policy: Policy, reads_transcript: bool, terminal: Terminal) -> None:
    limits = policy.limits
    used = (
        "shared, since its files refer to it"
        if reads_transcript
        else "not shared: its files don't refer to it"
    )
    rows = {
        "workspace": "readable, with secrets hidden" if policy.workspace else "not mounted",
        "write": ", ".join(policy.write),
        "reveal": ", ".join(policy.reveal),
        "read": ", ".join(policy.read),
        "transcript": {"never": "not shared", "always": "shared", "if-used": used}[policy.transcript],
        "hosts": ", ".join(policy.hosts),
        "env": ", ".join(policy.env),
        "answers": ", ".join(("block", "ask", "instruct", *policy.answers)),
        "background": "processes may outlive their hook" if policy.background else "",
        "image": policy.image or "the default",
        "setup": policy.setup.command if policy.setup else "",
        "memory": size(limits.memory),
        "cpus": f"{limits.cpus:g}",
        "processes": str(limits.processes),
        "temp": size(limits.temp),
        "output": size(limits.output),
        "timeout": f"{limits.timeout:g} s; a hook may declare up to {limits.max_timeout:g} s",
    }
    terminal.say("\n".join(f"  {name:<11} {value or 'none'}" for name, value in rows.items()))


@app.command("list")
def list_policies(as_json: JsonOption = False) -> None:
    """List the named policies that `allow --policy` takes."""
    terminal = current()
    files = PolicyFiles(terminal.settings.home)
    rows = [{"name": name, "description": files.description(name)} for name in files.names()]
    if as_json:
        terminal.json(rows)
    else:
        terminal.table(("name", "description"), (list(row.values()) for row in rows), width=100)
