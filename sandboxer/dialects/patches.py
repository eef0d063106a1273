"""Codex's `apply_patch` text, as the `Write` and `Edit` calls that it stands for, and back."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

Call = tuple[str, dict[str, Any]]

# Codex trims a header's line, so an indented one must count here too, or it would slip past a guard.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to): (.*)\n?", re.MULTILINE)


def full_path(path: str, cwd: str) -> str:
    """Absolute and plain, as Claude's hooks get it. `normpath` alone would keep a leading `//`."""
    return posixpath.normpath(posixpath.join(cwd, path)).replace("//", "/")


def to_calls(patch: str, cwd: str) -> list[Call]:
    """One call for each path that the patch touches. A deletion is an `Edit` with no text."""
    parts = _HEADER.split(patch)
    calls: list[Call] = []
    for action, name, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        path, lines = full_path(name.strip(), cwd), body.split("\n")
        if action == "Add File":
            content = "".join(f"{line[1:]}\n" for line in lines if line.startswith("+"))
            calls.append(("Write", {"file_path": path, "content": content}))
        else:
            old, new = (
                "\n".join(line[1:] for line in lines if line.startswith((" ", sign))) for sign in "-+"
            )
            calls.append(("Edit", {"file_path": path, "old_string": old, "new_string": new}))
    return calls


def from_call(tool: str, arguments: Mapping[str, Any]) -> str:
    path = str(arguments.get("file_path") or arguments.get("notebook_path") or "").replace("\n", " ")
    if tool == "Write":
        lines = [f"*** Add File: {path}", *_marked("+", str(arguments.get("content", "")).removesuffix("\n"))]
    else:
        lines = [f"*** Update File: {path}"]
        for edit in edits(arguments):
            lines += ["@@", *_marked("-", edit["old_string"]), *_marked("+", edit["new_string"])]
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch\n"])


def edits(arguments: Mapping[str, Any]) -> list[dict[str, str]]:
    """The replacements in a call of any of Claude's editing tools."""
    listed = arguments.get("edits")
    whole = arguments.get("content") or arguments.get("new_source") or ""
    return [
        {"old_string": str(edit.get("old_string", "")), "new_string": str(edit.get("new_string", whole))}
        for edit in (listed if isinstance(listed, list) else [arguments])
        if isinstance(edit, Mapping)
    ]


def is_one_change(patch: str) -> bool:
    """Whether a single `Write` or `Edit` call says all that the patch does."""
    headers = _HEADER.findall(patch)
    return len(headers) == 1 and headers[0][0] != "Delete File" and patch.count("\n@@") <= 1


def _marked(sign: str, text: str) -> list[str]:
    return [sign + line for line in text.split("\n")] if text else []
