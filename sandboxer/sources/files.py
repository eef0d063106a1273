"""The hook files of a project and of the user."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandboxer.dialects import read_hook_file
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Hook, HookFile, Problem
from sandboxer.settings import Settings
from sandboxer.sources.source import PROJECT, USER, Source, choose_dialect
from sandboxer.stamps import Stamps

LYNA_FILE = ".lyna_ai/hooks.json"

_PROJECT_FILES = (
    ("lyna", LYNA_FILE),
    ("claude", ".claude/settings.json"),
    ("claude", ".claude/settings.local.json"),
    ("codex", ".codex/hooks.json"),
    ("codex", ".codex/config.toml"),
    ("gemini", ".gemini/settings.json"),
    ("cursor", ".cursor/hooks.json"),
    ("copilot", ".github/hooks"),
)
_MOVED_FILES = ".sandboxer/hooks"
_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'";|&])++"""
# sandboxer as the command's program, by any path or launcher; not a hook that only mentions it.
_WIRING = re.compile(
    rf"\s*(?:\w+={_WORD} +)*+(?:exec |uvx |uv run |{_WORD} (?:-[A-Z] )*-m )?"
    r"""(?:sandboxer|[/~$][^;|&'"\n]*/sandboxer|['"][^;|&\n]*?/sandboxer['"])"""
    r" hook (?:claude|codex|gemini)\b"
)


@dataclass(frozen=True, slots=True)
class HookPath:
    dialect: str
    path: Path
    native: bool = True
    """Whether the dialect's agent reads this file itself."""


def _json_files(folder: Path, stamps: Stamps) -> list[Path]:
    stamps.add(folder)
    return sorted(folder.glob("*.json")) if folder.is_dir() else []


def _expand(places: list[tuple[str, Path]], moved: Path, stamps: Stamps) -> list[HookPath]:
    paths = []
    for dialect, place in places:
        files = [place] if place.suffix else _json_files(place, stamps)
        paths += [HookPath(dialect, file) for file in files]
    # Hooks taken over from an agent stand in files named `<dialect>[.<anything>].json`.
    known = {dialect for dialect, _ in places}
    for file in _json_files(moved, stamps):
        if (dialect := file.name.partition(".")[0]) in known:
            paths.append(HookPath(dialect, file, native=False))
    stamps.add(*(found.path for found in paths))
    return [found for found in paths if os.path.lexists(found.path)]


def moved_hooks_folder(project: Path | None, settings: Settings) -> Path:
    """Where hooks go that were taken over from an agent: a project's, or with no project the user's."""
    return project / _MOVED_FILES if project else settings.home / "hooks"


def project_files(project: Path, stamps: Stamps | None = None) -> list[HookPath]:
    places = [(dialect, project / name) for dialect, name in _PROJECT_FILES]
    return _expand(places, project / _MOVED_FILES, stamps or Stamps())


def agent_folder(agent: str, settings: Settings) -> Path:
    """The folder with an agent's user-level settings."""
    environ, home = settings.environ, Path(settings.user_home)
    if agent == "gemini":
        return settings.path(environ.get("GEMINI_CLI_HOME") or home) / ".gemini"
    variable = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}.get(agent, "")
    return settings.path(environ.get(variable) or home / f".{agent}")


def user_files(settings: Settings, stamps: Stamps | None = None) -> list[HookPath]:
    names = (
        ("claude", "settings.json"),
        ("codex", "hooks.json"),
        ("codex", "config.toml"),
        ("gemini", "settings.json"),
        ("cursor", "hooks.json"),
        ("copilot", "hooks"),
    )
    places = [("lyna", Path(settings.user_home, LYNA_FILE))]
    places += [(dialect, agent_folder(dialect, settings) / name) for dialect, name in names]
    return _expand(places, moved_hooks_folder(None, settings), stamps or Stamps())


def find_project(start: str, settings: Settings) -> Path | None:
    """The nearest folder at or above `start` that has hook files or `.git`; never home or the root."""
    folder, home = os.path.realpath(start), os.path.realpath(settings.user_home)
    marks = (".git", *(name for _, name in _PROJECT_FILES), ".sandboxer")
    while not _holds_home(folder, home):
        if any(os.access(f"{folder}/{mark}", os.F_OK) for mark in marks):
            return Path(folder)
        folder = os.path.dirname(folder)
    return None


