"""What passes between a request's builder and its conversation. All of it can travel as JSON."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sandboxer.outcome import Instruction, Outcome


class Anchor(NamedTuple):
    """Names a message, in a way that adding instructions does not change."""

    ordinal: int
    """Its place among the messages that can take instructions."""
    mark: str
    """Tells it from the others once the history has been trimmed."""
    chain: str = ""
    """What the request continues, if the provider holds the history."""


@dataclass(slots=True)
class Outline:
    """What a conversation needs to know of a request."""

    api: str
    model: str = ""
    last: Anchor | None = None
    """The message that new instructions join."""
    prompt: Anchor | None = None
    """The latest message that is not a tool's result."""
    prompt_texts: list[str] = field(default_factory=list)
    """Its texts, then any that have come with tools' results since."""
    content: Any = None
    """The system prompt and the history, by reference. Only a PreSend hook that runs has them encoded."""


@dataclass(slots=True)
class Briefing:
    """The instructions for one request, and where they belong."""

    key: str
    """Seals the labels."""
    system: list[Instruction] = field(default_factory=list)
    anchored: list[tuple[Anchor, Instruction]] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    """Of the hooks that ran for this request, or ended since the last one."""
    blocked: Outcome | None = None
