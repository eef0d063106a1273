"""What a plugin's folder declares: who it is, its options, and its hooks in each dialect."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sandboxer.dialects import DIALECTS
from sandboxer.documents import read_text
from sandboxer.hooks import Hook, HookFile, Problem
from sandboxer.plugins.manifests import COPILOT_HOOKS, DEFAULT_HOOKS, Entry, Manifest, read_manifests
from sandboxer.plugins.options import KEY, Option
from sandboxer.plugins.tree import inside
from sandboxer.sources.files import LYNA_FILE, HookPath, read_own_file
from sandboxer.sources.source import choose_dialect

# Several agents look in hooks/hooks.json, but its author wrote it for one of them.
_FLAT = r'(?s)\A(?!.*"hooks"\s*:\s*\[)'
_SIGNS = {
    "claude": r'(?s)\A(?=.*"hooks"\s*:\s*\[).*CLAUDE_PLUGIN_ROOT',
    "codex": r"\b(CLAUDE_)?PLUGIN_ROOT",
    "gemini": r'extensionPath|"(Before|After)(Tool|Agent|Model)"',
    "cursor": _FLAT,
    "copilot": _FLAT,
}


@dataclass(frozen=True)
class Contents:
    root: Path
    manifests: tuple[Manifest, ...]
    options: Mapping[str, Option]
    dialects: Mapping[str, HookFile]
    """Only those that have hooks or problems."""
    problems: tuple[Problem, ...]
    """Those that concern every dialect."""

    def field(self, key: str) -> Any:
        return next((found.fields[key] for found in self.manifests if found.fields.get(key)), None)

    @property
    def hooks(self) -> list[Hook]:
        """Of all dialects."""
        return [hook for file in self.dialects.values() for hook in file.hooks]

    def chosen(self, agent: str | None) -> list[str]:
        """The dialects that run when `agent` fires an event."""
        other = choose_dialect(set(self.dialects) - {"lyna"}, agent)
        return [name for name in ("lyna", other) if name and name in self.dialects]


def read_contents(root: Path, entry: Entry | None = None) -> Contents:
    """`root` is a real path. Raises `InputError` if a manifest can't be read."""
    manifests = read_manifests(root, entry)
    reader = _HookReader(root)
    reader.add_file("lyna", inside(root, LYNA_FILE))
    for name in (DEFAULT_HOOKS, COPILOT_HOOKS):
        for dialect in _readers_of(root, name, manifests):
            reader.add_file(dialect, inside(root, name))
    for manifest in manifests:
        reader.add_declared(manifest)
    problems = list(reader.unread())
    options: dict[str, Option] = {}
    for manifest in manifests:
        for key, fields in _declared_options(manifest):
            if isinstance(key, str) and KEY.fullmatch(key) and isinstance(fields, dict):
                options.setdefault(key, Option.declared(key, fields))
            else:
                problems.append(Problem(manifest.file, f"option {key!r}", "is not understood.", lost=False))
    return Contents(root, tuple(manifests), options, reader.dialects, tuple(problems))


def _declared_options(manifest: Manifest) -> list[tuple[object, object]]:
    if isinstance(config := manifest.fields.get("userConfig"), dict):
        return list(config.items())
    if manifest.dialect == "gemini" and isinstance(settings := manifest.fields.get("settings"), list):
        return [(item.get("envVar"), item) for item in settings if isinstance(item, dict)]
    return []


def _readers_of(root: Path, name: str, manifests: list[Manifest]) -> list[str]:
    """The dialects in which a file at a default place is read."""
    path = inside(root, name)
    if not path or not path.is_file():
        return []
    # Claude Code adds a manifest's hooks to the default file's. For the others they replace them.
    replaced = {found.dialect for found in manifests if found.fields.get("hooks") is not None} - {"claude"}
    able = _SIGNS if name == DEFAULT_HOOKS else ("copilot",)
    readers = [
        dialect
        for dialect in dict.fromkeys(found.dialect for found in manifests)
        if dialect in able and dialect not in replaced
    ]
    if len(readers) < 2:
        return readers
    text = read_text(path)
    return [dialect for dialect in readers if re.search(_SIGNS[dialect], text)] or readers[:1]


class _HookReader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: set[tuple[str, Path | str]] = set()
        self.dialects: dict[str, HookFile] = {}

    def _add(self, dialect: str, file: HookFile) -> None:
        if file.hooks or file.problems:
            before = self.dialects.get(dialect, HookFile())
            self.dialects[dialect] = HookFile(before.hooks + file.hooks, before.problems + file.problems)

    def _is_new(self, dialect: str, identity: Path | str) -> bool:
        new = (dialect, identity) not in self._seen
        self._seen.add((dialect, identity))
        return new

    def add_file(self, dialect: str, path: Path | None) -> None:
        if path and path.is_file() and self._is_new(dialect, path):
            self._add(dialect, read_own_file(HookPath(dialect, path)))

    def add_declared(self, manifest: Manifest) -> None:
        declared = manifest.fields.get("hooks")
        place = f"{manifest.place}hooks"
        if isinstance(declared, list):
            for index, item in enumerate(declared):
                self._add_item(manifest, f"{place}[{index}]", item)
        elif declared is not None:
            self._add_item(manifest, place, declared)

    def _add_item(self, manifest: Manifest, place: str, item: object) -> None:
        if isinstance(item, dict):
            self._add_inline(manifest, place, item)
        elif isinstance(item, str) and (path := self._named_file(manifest, item)):
            self.add_file(manifest.dialect, path)
        else:
            text = f"{item!r:.200} is not a file inside the plugin, so its hooks can't run."
            fix = "The author must give a path such as ./hooks/hooks.json, or the hooks themselves."
            self._add(manifest.dialect, HookFile(problems=(Problem(manifest.file, place, text, fix),)))

    def _named_file(self, manifest: Manifest, name: str) -> Path | None:
        name = name.removeprefix("${CLAUDE_PLUGIN_ROOT}/")
        # Some authors count from the manifest's own folder.
        paths = (inside(self._root, name), inside(self._root, f"{manifest.file.parent}/{name}"))
        return next((path for path in paths if path and len(name) < 255 and path.is_file()), None)

    def _add_inline(self, manifest: Manifest, place: str, item: dict[str, Any]) -> None:
        if not item or not self._is_new(manifest.dialect, json.dumps(item, sort_keys=True)):
            return
        wrapped = "hooks" in item
        file = DIALECTS[manifest.dialect].read(item if wrapped else {"hooks": item}, manifest.file)

        def placed(entry: str) -> str:
            return f"{place}.{entry}" if wrapped else place + entry.removeprefix("hooks")

        hooks = tuple(replace(hook, entry=placed(hook.entry)) for hook in file.hooks)
        problems = tuple(replace(problem, entry=placed(problem.entry)) for problem in file.problems)
        self._add(manifest.dialect, HookFile(hooks, problems))

    def unread(self) -> Iterator[Problem]:
        read = {identity for _, identity in self._seen}
        for name in (DEFAULT_HOOKS, COPILOT_HOOKS):
            if (path := inside(self._root, name)) and path.is_file() and path not in read:
                fix = f'To run them, the author adds "hooks": "./{name}" to the manifest.'
                text = "do not run, since no manifest of the plugin selects this file."
                yield Problem(path, "hooks", text, fix, lost=not self.dialects)
