"""What a hook format must provide."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sandboxer.events import Event
from sandboxer.hooks import Exit, Hook, HookFile, Invocation, Places, Reply


class Dialect(Protocol):
    name: str
    data_per_conversation: bool
    """Whether each conversation has its own data folder."""

    def read(self, document: object, file: Path) -> HookFile:
        """Turn a parsed file into hooks. Never raises: each odd entry becomes a problem."""

    def matches(self, hook: Hook, event: Event, project: str) -> bool:
        """Whether a hook declared for this event wants it. Raises `InputError` if that can't be told."""

    def in_order(self, hooks: Sequence[Hook]) -> bool:
        """Whether these matching hooks run one after another rather than side by side."""

    def default_timeout(self, hook: Hook) -> float:
        """Seconds, for a hook that declares none."""

    def offers_env_file(self, event: Event) -> bool: ...

    def invocation(self, hook: Hook, event: Event, places: Places) -> Invocation:
        """How to start a command hook. Raises `InputError` if it can't be started as declared."""

    def interpret(self, hook: Hook, event: Event, result: Exit) -> Reply:
        """What the result of a process that ended by itself means."""

    def failure(self, hook: Hook, event: Event, cause: str, *, timed_out: bool) -> Reply:
        """The reply of a hook that gave no usable result: it blocks only where the dialect says so."""
