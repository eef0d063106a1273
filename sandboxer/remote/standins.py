"""What goes to the server in place of a link or a file that can't go as it is."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

import tomlkit

from sandboxer.dialects import DIALECTS
from sandboxer.documents import all_pairs, read_json, read_toml
from sandboxer.errors import InputError
from sandboxer.workspace import gitconfig
from sandboxer.workspace.links import stays_inside
from sandboxer.workspace.paths import relative

LEADS_OUT = ".outside-the-project"
"""The target of a link that leads out, for all but hooks. It dangles."""

_is_agent_settings = re.compile(r"(.*/)?\.\w+/(settings(\.local)?\.json|config\.toml)").fullmatch
_is_about_hooks = re.compile(r"hook|^features$", re.IGNORECASE).search


def link_target(top: str, path: str, target: str) -> str:
    if stays_inside(path, target):
        return target
    folder = os.path.dirname(f"{top}/{path}")
    end = os.path.realpath(os.path.join(folder, target))
    return LEADS_OUT if relative(end, top) is None else os.path.relpath(end, folder)


def contents_of(path: str, file: str, *, ignored: bool) -> bytes | None:
    """None if the file can go as it is."""
    if f"/{path}".endswith("/.git/config"):
        return os.fsencode(gitconfig.portable(gitconfig.read_text(file)))
    return _hooks_of(Path(file)) if ignored and _is_agent_settings(path) else None


def _hooks_of(file: Path) -> bytes | None:
    """An agent's private settings travel for their hooks alone. Any other section may hold an API key."""
    try:
        document = read_toml(file) if file.suffix == ".toml" else read_json(file)
    except InputError:
        return b"The file on the member's machine can't be read, so it was not sent.\n"
    if not isinstance(document, dict) or {"event", "command"} <= document.keys():
        return None
    dialect = DIALECTS.get(file.parent.name[1:], DIALECTS["lyna"])
    kept = [
        (key, value)
        for key, value in all_pairs(document)
        if _is_about_hooks(key) or (found := dialect.read({key: value}, file)).hooks or found.problems
    ]
    return (tomlkit.dumps(dict(kept)) if file.suffix == ".toml" else _json_object(kept)).encode()


def _json_object(pairs: Iterable[tuple[str, object]]) -> str:
    """A key that stands twice stays so, since both may hold hooks."""
    return "{" + ", ".join(f"{json.dumps(key)}: {_json(value)}" for key, value in pairs) + "}"


def _json(value: object) -> str:
    if isinstance(value, dict):
        return _json_object(all_pairs(value))
    return f"[{', '.join(map(_json, value))}]" if isinstance(value, list) else json.dumps(value)
