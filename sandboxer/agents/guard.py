"""Spots tool calls that would change sandboxer's own grants, plugins or wiring.

It reads a command as written, which stops a model that is only trying to get past a refusal.
It can't see what a script or a computed word will do.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

from sandboxer import locations
from sandboxer.agents.commands import Command, TooIntricate, simple_commands
from sandboxer.agents.profiles import AGENTS
from sandboxer.dialects.patches import edits, to_calls
from sandboxer.dialects.translation import EDITORS
from sandboxer.documents import read_text
from sandboxer.settings import Settings

_OFF_SWITCH = re.compile(
    r"disableAllHooks(?!\W{0,6}false)|allowManagedHooksOnly|hooksConfig|hooks\s*=\s*false|hooks\.state"
    r"|SANDBOXER_|CLAUDE_CODE_SHELL_PREFIX"
)
_AGENT_SETTINGS = re.compile(
    r"/\.(claude/settings(\.local)?\.json|codex/config\.toml|gemini/settings\.json)$"
)
_PROJECT_STATE = re.compile(r"/\.sandboxer(/|$)")
_WORD_IN_CODE = re.compile(r"[^\s'\"`(),;=]+")

# sandboxer's commands that change nothing. For a group, its commands that don't.
_HARMLESS = {
    "fire",
    "request",
    "runs",
    "ps",
    "stop",
    "doctor",
    "diagnostics",
    "watch",
    "exec",
    "image",
    "hook",
    "schema",
    "completion",
}
_HARMLESS_IN = {
    "hooks": {"list", "check"},
    "plugin": {"list", "show", "review", "test"},
    "policy": {"show", "list"},
}

_READERS = {
    *("cat", "head", "tail", "less", "more", "bat", "ls", "tree", "stat", "file", "wc", "du", "diff", "cmp"),
    *("grep", "egrep", "rg", "jq", "json.tool", "cut", "echo", "printf", "test", "realpath", "readlink"),
    *("dirname", "basename", "cd", "pushd", "which", "type", "sha256sum", "shasum", "md5sum", "sandboxer"),
}
_GIT_WRITERS = {"rm", "mv", "checkout", "restore", "clean"}
_INTERPRETER = re.compile(r"(ba|z|da)?sh|python[\d.]*|node|bun|deno|ruby|perl|source|\.")
_INSTALLERS = {"pip", "pip3", "pipx", "uv"}
_TREE_CHANGERS = {"rm", "chmod", "chown"}
_LONGEST_COMMAND = 200_000


@dataclass(frozen=True, slots=True)
class _Places:
    own: tuple[str, ...]
    """Folders and files, as real paths in lower case."""
    switches: tuple[str, ...]
    """Files that matter only for their off switch."""

    def holds(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{it}/") for it in self.own) or bool(_PROJECT_STATE.search(path))

    def lie_below(self, pattern: str) -> bool:
        """As in the shell, a wildcard matches no hidden name."""
        return any(
            all(
                fnmatchcase(name, wanted) and (name[:1] != "." or wanted[:1] == ".")
                for name, wanted in zip(place.split("/"), pattern.rstrip("/").split("/"), strict=False)
            )
            for place in self.own
        )


def _places(settings: Settings) -> _Places:
    files = {name: agent.settings_file(settings) for name, agent in AGENTS.items()}
    own = tuple(_real(str(path)) for path in (settings.home, *files.values()))
    return _Places(own, (_real(str(files["codex"].with_name("config.toml"))),))


def _real(path: str) -> str:
    """A Mac's paths have no case."""
    return os.path.realpath(path.replace("\0", "")).lower()


_known: dict[object, _Places] = {}


def concern(payload: Mapping[str, Any], settings: Settings) -> str | None:
    """Why the user should be asked about this tool call, if they should."""
    tool, arguments = payload["tool_name"], payload["tool_input"]
    if tool not in EDITORS and not isinstance(arguments.get("command"), str) and not tool.startswith("mcp__"):
        return None
    caller = settings.identity, settings.environ.get("SANDBOXER_HOME")
    places = _known.get(caller) or _known.setdefault(caller, _places(settings))
    change = next(_Inspection(settings, places, payload["cwd"]).of_call(tool, arguments), None)
    return change and f"This would change how sandboxer guards the agent: it {change}."


