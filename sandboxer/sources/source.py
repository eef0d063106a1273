"""A source: the hooks that share one sandbox and one policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sandboxer.hooks import Hook, Problem

PROJECT = "project"
USER = "user"

DIALECT_ORDER = ("claude", "codex", "ghast", "gemini", "cursor", "copilot")


@dataclass(frozen=True, slots=True)
class Package:
    """An installed plugin's files."""

    root: Path
    digest: str
    reads_transcript: bool = False
    options: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    """The values of its sensitive options, which no record may hold."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables for all of its hooks, such as the path to its Python dependencies."""
    paths: tuple[tuple[str, str], ...] = ()
    """Each file or folder that an option names, after the option's key."""


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    hooks: tuple[Hook, ...]
    """In declared order, disabled ones included."""
    problems: tuple[Problem, ...] = ()
    package: Package | None = None

    @cached_property
    def by_event(self) -> dict[str, list[Hook]]:
        enabled: dict[str, list[Hook]] = {}
        for hook in self.hooks:
            if hook.enabled:
                enabled.setdefault(hook.event, []).append(hook)
        return enabled


def choose_dialect(available: set[str], agent: str | None) -> str | None:
    """A source that ships hooks for several agents runs one set, or each hook would run several times."""
    return next((name for name in (agent, *DIALECT_ORDER) if name in available), None)
