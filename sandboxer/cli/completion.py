"""`sandboxer completion`."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from sandboxer.cli.app import COMMANDS, GROUPS
from sandboxer.cli.terminal import current
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES

# Each script passes the words up to the cursor, and offers files if it gets nothing back.
_SCRIPTS = {
    "bash": """\
_sandboxer() {
    local IFS=$'\\n'
    COMPREPLY=($("${COMP_WORDS[0]}" completion --after -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _sandboxer sandboxer""",
    "zsh": """\
#compdef sandboxer
_sandboxer() {
    local -a found=(${(f)"$(sandboxer completion --after -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -M 'm:{a-zA-Z}={A-Za-z}' -a found; else _files; fi
}
if [[ $funcstack[1] == _sandboxer ]]; then _sandboxer; else compdef _sandboxer sandboxer; fi""",
    "fish": """\
function __sandboxer_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -e words[1]
    set -l found (sandboxer completion --after -- $words "$word" 2>/dev/null)
    if set -q found[1]
        printf '%s\\n' $found
    else
        __fish_complete_path "$word"
    end
end
complete --command sandboxer --no-files --arguments '(__sandboxer_complete)'""",
}
# Parameters whose values are the keys of a table: its module, and its name there.
_TABLES = {
    "agent": ("sandboxer.agents.profiles", "AGENTS"),
    "api": ("sandboxer.request", "APIS"),
    "dialect": ("sandboxer.dialects", "DIALECTS"),
    "kind": ("sandboxer.cli.schema", "SCHEMAS"),
}

app = typer.Typer()


@app.command()
def completion(
    shell: Annotated[list[str], typer.Argument(metavar="SHELL", help="bash, zsh or fish.")],
    after: Annotated[bool, typer.Option("--after", hidden=True)] = False,
) -> None:
    """Print a script that completes commands, options and event names in a shell."""
    if after:
        *before, word = shell
        found = [it for it in _candidates(before, word) if it.lower().startswith(word.lower())]
    elif len(shell) == 1 and shell[0].lower() in _SCRIPTS:
        found = [_SCRIPTS[shell[0].lower()]]
    else:
        raise InputError(f"There is no completion for {' '.join(shell)}.", f"Use {', '.join(_SCRIPTS)}.")
    if found:
        current().say("\n".join(found))


def _candidates(before: Sequence[str], word: str) -> Iterable[str]:
    if not before:
        return ("--help", "--version") if word.startswith("-") else (*COMMANDS, *GROUPS)
    name, *words = before
    if not (module := GROUPS.get(name) or COMMANDS.get(name)):
        return ()
    command: Any = typer.main.get_group(importlib.import_module(f"sandboxer.cli.{module}").app)
    command = command if name in GROUPS else command.commands[name]
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    return _within(command, words, word)


def _within(command: Any, words: Sequence[str], word: str) -> Iterable[str]:
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    options = {name: it for it in command.params if it not in arguments and not it.hidden for name in it.opts}
    awaited = None
    for earlier in words:
        if not awaited and not earlier.startswith("-"):
            arguments = arguments[1:]
        awaited = options[earlier] if earlier in options and not options[earlier].is_flag else None
    if awaited:
        return _values(awaited.name)
    if word.startswith("-"):
        return (*options, "--help")
    return _values(arguments[0].name) if arguments else getattr(command, "commands", ())


def _values(parameter: str) -> Iterable[str]:
    if parameter in _TABLES:
        module, table = _TABLES[parameter]
        return list(getattr(importlib.import_module(module), table))
    return {"event": list(EVENT_TYPES), "shell": list(_SCRIPTS)}.get(parameter, ())
