"""Finding a plugin's manifests. It may have one for each agent, and each decides its hooks' dialect."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandboxer.documents import read_json
from sandboxer.errors import InputError
from sandboxer.plugins.tree import inside
from sandboxer.sources.files import LYNA_FILE
from sandboxer.sources.source import DIALECT_ORDER

DEFAULT_HOOKS = "hooks/hooks.json"
COPILOT_HOOKS = "hooks.json"

_SHARED_MANIFEST = "plugin.json"
_EXTENSIONS = {"com.openai": "codex", "ai.trapezohe.ghast": "ghast"}
_MANIFESTS = {
    ".claude-plugin/plugin.json": "claude",
    ".codex-plugin/plugin.json": "codex",
    ".ghast-plugin/plugin.json": "ghast",
    "gemini-extension.json": "gemini",
    ".cursor-plugin/plugin.json": "cursor",
    ".github/plugin/plugin.json": "copilot",
    ".plugin/plugin.json": "copilot",
}
_MARKS = (*_MANIFESTS, _SHARED_MANIFEST, DEFAULT_HOOKS, COPILOT_HOOKS, LYNA_FILE)
_OTHER_PARTS = ("skills", "commands", "agents", ".mcp.json")
COMPONENTS = ("hooks", "commands", "agents", "skills", "mcpServers", "lspServers", "outputStyles")


@dataclass(frozen=True, slots=True)
class Manifest:
    dialect: str
    file: Path
    fields: Mapping[str, Any]
    place: str = ""
    """What goes before a field's name to say where in the file it stands."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A marketplace's word on a plugin, which counts as one more manifest."""

    dialect: str
    file: str
    fields: Mapping[str, Any]

    @property
    def definition(self) -> object:
        """The part that changes what the plugin does."""
        acting = {key: self.fields[key] for key in (*COMPONENTS, "userConfig") if key in self.fields}
        return [self.dialect, self.strict, acting] if acting or not self.strict else None

    @property
    def strict(self) -> bool:
        return self.fields.get("strict") is not False


def has_manifest(folder: Path) -> bool:
    """Whether the folder has a manifest or a hook file."""
    return any(os.path.lexists(folder / mark) for mark in _MARKS)


def plugin_around(path: Path) -> Path | None:
    """The plugin whose manifest or hook file this is, or the folder of that."""
    for mark in map(Path, (*_MANIFESTS, DEFAULT_HOOKS, _SHARED_MANIFEST)):
        for part in (mark, *mark.parents[:-1]):
            if path.match(str(part)) and ((root := path.parents[len(part.parts) - 1]) / mark).is_file():
                return root
    return None


def is_plugin(folder: Path) -> bool:
    return has_manifest(folder) or any(os.path.lexists(folder / part) for part in _OTHER_PARTS)


def read_object(root: Path, name: str) -> dict[str, Any] | None:
    path = inside(root, name)
    if not path or not path.is_file():
        return None
    document = read_json(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return document


def read_manifests(root: Path, entry: Entry | None) -> list[Manifest]:
    """In the order of the dialects. A plugin that names no agent is Claude Code's."""
    found = [
        Manifest(dialect, root / name, fields)
        for name, dialect in _MANIFESTS.items()
        if (fields := read_object(root, name)) is not None
    ]
    names_agent = bool(found)
    for manifest in _shared(root):
        found.append(manifest)
        names_agent |= bool(manifest.place)
    if entry:
        _check_strictness(entry, found)
        found.append(Manifest(entry.dialect, Path(entry.file), entry.fields, f"{entry.fields.get('name')}: "))
    if not names_agent:
        found.append(Manifest("claude", root, {}))
    return sorted(found, key=lambda manifest: DIALECT_ORDER.index(manifest.dialect))


def _shared(root: Path) -> Iterator[Manifest]:
    """A `plugin.json` at the root serves the agents in its `extensions`, or else Copilot."""
    if (fields := read_object(root, _SHARED_MANIFEST)) is None:
        return
    extensions = fields.get("extensions")
    parts = {
        key: part
        for key in _EXTENSIONS
        if isinstance(extensions, dict) and isinstance(part := extensions.get(key), dict)
    }
    for key, part in parts.items():
        merged = {**fields, "hooks": None, **part}
        yield Manifest(_EXTENSIONS[key], root / _SHARED_MANIFEST, merged, f'extensions["{key}"].')
    if not parts or fields.get("hooks"):
        yield Manifest("copilot", root / _SHARED_MANIFEST, fields)


def _check_strictness(entry: Entry, manifests: list[Manifest]) -> None:
    """With `strict: false` the entry is the whole definition, so two of them are ambiguous."""
    if entry.strict or entry.dialect != "claude" or not any(key in entry.fields for key in COMPONENTS):
        return
    for manifest in manifests:
        if manifest.dialect == "claude" and (
            declared := [key for key in COMPONENTS if manifest.fields.get(key)]
        ):
            raise InputError(
                f'{manifest.file} declares {declared[0]}, but its entry in {entry.file} has "strict": false '
                "and so claims to be the whole definition.",
                "Declare the parts in one of the two, or install the plugin's folder with --subdir.",
            )
