"""The handlers by which a taken-over plugin's skills call for their own hooks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sandboxer.agents.profiles import CLAUDE
from sandboxer.hooks import Hook
from sandboxer.sources.source import Source

TARGET = r"[\w.-]+/[0-9a-f]+"
"""A plugin's name in sandboxer, and a hook's `relay`."""
_CALL = re.compile(rf" hook claude \w+ --timeout \d+ --only ({TARGET})\Z")
# The agent acts on these itself.
_KEPT = ("if", "once", "statusMessage")


@dataclass(frozen=True, slots=True)
class StandIns:
    launcher: str
    plugin: str
    renewing: bool = False
    """Whether the handlers are stand-ins already, made for another launcher."""

    def handler(self, hook: Hook) -> dict[str, Any] | None:
        """If sandboxer can't start, the agent's own entry for the event refuses the action."""
        if hook.event not in CLAUDE.events or hook.location[1] != hook.event or not hook.enabled:
            return None
        earlier = _CALL.search(hook.command) if self.renewing else None
        target = earlier[1] if earlier else f"{self.plugin}/{hook.relay}"
        timeout = CLAUDE.wired_timeout(hook.event)
        command = f"{self.launcher} hook claude {hook.event} --timeout {timeout} --only {target}"
        kept = {key: hook.fields[key] for key in _KEPT if key in hook.fields}
        return {"type": "command", "command": command, "timeout": timeout, **kept}


def find_target(target: str, sources: Iterable[Source]) -> tuple[Source | None, Hook | None]:
    name, _, relay = target.partition("/")
    source = next((it for it in sources if it.name == name), None)
    return source, next((it for it in source.hooks if it.relay == relay), None) if source else None
