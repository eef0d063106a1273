"""`sandboxer policy`."""

from typing import Annotated

import typer

from sandboxer.cli.terminal import JsonOption, ProjectOption, Terminal, current
from sandboxer.policy.model import Policy
from sandboxer.sources.source import PROJECT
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
    view = terminal.service.policy(terminal.call(project), source)
    if as_json:
        described = {"source": source, "project": view.project, **view.policy.model_dump()}
        terminal.json({**described, "requested": view.requested.given(), "notices": view.notices})
        return
    terminal.say(f"{source} in {view.project or 'no project'}: policy {view.policy.name}")
    _describe(view.policy, view.reads_transcript, terminal)
    for notice in view.notices:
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
    rows = [policy.model_dump() for policy in terminal.service.policies()]
    if as_json:
        terminal.json(rows)
    else:
        terminal.table(("name", "description"), (list(row.values()) for row in rows), width=100)
