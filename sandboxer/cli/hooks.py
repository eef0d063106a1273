"""`sandboxer hooks`: look at a project's hooks and change them. Nothing here runs one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sandboxer.cli.terminal import JsonOption, ProjectOption, current
from sandboxer.dialects import DIALECTS, read_hook_file
from sandboxer.dialects.changes import add_hook, remove_hook, switch_hook
from sandboxer.errors import InputError
from sandboxer.events import event_type
from sandboxer.hooks import Hook, Problem
from sandboxer.service.hookbook import lyna_entry, problems_in, read_project, sentence, tidy, type_of
from sandboxer.sources.files import LYNA_FILE
from sandboxer.text import one_line

app = typer.Typer(help="List, check and edit the project's hooks.", no_args_is_help=True)

Which = Annotated[
    str,
    typer.Argument(
        metavar="HOOK", help="Its number in `hooks list`, or a piece of its command or description."
    ),
]


@app.command("list")
def list_hooks(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Show the project's hooks, numbered."""
    terminal = current()
    root = _project(project)
    hooks, problems = read_project(root)
    if as_json:
        rows = [{"number": number, **_row(hook), **_details(hook)} for number, hook in enumerate(hooks, 1)]
        terminal.json({"hooks": rows, "problems": [sentence(problem) for problem in problems]})
        return
    if hooks:
        terminal.table(
            ("#", "event", "matcher", "type", "state", "file", "command", "description"),
            (
                (
                    n,
                    h.event,
                    h.matcher,
                    type_of(h),
                    _state(h),
                    h.file.relative_to(root),
                    h.label,
                    h.description,
                )
                for n, h in enumerate(hooks, 1)
            ),
            width=60,
        )
    else:
        terminal.say(f"No hooks in {root}. Add one with `sandboxer hooks add EVENT COMMAND`.")
    _warn(problems)


@app.command()
def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A hook file or an agent's settings.")],
    dialect: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(DIALECTS)}. Default: told from the file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the hooks and the problems in a file. Exits 1 if it can't be read."""
    terminal = current()
    path = terminal.settings.path(file)
    try:
        found = read_hook_file(path, dialect)
    except InputError as error:
        if as_json:
            terminal.json({"hooks": [], "problems": [str(error)]})
        raise
    problems = problems_in(path, found)
    if as_json:
        terminal.json({"hooks": list(map(_row, found.hooks)), "problems": list(map(sentence, problems))})
        return
    if found.hooks:
        terminal.table(
            ("event", "matcher", "type", "state", "timeout", "command"),
            ((h.event, h.matcher, type_of(h), _state(h), f"{_timeout(h):g} s", h.label) for h in found.hooks),
        )
    _warn(problems)
    read_as = f", read as {found.hooks[0].dialect}" if found.hooks else ""
    terminal.say(f"{len(found.hooks)} hook(s) and {len(problems)} problem(s){read_as}.")


@app.command()
def add(
    event: Annotated[str, typer.Argument(metavar="EVENT", help="Such as PostToolUse.")],
    text: Annotated[str | None, typer.Argument(metavar="COMMAND", help="A shell command, in quotes.")] = None,
    command: Annotated[str | None, typer.Option(help="The same as COMMAND.")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="An instruction for the model, in place of a command.")
    ] = None,
    kind: Annotated[str | None, typer.Option("--type", help="What COMMAND is: command or prompt.")] = None,
    matcher: Annotated[
        str | None, typer.Option(help="The tools that it is for, such as 'Edit|Write'.")
    ] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Its time limit.")] = None,
    description: Annotated[str | None, typer.Option(help="A note on what it is for.")] = None,
    project: ProjectOption = None,
) -> None:
    """Add a hook to .lyna_ai/hooks.json."""
    terminal, declared = current(), event_type(event)
    texts = [given for given in (text, command, prompt) if given is not None]
    if len(texts) != 1:
        raise InputError("A hook needs one text.", "Give one of COMMAND, --command and --prompt.")
    if prompt is not None and (kind or "prompt").lower() != "prompt":
        raise InputError(f"--prompt and --type {kind} disagree.", "Leave out --type.")
    kind = "prompt" if prompt is not None else (kind or "command").lower()
    entry = lyna_entry(event, kind, texts[0], matcher, timeout, description)
    file = _project(project) / LYNA_FILE
    added, doubts = add_hook(file, entry)
    terminal.say(f"Added a {declared.name} hook to {file}." if added else f"{file} has that hook already.")
    for doubt in doubts:
        terminal.warn(f"warning: {doubt.text} {doubt.fix}")


