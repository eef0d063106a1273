"""A hook in the terms that all dialects share: how it is declared, started and understood."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sandboxer.outcome import Decision

Kind = Literal["command", "instruction", "prompt", "agent", "http", "mcp_tool"]
"""`instruction` is text for the model (Lyna's `prompt`); `prompt` and `agent` ask a model for a verdict."""


@dataclass(frozen=True, eq=False)
class Hook:
    dialect: str
    file: Path
    entry: str
    """Where in the file it stands, such as `hooks.PreToolUse[0].hooks[1]`."""
    event: str
    """The name in `EVENT_TYPES`, or the file's own spelling of an event that is not there."""
    kind: Kind
    command: str
    """The command, instruction, prompt, URL or tool, as `kind` has it."""
    args: tuple[str, ...] | None = None
    matcher: str | None = None
    timeout: float | None = None
    """In seconds, if the file declares one."""
    enabled: bool = True
    background: bool = False
    """Claude's `async`: the event does not wait for it."""
    description: str | None = None
    native_event: str = ""
    """The event as the dialect spells it."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The entry as written, for what only its dialect understands."""
    location: tuple[str | int, ...] = ()
    """`entry` as keys and indexes, for editing."""
    relay: str | None = None
    """For a hook in front matter, which runs only when an event's `RELAY_FIELD` has this value."""

    @property
    def label(self) -> str:
        return " ".join((self.command, *(self.args or ())))

    @cached_property
    def key(self) -> str:
        """Names it within its source, also when its file has been read again or on another machine."""
        parts = (self.dialect, self.file.name, self.entry, self.label)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class Problem:
    """Something odd in a hook file."""

    file: Path
    entry: str
    text: str
    fix: str | None = None
    event: str | None = None
    """The event whose hooks it concerns, if that is known."""
    lost: bool = True
    """Whether a hook does not run because of it."""

    def __str__(self) -> str:
        return f"{self.file}: {self.entry}: {self.text}" if self.entry else f"{self.file}: {self.text}"


@dataclass(frozen=True, slots=True)
class HookFile:
    hooks: tuple[Hook, ...] = ()
    problems: tuple[Problem, ...] = ()
    disables_all: bool | None = None
    """The file's off switch (Claude's `disableAllHooks`), if it sets one."""


@dataclass(frozen=True, slots=True)
class Places:
    """Paths as a hook sees them inside its sandbox."""

    project: str
    cwd: str
    data: str
    """The source's data folder."""
    plugin: str | None = None
    env_file: str | None = None
    """A file for the hook's `export` lines, on events whose dialect offers one."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The plugin's `userConfig` values."""


@dataclass(frozen=True, slots=True)
class Invocation:
    argv: tuple[str, ...]
    env: Mapping[str, str]
    """The dialect's own variables only."""
    cwd: str
    stdin: bytes


@dataclass(frozen=True, slots=True)
class Exit:
    """How a hook's process ended."""

    code: int
    stdout: str
    stderr: str
    env_file: str = ""


@dataclass(slots=True)
class Reply:
    """What a hook's result means, before policy decides what it may say."""

    decision: Decision = "proceed"
    reason: str | None = None
    stop: bool = False
    updated_input: dict[str, Any] | None = None
    """The whole new tool input, under Claude's field names."""
    updated_output: Any = None
    env: dict[str, str] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    """Known answers that only one event has, under Claude's field names."""
    error: str | None = None
    """Why the hook counts as failed. Its dialect may block all the same."""
    warnings: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """Names of fields in the reply that are unknown or mean nothing on this event."""
