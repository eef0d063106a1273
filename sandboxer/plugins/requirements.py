"""The npm and Python packages that a plugin declares."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from sandboxer.documents import read_json, read_text, read_toml
from sandboxer.errors import InputError
from sandboxer.plugins.code import Code
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.tree import inside

NPM_GROUPS = ("dependencies", "optionalDependencies")
_LOCK_FILES = ("package-lock.json", "npm-shrinkwrap.json")


@dataclass(frozen=True, slots=True)
class Dependencies:
    kind: Literal["npm", "python"]
    file: str
    packages: tuple[str, ...]
    inputs: tuple[str, ...]
    """The files that decide what gets installed."""


def declared_dependencies(plugin: Plugin) -> list[Dependencies]:
    """Those at the plugin's root, and in the folders that lead to its hooks' scripts."""
    hooks, files = [*plugin.contents.hooks, *plugin.relayed_hooks], plugin.record.files
    scripts = Code(plugin.root, files).of_hooks(hooks)
    folders = {str(folder) for name in scripts for folder in PurePosixPath(name).parents} | {"."}
    found = []
    for folder in sorted(folders) if hooks else ():
        prefix = "" if folder == "." else f"{folder}/"
        if "node_modules" in folder.split("/"):
            continue
        vendored = any(name.startswith(f"{prefix}node_modules/") for name in files)
        if not vendored and (packages := _packages(plugin.root, name := f"{prefix}package.json")):
            locks = [prefix + lock for lock in _LOCK_FILES if prefix + lock in files]
            found.append(Dependencies("npm", name, packages, (name, *locks)))
        for name in (f"{prefix}requirements.txt", f"{prefix}pyproject.toml"):
            if packages := _packages(plugin.root, name):
                found.append(Dependencies("python", name, packages, (name, *_included(plugin.root, name))))
                break
    return found


def _packages(root: Path, name: str) -> tuple[str, ...]:
    if not (path := root / name).is_file():
        return ()
    try:
        if name.endswith(".txt"):
            return tuple(
                line for file in (name, *_included(root, name)) for line in _requirements(root / file)
            )
        if name.endswith(".toml"):
            return tuple(map(str, _member(_member(read_toml(path), "project", dict), "dependencies", list)))
        document = read_json(path)
    except InputError as error:
        return (f"({error.message.replace(f'{root}/', '')})",)
    groups = (_member(document, key, dict) for key in NPM_GROUPS)
    return tuple(f"{package}@{version}" for group in groups for package, version in group.items())


def _member(document: object, key: str, kind: type) -> Any:
    return document[key] if isinstance(document, dict) and isinstance(document.get(key), kind) else kind()


def _lines(path: Path) -> Iterator[str]:
    for line in read_text(path).replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        if words := f" {line}".partition(" #")[0].split():
            yield " ".join(words)


def _include(line: str) -> str | None:
    option, _, name = line.partition(" ")
    return name if option in ("-r", "--requirement") else None


def _requirements(path: Path) -> Iterator[str]:
    return (line for line in _lines(path) if not _include(line))


def _included(root: Path, name: str) -> list[str]:
    """The files that a requirements file takes in, however indirectly."""
    names = [name] if name.endswith(".txt") else []
    for current in names:
        try:
            others = list(filter(None, map(_include, _lines(root / current))))
        except InputError:
            continue
        for other in others:
            path = inside(root, posixpath.join(posixpath.dirname(current), other))
            if path and (relative := str(path.relative_to(root))) not in names:
                names.append(relative)
    return names[1:]
