"""A copy of a plugin without its command hooks."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from sandboxer.documents import read_json, write_atomically
from sandboxer.errors import InputError
from sandboxer.plugins.contents import read_contents
from sandboxer.plugins.fetch.folders import FolderCopy
from sandboxer.plugins.fetch.writer import TreeWriter

_FRONT_MATTER = re.compile(r"\ufeff?\s*---\s*?\n(.*?\n)---", re.DOTALL)
_HOOKS_KEY = re.compile(r"""^["']?hooks["']?[ \t]*:.*\n(?:[ \t#-].*\n|\r?\n)*""", re.MULTILINE)


def without_commands(hooks: object) -> object:
    """Any part of a hook file, less its command handlers and the lists that then are empty."""
    if isinstance(hooks, list):
        kept = (without_commands(item) for item in hooks if not _is_command(item))
        return [item for item in kept if not (isinstance(item, dict) and not _has_hooks(item))]
    if isinstance(hooks, dict):
        members = {key: without_commands(value) for key, value in hooks.items()}
        return {key: value for key, value in members.items() if value != [] or hooks[key] == []}
    return hooks


def _is_command(item: object) -> bool:
    return isinstance(item, dict) and "command" in item and item.get("type", "command") == "command"


def _has_hooks(item: dict[str, object]) -> bool:
    return "type" in item or any(isinstance(value, list | dict) for value in item.values())


def _front_matter(path: Path) -> tuple[str, re.Match[str] | None]:
    text = path.read_bytes().decode(errors="surrogateescape")
    return text, _FRONT_MATTER.match(text)


def _parsed(text: str) -> dict[str, object]:
    """The agents take front matter that is not quite YAML, so one that can't be parsed is no error."""
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _stripped_block(block: re.Match[str]) -> str:
    hooks = _parsed(block[0]).get("hooks")
    # An alias can make a small text into a huge tree.
    kept = None if re.search(r"&\w", block[0]) else without_commands(hooks)
    if hooks and kept == hooks:
        return block[0]
    return yaml.safe_dump({"hooks": kept}, sort_keys=False) if kept else ""


def with_front_matter_commands(folder: Path) -> Iterator[Path]:
    """The skills, commands and agents below a folder that declare command hooks."""
    for path in sorted(folder.rglob("*.[mM][dD]")):
        if path.is_file() and "node_modules" not in path.parts and (front := _front_matter(path)[1]):
            blocks = list(_HOOKS_KEY.finditer(front[1]))
            if any(_stripped_block(it) != it[0] for it in blocks) or _has_hidden_hooks(front[1]):
                yield path


def _has_hidden_hooks(front: str) -> bool:
    return bool(_parsed(_HOOKS_KEY.sub("", front)).get("hooks"))


def copy_without_commands(original: Path, copy: Path) -> list[str]:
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
    changed = list(with_front_matter_commands(copy))
    for path in changed:
        text, front = _front_matter(path)
        assert front
        if _has_hidden_hooks(front[1]):
            raise InputError(f"The hooks in the front matter of {path.relative_to(copy)} can't be taken out.")
        text = text[: front.start(1)] + _HOOKS_KEY.sub(_stripped_block, front[1]) + text[front.end(1) :]
        write_atomically(path, text.encode(errors="surrogateescape"))
    if left := next(
        (
            hook
            for hook in read_contents(copy).hooks
            if hook.kind == "command" and hook.dialect in ("claude", "codex", "gemini")
        ),
        None,
    ):
        raise InputError(f"The hook {left.entry} in {left.file.relative_to(copy)} can't be taken out.")
    return [str(path.relative_to(copy)) for path in changed]