@app.command()
def enable(which: Which, project: ProjectOption = None) -> None:
    """Switch a hook on."""
    hook = _choose(which, project)
    switch_hook(hook, True)
    current().say(f"Enabled {_name(hook)}")


@app.command()
def disable(which: Which, project: ProjectOption = None) -> None:
    """Switch a hook off, and keep its entry."""
    hook = _choose(which, project)
    switch_hook(hook, False)
    current().say(f"Disabled {_name(hook)}")
    if hook.dialect == "claude" and hook.file.parent.name == ".claude":
        current().warn(
            'warning: sandboxer now skips this hook, but Claude Code knows no "enabled": where it reads '
            f"{hook.file.name} itself, it still runs the hook.\n"
            "  fix: To stop that too, use `sandboxer hooks remove`."
        )


@app.command()
def remove(which: Which, project: ProjectOption = None) -> None:
    """Delete a hook's entry from its file."""
    hook = _choose(which, project)
    remove_hook(hook)
    current().say(f"Removed the {hook.event} hook from {hook.file}: {hook.label}")


def _project(option: str | None) -> Path:
    """A folder with no hooks and no repository yet is a project too, or it could never get its first hook."""
    return current().project(option) or current().required_project(option or ".")


def _choose(which: str, project: str | None) -> Hook:
    hooks, problems = read_project(_project(project))
    unreadable = [problem for problem in problems if not problem.entry and problem.lost]
    piece = which.strip().casefold()
    if piece.isdecimal():
        chosen = [hook for number, hook in enumerate(hooks, 1) if str(number) == piece]
    else:
        texts = {hook: (hook.label.casefold(), (hook.description or "").casefold()) for hook in hooks}
        exact = [hook for hook in hooks if piece and piece in texts[hook]]
        chosen = exact or [hook for hook in hooks if piece and any(piece in text for text in texts[hook])]
    if len(chosen) > 1:
        numbers = ", ".join(str(hooks.index(hook) + 1) for hook in chosen[:20])
        raise InputError(f"{which!r} fits {len(chosen)} hooks.", f"Give one of their numbers: {numbers}.")
    if not chosen:
        _warn(unreadable)
        raise InputError(f"The project has no hook {which!r}.", "See `sandboxer hooks list`.")
    return chosen[0]


def _name(hook: Hook) -> str:
    return f"the {hook.event} hook in {hook.file}: {one_line(hook.label)}"


def _state(hook: Hook) -> str:
    return "enabled" if hook.enabled else "disabled"


def _timeout(hook: Hook) -> float:
    return tidy(hook.timeout or DIALECTS[hook.dialect].default_timeout(hook))


def _row(hook: Hook) -> dict[str, Any]:
    return {"event": hook.event, "type": type_of(hook), "command": hook.command, "timeout": _timeout(hook)}


def _details(hook: Hook) -> dict[str, Any]:
    names = ("args", "matcher", "description", "enabled", "dialect", "file", "entry")
    return {name: getattr(hook, name) for name in names}


def _warn(problems: Sequence[Problem]) -> None:
    for problem in problems:
        current().warn(f"problem: {problem}" + (f"\n  fix: {problem.fix}" if problem.fix else ""))
