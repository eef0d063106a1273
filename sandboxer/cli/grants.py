"""`sandboxer allow` and `revoke`."""

from typing import Annotated, Any

import typer

from sandboxer.cli.terminal import ProjectOption, YesOption, current
from sandboxer.errors import InputError
from sandboxer.policy.commands import describe
from sandboxer.policy.model import Layer, validate
from sandboxer.policy.request import PROJECT_POLICY


def _many(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help)


Source = Annotated[str, typer.Argument(help="project, user, or a plugin's name.")]
Write = Annotated[
    list[str] | None,
    _many("--write", "PATH", "A folder or file to write, from the project's root; . for all."),
]
Read = Annotated[list[str] | None, _many("--read", "PATH", "A file or folder outside the workspace to read.")]
Reveal = Annotated[list[str] | None, _many("--reveal", "PATH", "A hidden secret in the workspace to read.")]
Hosts = Annotated[
    list[str] | None, _many("--host", "NAME[:PORT]", "A host to reach; *.NAME for those below it.")
]
Variables = Annotated[list[str] | None, _many("--env", "NAME", "A variable of yours to pass on.")]
Answers = Annotated[
    list[str] | None, _many("--answer", "KIND", "An answer to give: approve, rewrite or env.")
]
Transcript = Annotated[bool, typer.Option("--transcript", help="Read the conversation's transcript.")]
Background = Annotated[bool, typer.Option("--background", help="Leave processes running after a hook.")]
Everywhere = Annotated[bool, typer.Option("--everywhere", help="In every project, not just this one.")]
Size = Annotated[str | None, typer.Option(metavar="SIZE", help="A limit, such as 512MiB or 2g.")]
Number = Annotated[str | None, typer.Option(metavar="N", help="A limit.")]
Seconds = Annotated[str | None, typer.Option(metavar="SECONDS", help="A limit.")]

app = typer.Typer()


def _layer(**options: object) -> Layer:
    return validate(Layer, {key: value for key, value in options.items() if value}, "The options")


@app.command()
def allow(
    source: Source,
    write: Write = None,
    read: Read = None,
    reveal: Reveal = None,
    hosts: Hosts = None,
    env: Variables = None,
    answers: Answers = None,
    transcript: Transcript = False,
    background: Background = False,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Build on this one of `policy list`.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="Run in this Docker image.")] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Install dependencies with this.")
    ] = None,
    memory: Size = None,
    cpus: Number = None,
    processes: Number = None,
    temp: Size = None,
    output: Size = None,
    timeout: Seconds = None,
    max_timeout: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="The most that a hook may declare."),
    ] = None,
    requested: Annotated[
        bool, typer.Option("--requested", help=f"All that {PROJECT_POLICY} asks for.")
    ] = False,
    everywhere: Everywhere = False,
    project: ProjectOption = None,
    yes: YesOption = False,
) -> int:
    """Let a source do more, or change its limits. Options that name a thing can be repeated."""
    terminal = current()
    service, call = terminal.service, terminal.call(project)
    limits = {"memory": memory, "cpus": cpus, "processes": processes, "temp": temp, "output": output}
    limits |= {"timeout": timeout, "max_timeout": max_timeout}
    lists = {"write": write, "read": read, "reveal": reveal, "hosts": hosts, "env": env, "answers": answers}
    layer = _layer(
        **lists,
        transcript=transcript and "always",
        background=background,
        policy=policy,
        image=image,
        setup=setup,
        limits={key: value for key, value in limits.items() if value is not None},
    )
    proposal = service.propose(call, source, layer, everywhere=everywhere, requested=requested)
    terminal.say(f"Allow {source}, in {proposal.place}: {describe(proposal.layer)}")
    for risk in proposal.risks:
        terminal.say(f"  {risk}")
    if not terminal.confirm("Allow this?", yes=yes):
        terminal.say("Nothing was changed.")
        return 1
    service.allow(call, source, proposal.layer, proposal.digest, everywhere=everywhere)
    terminal.say("Allowed, from the next event on.")
    return 0


def _flag(name: str) -> Any:
    return typer.Option(name, help="Go back to the default.")


@app.command()
def revoke(
    source: Source,
    write: Write = None,
    read: Read = None,
    reveal: Reveal = None,
    hosts: Hosts = None,
    env: Variables = None,
    answers: Answers = None,
    transcript: Transcript = False,
    background: Background = False,
    policy: Annotated[bool, _flag("--policy")] = False,
    image: Annotated[bool, _flag("--image")] = False,
    setup: Annotated[bool, _flag("--setup")] = False,
    memory: Annotated[bool, _flag("--memory")] = False,
    cpus: Annotated[bool, _flag("--cpus")] = False,
    processes: Annotated[bool, _flag("--processes")] = False,
    temp: Annotated[bool, _flag("--temp")] = False,
    output: Annotated[bool, _flag("--output")] = False,
    timeout: Annotated[bool, _flag("--timeout")] = False,
    everywhere: Everywhere = False,
    project: ProjectOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
) -> None:
    """Take back the named grants of a source, or all of them if none is named."""
    terminal = current()
    service, call = terminal.service, terminal.call(project)
    items = _layer(write=write, read=read, reveal=reveal, hosts=hosts, env=env, answers=answers)
    flags = {
        "transcript": transcript,
        "background": background,
        "policy": policy,
        "image": image,
        "setup": setup,
    }
    flags |= {"memory": memory, "cpus": cpus, "processes": processes, "temp": temp, "output": output}
    settings = [name for name, on in (flags | {"timeout": timeout, "max_timeout": timeout}).items() if on]
    named = items if items.given() or settings else None
    if service.revoke(call, source, named, settings, everywhere=everywhere):
        terminal.say("Revoked, from the next event on.")
    elif named:
        raise InputError(
            f"{source} has no such grant {'for every project' if everywhere else 'in this project'}.",
            f"See `sandboxer policy show {source}`: it may come from a named policy, or from --everywhere.",
        )
    else:
        terminal.say(f"{source} has no grants {'for every project' if everywhere else 'in this project'}.")
    for grant in service.grants(source, service.project_key(call)):
        place = "every project" if grant.project == "*" else grant.project
        terminal.say(f"Still allowed in {place}: {describe(grant.layer)}")
