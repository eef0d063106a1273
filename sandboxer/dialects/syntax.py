"""How hook files spell their events, keys and switches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sandboxer.events import find_event_type, fold
from sandboxer.hooks import Kind

_KEYS = {
    fold(key): key
    for key in (
        *("hooks", "event", "type", "command", "prompt", "args", "matcher", "if", "shell", "enabled"),
        *("timeout", "timeoutSec", "async", "asyncRewake", "onFailure", "failClosed", "description"),
    )
}
_SWITCHES = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


@dataclass(frozen=True)
class Syntax:
    """What sets one dialect's files apart."""

    dialect: str
    kinds: Mapping[str, Kind]
    events: Mapping[str, str | None] = field(default_factory=dict)
    """The dialect's own event names with Claude's, or None where there is no equivalent."""
    command_keys: tuple[str, ...] = ("command",)
    timeout_keys: tuple[str, ...] = ("timeout",)
    ticks_per_second: int = 1
    background_keys: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """Keys that stand among the events but hold no hooks."""

    def event(self, key: str) -> tuple[str | None, str] | None:
        """Claude's name and the dialect's for an event, however the file spells it."""
        if key in self.events:
            return self.events[key], key
        if names := self._by_folded_name.get(fold(key)):
            return names
        kind = find_event_type(key)
        return (kind.name, kind.name) if kind else None

    @cached_property
    def _by_folded_name(self) -> dict[str, tuple[str | None, str]]:
        return {fold(native): (name, native) for native, name in reversed(list(self.events.items()))}


def known_key(key: str) -> str:
    """The usual spelling of an entry's key. Keys such as `_command` are comments, and stay so."""
    return _KEYS.get(fold(key), key) if key[:1].isalpha() else key


def switch(value: object) -> bool | None:
    return _SWITCHES.get(str(value).strip().lower()) if isinstance(value, bool | int | str) else None


def member(value: object, *keys: str) -> object:
    """The value under a chain of keys, or None where the chain breaks."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
