"""What the builders share: finding again the message that an instruction joined."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from sandboxer.errors import InputError
from sandboxer.outcome import Instruction
from sandboxer.request.labels import labelled
from sandboxer.request.outline import Anchor, Briefing, Outline
from sandboxer.request.values import get, given

_MARKED_CHARACTERS = 2000


class Draft(ABC):
    """A request on its way. Building takes out our earlier labels and puts in those that hold now.

    So the result is the same whether or not the caller keeps prepared messages in their history.
    Only the containers that change are copied.
    """

    api: ClassVar[str]
    messages: list[Any]
    spots: list[int]
    """The indexes of the messages that can take instructions: the user's, and tools' results."""
    chain = ""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self.request = request

    @abstractmethod
    def identity(self, message: Any) -> object:
        """The start of the message, which our additions never touch."""

    @abstractmethod
    def prompt_texts(self, message: Any) -> list[str] | None:
        """None for a tool's result."""

    def texts_beside_results(self, message: Any) -> list[str]:
        """What the user adds to a tool's result, as on interrupting the tool."""
        return []

    @abstractmethod
    def content(self) -> dict[str, Any]:
        """What the model will read. Options stay out, since they may hold credentials."""

    @abstractmethod
    def assemble(self, key: str, system: str, additions: dict[int, str]) -> dict[str, Any]:
        """The request with this text for the system prompt, and these for the messages at those indexes."""

    def outline(self) -> Outline:
        outline = Outline(self.api, str(given(self.request.get("model")) or ""), content=self.content())
        if self.spots:
            outline.last = self._anchor(len(self.spots) - 1)
        if self._prompt:
            outline.prompt, outline.prompt_texts = self._anchor(self._prompt[0]), list(self._prompt[1])
        for index in self.spots[self._prompt[0] + 1 if self._prompt else 0 :]:
            outline.prompt_texts += self.texts_beside_results(self.messages[index])
        return outline

    def build(self, briefing: Briefing) -> dict[str, Any]:
        groups: dict[int, list[Instruction]] = {}
        for anchor, instruction in briefing.anchored:
            if (index := self.locate(Anchor(*anchor))) is not None:
                groups.setdefault(index, []).append(instruction)
        additions = {index: labelled(briefing.key, dict.fromkeys(group)) for index, group in groups.items()}
        return self.assemble(briefing.key, labelled(briefing.key, briefing.system), additions)

    def locate(self, anchor: Anchor) -> int | None:
        if not self.spots:
            return None
        if 0 <= anchor.ordinal < len(self.spots) and self._mark(anchor.ordinal) == anchor.mark:
            return self.spots[anchor.ordinal]
        # The history has been trimmed or compacted. The latest prompt stays where it is for the turn.
        moved = self._latest_ordinals.get(anchor.mark, self._prompt[0] if self._prompt else 0)
        return self.spots[moved]

    @cached_property
    def _prompt(self) -> tuple[int, list[str]] | None:
        for ordinal in reversed(range(len(self.spots))):
            if (texts := self.prompt_texts(self.messages[self.spots[ordinal]])) is not None:
                return ordinal, texts
        return None

    @cached_property
    def _latest_ordinals(self) -> dict[str, int]:
        return {self._mark(ordinal): ordinal for ordinal in range(len(self.spots))}

    def _anchor(self, ordinal: int) -> Anchor:
        return Anchor(ordinal, self._mark(ordinal), self.chain)

    def _mark(self, ordinal: int) -> str:
        text = str(self.identity(self.messages[self.spots[ordinal]]) or "")
        return f"{len(text):x}-{zlib.crc32(text[:_MARKED_CHARACTERS].encode(errors='replace')):x}"


def roles_of(messages: Sequence[Any], name: str) -> list[Any]:
    for kind in set(map(type, messages)):
        if not issubclass(kind, Mapping) and not hasattr(kind, "model_copy"):
            index = [*map(type, messages)].index(kind)
            raise InputError(f"The request's {name}[{index}] is of type {kind.__name__}, not a message.")
    return [it.get("role") if type(it) is dict else get(it, "role") for it in messages]
