"""Works out a hook file's dialect: from where it lies, then from its shape."""

import os
from pathlib import Path

from sandboxer.dialects.syntax import known_key, member
from sandboxer.dialects.translation import EVENTS
from sandboxer.documents import read_json
from sandboxer.errors import InputError

_FOLDERS = {
    ".lyna_ai": "lyna",
    ".claude": "claude",
    ".claude-plugin": "claude",
    ".codex": "codex",
    ".codex-plugin": "codex",
    ".ghast-plugin": "ghast",
    ".gemini": "gemini",
    ".cursor": "cursor",
    ".cursor-plugin": "cursor",
    ".copilot": "copilot",
}
_MANIFESTS = {
    ".claude-plugin/plugin.json": "claude",
    ".codex-plugin/plugin.json": "codex",
    "gemini-extension.json": "gemini",
    ".cursor-plugin/plugin.json": "cursor",
    ".github/plugin/plugin.json": "copilot",
}
_EXTENSIONS = {"ai.trapezohe.ghast": "ghast", "com.openai": "codex"}
_OWN_EVENTS = {
    "gemini": set(EVENTS["gemini"]),
    "copilot": {"userPromptSubmitted", "userPromptTransformed", "agentStop", "errorOccurred"},
}


def detect(path: Path, document: object) -> str:
    path = Path(os.path.abspath(path))
    if path.parent.name in _FOLDERS:
        return _FOLDERS[path.parent.name]
    if path.parent.parent.name in (".github", ".copilot") and path.parent.name in ("hooks", "copilot"):
        return "copilot"
    if path.suffix.lower() == ".toml":
        return "codex"
    # A package for several agents has several manifests, and often a file for each: `codex-hooks.json`.
    declared = _declared(path.parent.parent if path.parent.name == "hooks" else path.parent)
    stem = path.stem.lower().removeprefix("hooks-").removesuffix("-hooks")
    named = stem if stem in _FOLDERS.values() else None
    shape = _by_shape(document)
    if named in declared or not shape:
        return named or next(iter(declared), "claude")
    return shape


def _declared(root: Path) -> list[str]:
    found = [dialect for manifest, dialect in _MANIFESTS.items() if os.path.isfile(root / manifest)]
    try:
        manifest = read_json(root / "plugin.json")
    except InputError:
        return found
    return found + [dialect for key, dialect in _EXTENSIONS.items() if member(manifest, "extensions", key)]


def _by_shape(document: object) -> str | None:
    top = {known_key(key): value for key, value in document.items()} if isinstance(document, dict) else {}
    section = top.get("hooks", document)
    if isinstance(section, list):
        return "lyna" if "event" in _keys(section) else None
    if not isinstance(section, dict):
        return None
    for dialect, events in _OWN_EVENTS.items():
        if events & section.keys():
            return dialect
    keys = _keys([entry for entries in section.values() if isinstance(entries, list) for entry in entries])
    if keys & {"bash", "powershell", "timeoutSec", "exec"}:
        return "copilot"
    if "hooks" in keys:
        return (
            "gemini" if "${extensionPath}" in str(section) or "GEMINI_PROJECT_DIR" in str(section) else None
        )
    if top.get("version") == 1 and keys:
        return "cursor" if any(event[:1].islower() for event in section) else "copilot"
    return None


def _keys(entries: list[object]) -> set[str]:
    return {known_key(key) for entry in entries if isinstance(entry, dict) for key in entry}
