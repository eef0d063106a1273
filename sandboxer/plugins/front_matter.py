"""Command hooks in the YAML front matter of a plugin's Markdown files.

Only the agent knows when a skill is in use. So these never fire by themselves: the agent asks for each one.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandboxer.dialects import DIALECTS
from sandboxer.hooks import Hook
from sandboxer.plugins.tree import inside
from sandboxer.sources.scripts import head

FRONT_MATTER = re.compile(r"\ufeff?\s*+---[^\S\n]*+\n(.*?\n)---", re.DOTALL)
HOOKS_KEY = re.compile(r"""^["']?hooks["']?[ \t]*:.*\n(?:[ \t#-].*\n|\r?\n)*""", re.MULTILINE)


def parsed(text: str) -> dict[str, Any]:
    """As JSON values. The agents take front matter that is not quite YAML, so that is no error."""
    import yaml

    try:
        # An alias can make a small text into a huge tree.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            return dict.fromkeys(yaml.safe_load(text), True)
        document = json.loads(json.dumps(yaml.safe_load(text), default=str, skipkeys=True))
    except (yaml.YAMLError, TypeError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def commands_in(section: object, file: Path) -> list[Hook]:
    """The command hooks under a `hooks` key. Claude Code takes no other shape than events with groups."""
    hooks = DIALECTS["claude"].read({"hooks": section}, file).hooks
    return [
        replace(hook, relay=_relay_id(hook))
        for hook in hooks
        if hook.kind == "command" and list(map(type, hook.location)) == [str, str, int, str, int]
    ]


def _relay_id(hook: Hook) -> str:
    """The same for a handler that several skills have, which Claude Code runs once."""
    handler = {key: value for key, value in hook.fields.items() if key != "matcher"}
    return hashlib.sha256(json.dumps(handler, sort_keys=True).encode()).hexdigest()[:12]


def front_matter_hooks(root: Path, names: Iterable[str]) -> list[Hook]:
    hooks = []
    for name in names:
        path = inside(root, name) if name.lower().endswith(".md") and "node_modules/" not in name else None
        if path and (front := FRONT_MATTER.match(head(path).decode(errors="replace"))):
            for block in HOOKS_KEY.findall(front[1]):
                found = commands_in(parsed(block).get("hooks"), root / name)
                hooks += [replace(hook, entry=f"{name}: {hook.entry}") for hook in found]
    return hooks