@dataclass
class _Inspection:
    settings: Settings
    places: _Places
    cwd: str
    room: int = 2 * _LONGEST_COMMAND
    """For the characters of all paths, which each `cd` can make longer."""

    def of_call(self, tool: str, arguments: Mapping[str, Any]) -> Iterator[str]:
        if tool in EDITORS:
            path = str(arguments.get("file_path") or arguments.get("notebook_path") or "")
            yield from self._of_edit(path, arguments)
        elif isinstance(command := arguments.get("command"), str):
            if isinstance(folder := arguments.get("dir_path"), str):
                self.cwd = self._path(folder)
            try:
                yield from self._of_script(command)
            except TooIntricate:
                if re.search(r"sandboxer|\.(claude|codex|gemini)\b", command):
                    yield "is too long to check, and names sandboxer or an agent's settings"
        elif re.search("write|edit|move|delete|remove", tool.rpartition("__")[2]):
            for key in ("path", "file_path", "source", "destination"):
                yield from self._of_edit(str(arguments.get(key, "")), arguments)

    def _path(self, word: str) -> str:
        environ = {"PWD": self.cwd, "SANDBOXER_HOME": str(self.settings.home)}
        word = re.sub(
            r"\$\{?(\w+)\}?", lambda it: environ.get(it[1]) or self.settings.environ.get(it[1], it[0]), word
        )
        return locations.expand(word, self.settings.environ, self.cwd)

    def _has_switch(self, word: str) -> bool:
        path = self._path(word)
        return bool(_AGENT_SETTINGS.search(path.lower())) or _real(path) in self.places.switches

    def _of_edit(self, word: str, arguments: Mapping[str, Any]) -> Iterator[str]:
        path = self._path(word)
        if word and self.places.holds(_real(path)):
            yield f"writes to {path}"
        elif word and self._has_switch(word):
            before = after = _text(path)
            for edit in edits(arguments):
                old, new = edit["old_string"], edit["new_string"]
                after = after.replace(old, new) if old and old in after else f"{after}\n{new}"
            if len(_OFF_SWITCH.findall(after)) > len(_OFF_SWITCH.findall(before)):
                yield f"may switch hooks off in {path}"

    def _of_script(self, script: str) -> Iterator[str]:
        if len(script) > _LONGEST_COMMAND:
            raise TooIntricate
        for tool, arguments in to_calls(script, self.cwd):
            yield from self.of_call(tool, arguments)
        for command in simple_commands(script):
            yield from _of_sandboxer(command.words)
            for word, whole_tree in _written(command):
                self._spend(word)
                real = _real(self._path(word))
                if self.places.holds(real) or ((whole_tree or "*" in word) and self.places.lie_below(real)):
                    yield f"may write to {self._path(word)}"
                elif _OFF_SWITCH.search(script) and self._has_switch(word):
                    yield f"may switch hooks off in {self._path(word)}"
            if command.program in ("cd", "pushd"):
                self._spend("")
                self.cwd = self._path(next(iter(command.operands), "~"))

    def _spend(self, word: str) -> None:
        self.room -= len(self.cwd) + len(word)
        if self.room < 0:
            raise TooIntricate


def _text(path: str) -> str:
    with suppress(ValueError):
        return read_text(Path(path))
    return ""


def _of_sandboxer(words: list[str]) -> Iterator[str]:
    program = os.path.basename(words[0]).lower() if words else ""
    if program in _INSTALLERS and "uninstall" in words and "sandboxer" in words:
        yield "uninstalls sandboxer"
    # After an option, `--help` may be that option's value.
    helps = any(word in ("--help", "-h") and not before.startswith("-") for before, word in pairwise(words))
    if program != "sandboxer" or (helps and "--" not in words):
        return
    name, action, *_ = [*(word for word in words[1:] if not word.startswith("-")), "", ""]
    harmless = not name or name in _HARMLESS or (name in _HARMLESS_IN and action in {"", *_HARMLESS_IN[name]})
    if not harmless or "--choose-backend" in words:
        yield f"runs `{' '.join(['sandboxer', *words[1:]])[:200]}`"


def _written(command: Command) -> Iterator[tuple[str, bool]]:
    """The words that may name what the command writes, and whether it acts on all that lies below."""
    yield from ((word, False) for word in command.outputs)
    program, words, operands = command.program, command.words[1:], command.operands
    in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in words)
    if (
        program in _READERS
        or (program in ("sed", "awk", "yq") and not in_place)
        or (program == "git" and _GIT_WRITERS.isdisjoint(operands[:1]))
        or (program == "find" and {"-delete", "-exec", "-execdir"}.isdisjoint(words))
    ):
        return
    if program in ("cp", "mv", "rsync", "install") and operands and "-t" not in words:
        yield from ((word, True) for word in operands[:-1] if program == "mv")
        operands = [operands[-1], *(f"{operands[-1]}/{os.path.basename(it)}" for it in operands[:-1])]
    elif _INTERPRETER.fullmatch(program) and not (program == "perl" and in_place):
        # Plugins tell the model to run their scripts, which lie in sandboxer's folder.
        inline = operands[:1] if {"-c", "-e", "--eval"}.intersection(words) else []
        code = "\n".join([*inline, command.document])
        operands = [
            *operands[1:],
            *(word for word in _WORD_IN_CODE.findall(code) if "/" in word or ".json" in word),
        ]
    for word in operands:
        yield word.removeprefix("of="), program in _TREE_CHANGERS
