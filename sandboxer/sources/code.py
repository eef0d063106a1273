"""The code behind a project's or the user's hooks, as far as their commands show it."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sandboxer.hooks import Hook
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.sources.files import agent_folder, is_wiring, project_files, read_own_file, user_files
from sandboxer.sources.scripts import head, mentions_transcript, named_files
from sandboxer.sources.source import PROJECT, Source
from sandboxer.stamps import Stamps

_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".ps1", ".jq")
_SCRIPT_FOLDERS = ("hooks", "scripts", "bin")
_MOST_NEIGHBOURS = 200
# A sandbox has its own.
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib", "/etc/", "/opt/homebrew/", "/System/", "/nix/")


@dataclass(frozen=True, slots=True)
class Code:
    digest: str
    reads_transcript: bool
    places: tuple[Path, ...] = ()
    """The scripts that hooks name, or their folders where those are made for scripts."""
    files: tuple[Path, ...] = ()
    """The scripts in those places."""


def project_variables(project: Path | None, settings: Settings) -> dict[str, str]:
    names = ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "CURSOR_PROJECT_DIR", "PWD") if project else ()
    return {"HOME": settings.user_home, **dict.fromkeys(names, str(project))}


def code_of(source: Source, site: Site, settings: Settings, stamps: Stamps, *, closely: bool = False) -> Code:
    if source.package:
        return Code(source.package.digest, source.package.reads_transcript)
    if site.owner and not (source.name == PROJECT and site.root):
        # A team's shared hooks have no scripts: what they name would be the server's own files.
        return Code(_digest_of(source.hooks).hexdigest(), mentions_transcript(source.hooks, ()))
    return own_code(source.name, site, settings, stamps, closely=closely)


def _digest_of(hooks: Iterable[Hook]) -> "hashlib._Hash":
    return hashlib.sha256(repr(sorted({_identity(hook) for hook in hooks})).encode())


def own_code(name: str, site: Site, settings: Settings, stamps: Stamps, *, closely: bool = False) -> Code:
    """Of the hooks for every agent. `closely` also stamps the scripts beside those that hooks name."""
    project = site.root
    paths = project_files(project, stamps) if name == PROJECT and project else user_files(settings, stamps)
    found = (hook for path in paths for hook in read_own_file(path).hooks)
    hooks = [hook for hook in found if hook.kind != "instruction" and not is_wiring(hook)]
    scripts = list(dict.fromkeys(scripts_of(name, hooks, site, settings)))
    stamps.add(*scripts)
    places = tuple(
        dict.fromkeys(script.parent if _keeps_scripts(script.parent) else script for script in scripts)
    )
    neighbours = list(
        itertools.islice((file for place in places for file in _scripts_in(place)), _MOST_NEIGHBOURS)
    )
    if closely:
        stamps.add(*neighbours, *{file.parent for file in neighbours})

    files = sorted({*scripts, *neighbours})
    digest = _digest_of(hooks)
    for file in files:
        # The same in every checkout, since a team's grants hold for all of them.
        place = os.fsencode(str(file).removeprefix(f"{project}/"))
        digest.update(hashlib.sha256(place + b"\0" + head(file)).digest())
    return Code(digest.hexdigest(), mentions_transcript(hooks, files), places, tuple(files))


def _identity(hook: Hook) -> str:
    details = [hook.fields.get(key) for key in ("if", "env", "cwd", "shell", "headers", "allowedEnvVars")]
    return repr((hook.event, hook.kind, hook.command, hook.args, hook.matcher, details))


def scripts_of(name: str, hooks: list[Hook], site: Site, settings: Settings) -> Iterator[Path]:
    """A project's hooks never decide what is looked at outside it, nor the user's what is shown inside."""
    project, shown = site.root, site.root and Path(site.shown)
    variables = project_variables(shown, settings)
    for hook in hooks:
        for file in named_files(hook, variables, shown or agent_folder(hook.dialect, settings), site.find):
            inside = [project is not None and path.is_relative_to(project) for path in (file, file.resolve())]
            belongs = (
                all(inside) if name == PROJECT else not any(inside) and not str(file).startswith(_SYSTEM)
            )
            if belongs and (file.suffix in _SUFFIXES or os.access(file, os.X_OK)):
                yield file


def _keeps_scripts(folder: Path) -> bool:
    return folder.name in _SCRIPT_FOLDERS or folder.parent.name == "hooks"


def _scripts_in(place: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(place):
        subfolders[:] = sorted(name for name in subfolders if name != "node_modules" and name[0] != ".")
        files = (Path(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES))
        yield from (file for file in files if file.is_file() and not file.is_symlink())
