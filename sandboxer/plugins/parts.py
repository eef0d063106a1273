"""The parts of a plugin that sandboxer does not run, and so does not contain."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sandboxer.errors import InputError
from sandboxer.plugins.contents import Contents
from sandboxer.plugins.front_matter import FRONT_MATTER, HOOKS_KEY
from sandboxer.plugins.manifests import DEFAULT_HOOKS, read_object
from sandboxer.plugins.tree import Listing
from sandboxer.sources.scripts import head

_SERVERS = {
    "MCP server": ("mcpServers", (".mcp.json", "mcp.json", ".github/mcp.json")),
    "language server": ("lspServers", (".lsp.json", "lsp.json", ".github/lsp.json")),
}
_FILES = {
    "skill": r"(?:.*/)?SKILL\.md",
    "command": r"commands/.*\.(md|toml)",
    "agent": r"agents/.*\.md",
    "output style": r"output-styles/.*\.md",
    "rule": r"rules/.*\.mdc?",
    "program for the agent's PATH": r"bin/[^/]+",
    "monitor": r"monitors/monitors\.json",
    "agent settings": r"settings\.json",
}
_HOOKS_ELSEWHERE = re.compile(r"""(?:^|[{,?])[ \t]*+["']?hooks["']?[ \t]*:""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Part:
    kind: str
    name: str
    detail: str = ""
    """What it would run."""


def uncontained_parts(contents: Contents, files: Listing) -> list[Part]:
    parts = [part for kind in _SERVERS for part in _servers(kind, contents)]
    parts += _modules(contents)
    for name in files:
        if name.lower().endswith(".md") and (hooks := _front_matter_hooks(head(contents.root / name))):
            parts.append(Part("hooks in front matter", name, hooks))
    parts += [
        Part(kind, name) for kind, shape in _FILES.items() for name in files if re.fullmatch(shape, name)
    ]
    return list(dict.fromkeys(parts))


def _front_matter_hooks(data: bytes) -> str | None:
    front = FRONT_MATTER.match(data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))
    if not front:
        return None
    if hooks := HOOKS_KEY.search(front[1]):
        return hooks[0].strip()
    # YAML also takes a mapping that is indented, or in braces.
    return front[1].strip() if _HOOKS_ELSEWHERE.search(front[1]) else None


def _modules(contents: Contents) -> Iterator[Part]:
    """Claude Code loads these into its own process."""
    with suppress(InputError, OSError):
        if modules := (read_object(contents.root, DEFAULT_HOOKS) or {}).get("modules"):
            yield Part("hooks module", DEFAULT_HOOKS, json.dumps(modules, ensure_ascii=False))


def _servers(kind: str, contents: Contents) -> Iterator[Part]:
    key, defaults = _SERVERS[kind]
    declared: list[object] = list(defaults)
    for manifest in contents.manifests:
        value = manifest.fields.get(key)
        declared += value if isinstance(value, list) else [value]
    for item in declared:
        try:
            servers = read_object(contents.root, item) if isinstance(item, str) else item
        except (InputError, OSError):
            servers = None
        if isinstance(servers, dict):
            servers = servers[key] if isinstance(servers.get(key), dict) else servers
            yield from (
                Part(kind, name, _starts(server)) for name, server in servers.items() if name[:1] != "$"
            )
        elif isinstance(item, str) and (item not in defaults or (contents.root / item).exists()):
            yield Part(kind, item, "(not readable)")


def _starts(server: object) -> str:
    if not isinstance(server, dict):
        return ""
    arguments = server["args"] if isinstance(server.get("args"), list) else []
    return " ".join(
        map(str, (server.get("command") or server.get("url") or server.get("httpUrl") or "", *arguments))
    )