def _holds_home(folder: str, home: str) -> bool:
    return folder == "/" or f"{home}/".startswith(f"{folder}/")


def as_project(given: str | os.PathLike[str], settings: Settings) -> Path | None:
    """The project in a folder that the user named. Home and the folders above it are no project."""
    folder = os.path.realpath(settings.path(given))
    if not os.path.isdir(folder):
        raise InputError(f"The project {folder} is not a folder.")
    return None if _holds_home(folder, os.path.realpath(settings.user_home)) else Path(folder)


def calls_sandboxer(command: str) -> bool:
    return _WIRING.match(command) is not None


def is_wiring(hook: Hook) -> bool:
    """Whether this is the entry by which an agent calls sandboxer."""
    return hook.kind == "command" and calls_sandboxer(hook.label)


def handler_key(hook: Hook) -> tuple[object, ...]:
    """Equal for copies of one hook in different files."""
    return hook.event, hook.kind, hook.command, hook.args, hook.matcher, repr(hook.fields.get("if"))


def read_own_file(found: HookPath) -> HookFile:
    try:
        return read_hook_file(found.path, found.dialect)
    except InputError as error:
        text = error.message.removeprefix(str(found.path)).lstrip(":, ")
        return HookFile(problems=(Problem(found.path, "", text, error.fix),))


def load_source(name: str, paths: list[HookPath], agent: str | None, *, skip_native: bool = False) -> Source:
    """`skip_native` leaves out the files that the firing agent runs itself."""
    assert name in (PROJECT, USER)
    files = {found: read_own_file(found) for found in paths}
    in_use = {
        found.dialect
        for found, file in files.items()
        if file.problems or any(not is_wiring(hook) for hook in file.hooks)
    }
    chosen = ("lyna", choose_dialect(in_use, agent))
    hooks: dict[object, Hook] = {}
    problems: list[Problem] = []
    for dialect in chosen:
        group = {found: file for found, file in files.items() if found.dialect == dialect}
        switches = [found.path for found, file in group.items() if file.disables_all is not None]
        if switches and any(file.disables_all for found, file in group.items() if found.path == switches[-1]):
            text = f"switches off all {dialect} hooks here."
            problems.append(Problem(switches[-1], "the off switch", text, "Remove it to run them."))
            continue
        skipped = [found for found in group if skip_native and found.native and dialect == agent]
        # A moved hook may be back in the agent's file, by a merge or a take-over that was cut short.
        native = {handler_key(hook) for found in skipped for hook in group[found].hooks if hook.enabled}
        for found, file in group.items():
            if found not in skipped:
                problems += file.problems
                ours = (
                    hook for hook in file.hooks if not is_wiring(hook) and handler_key(hook) not in native
                )
                hooks |= {(found.path, hook.entry): hook for hook in ours}
    if name == PROJECT:  # The user's own files for two agents are rarely meant for each other.
        problems += _passed_over(files, chosen[1])
    return Source(name, tuple(hooks.values()), tuple(problems))


def _passed_over(files: dict[HookPath, HookFile], chosen: str | None) -> Iterator[Problem]:
    """One agent's files stand in for another's. That must not take away an event's only guard unseen."""
    used = [found for found in files if found.dialect == chosen]
    covered = {hook.event for found in used for hook in files[found].hooks if not is_wiring(hook)}
    for found, file in files.items():
        for hook in () if found.dialect in ("lyna", chosen) or file.disables_all else file.hooks:
            gates = hook.event in EVENT_TYPES and EVENT_TYPES[hook.event].gates
            if gates and hook.enabled and hook.event not in covered and not is_wiring(hook):
                covered.add(hook.event)
                text = f"does not run: a project runs one agent's hooks, and here those are {chosen}'s."
                fix = f"Give {used[0].path} a {hook.event} hook too."
                yield Problem(found.path, hook.entry, text, fix, hook.event)
