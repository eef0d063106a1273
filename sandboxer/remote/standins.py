"""What goes to the server in place of a link or a file that can't go as it is."""

import json
import os
import re
from pathlib import Path

import tomlkit

from sandboxer.documents import read_json, read_toml
from sandboxer.errors import InputError
from sandboxer.workspace import gitconfig
from sandboxer.workspace.links import stays_inside
from sandboxer.workspace.paths import relative

LEADS_OUT = ".outside-the-project"
"""The target of a link that leads out. It dangles, as it would in a sandbox on the member's machine."""

_is_agent_settings = re.compile(r"(.*/)?\.\w+/(settings(\.local)?\.json|config\.toml)").fullmatch
_HOLD_KEYS = (
    "env",
    "apiKeyHelper",
    "mcpServers",
    "mcp_servers",
    "model_providers",
    "shell_environment_policy",
)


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
    return _without_keys(Path(file)) if ignored and _is_agent_settings(path) else None


def _without_keys(file: Path) -> bytes | None:
    """An agent's private settings travel for their hooks. These sections are where people put API keys."""
    try:
        document = read_toml(file) if file.suffix == ".toml" else read_json(file)
    except InputError:
        return b"The file on the member's machine can't be read, so it was not sent.\n"
    if not isinstance(document, dict) or document.keys().isdisjoint(_HOLD_KEYS):
        return None
    kept = {key: value for key, value in document.items() if key not in _HOLD_KEYS}
    return (tomlkit.dumps(kept) if file.suffix == ".toml" else json.dumps(kept, indent=2)).encode()
