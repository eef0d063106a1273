"""A copy of a plugin without its command hooks."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from sandboxer.agents.skills import StandIns
from sandboxer.documents import read_json, write_atomically
from sandboxer.errors import InputError
from sandboxer.plugins.contents import read_contents
from sandboxer.plugins.fetch.folders import FolderCopy
from sandboxer.plugins.fetch.writer import TreeWriter
from sandboxer.plugins.front_matter import FRONT_MATTER, HOOKS_KEY, commands_in, parsed

_ONE_LINE = 10**6


def without_commands(hooks: object, spared: Sequence[object] = ()) -> object:
    """Any part of a hook file, less its command handlers and the lists that then are empty."""
    if isinstance(hooks, list):
        kept = (without_commands(it, spared) for it in hooks if it in spared or not _is_command(it))
        return [item for item in kept if not (isinstance(item, dict) and not _has_hooks(item))]
    if isinstance(hooks, dict):
        members = {key: without_commands(value, spared) for key, value in hooks.items()}
        return {key: value for key, value in members.items() if value != [] or hooks[key] == []}
    return hooks


def _is_command(item: object) -> bool:
    return isinstance(item, dict) and "command" in item and item.get("type", "command") == "command"


def _has_hooks(item: dict[str, object]) -> bool:
    return "type" in item or any(isinstance(value, list | dict) for value in item.values())


def _front_matter(path: Path) -> tuple[str, re.Match[str] | None]:
    text = path.read_bytes().decode(errors="surrogateescape")
    return text, FRONT_MATTER.match(text)


def _stripped_block(block: str, path: Path, stand_ins: StandIns | None) -> tuple[str, bool]:
    """The new text of a `hooks` key, and whether any hook is lost."""
    section: Any = parsed(block).get("hooks")
    if type(section) not in (dict, list):
        return "", bool(block.partition(":")[2].strip())
    if without_commands(section) == section:
        return block, False
    made = []
    for hook in commands_in(section, path):
        if stand_ins and (handler := stand_ins.handler(hook)):
            *steps, place = hook.location[1:]
            reduce(getitem, steps, section)[place] = handler
            made.append(handler)
    kept = without_commands(section, made)
    return yaml.safe_dump({"hooks": kept}, sort_keys=False, width=_ONE_LINE) if kept else "", kept != section


def with_front_matter_commands(folder: Path) -> Iterator[Path]:
    """The skills, commands and agents below a folder that declare command hooks."""
    for path in sorted(folder.rglob("*.[mM][dD]")):
        if path.is_file() and "node_modules" not in path.parts and (front := _front_matter(path)[1]):
            blocks = HOOKS_KEY.findall(front[1])
            if any(_stripped_block(it, path, None)[1] for it in blocks) or _has_hidden_hooks(front[1]):
                yield path


def _has_hidden_hooks(front: str) -> bool:
    return bool(parsed(HOOKS_KEY.sub("", front)).get("hooks"))


def strip_front_matter(folder: Path, stand_ins: StandIns | None) -> list[str]:
    """Returns the files that have a command hook for which nothing stands in."""
    losing = []
    for path in list(with_front_matter_commands(folder)):
        text, front = _front_matter(path)
        assert front
        name = str(path.relative_to(folder))
        if _has_hidden_hooks(front[1]):
            raise InputError(f"The hooks in the front matter of {name} can't be taken out.")
        for block in reversed(list(HOOKS_KEY.finditer(front[1]))):
            new, lost = _stripped_block(block[0], path, stand_ins)
            text = text[: front.start(1) + block.start()] + new + text[front.start(1) + block.end() :]
            losing += [name] * lost
        write_atomically(path, text.encode(errors="surrogateescape"))
    return list(dict.fromkeys(losing))


def copy_without_commands(original: Path, copy: Path, stand_ins: StandIns | None = None) -> list[str]:
    """Returns the files whose front matter lost hooks. Raises `InputError` if a command hook would stay."""
    FolderCopy(original, original, TreeWriter(copy, str(original))).run()
    contents = read_contents(copy)
    manifests = {manifest.file for manifest in contents.manifests}
    problems = [*contents.problems, *(it for file in contents.dialects.values() for it in file.problems)]
    for path in {hook.file for hook in contents.hooks} | {problem.file for problem in problems}:
        if path.is_file() and isinstance(document := read_json(path), dict):
            if path not in manifests:
                stripped = without_commands(document)
            elif "hooks" in document:
                stripped = document | {"hooks": without_commands(document["hooks"])}
            else:
                continue
            write_atomically(path, json.dumps(stripped, indent=2).encode())
    losing = strip_front_matter(copy, stand_ins)
    if left := next(
        (
            hook
            for hook in read_contents(copy).hooks
            if hook.kind == "command" and hook.dialect in ("claude", "codex", "gemini")
        ),
        None,
    ):
        raise InputError(f"The hook {left.entry} in {left.file.relative_to(copy)} can't be taken out.")
    return losing
