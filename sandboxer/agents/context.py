"""Instructions as context for an agent that caps each entry's, and the hand-over between those entries."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sandboxer.cancellation import Cancellation
from sandboxer.outcome import Instruction
from sandboxer.request.labels import SEPARATOR, labelled

LABEL_ROOM = 150
# No label is ever read back from an agent, so its seal needs no secret.
_KEY = "agent"
_MEETING_SECONDS = 20


def length(text: str) -> int:
    """As JavaScript counts."""
    return len(text.encode("utf-16-le", errors="replace")) // 2


def pack(instructions: Sequence[Instruction], limit: int | None) -> list[str]:
    """The labelled instructions, in order, as texts that each keep to the limit."""
    if limit is None:
        return [labelled(_KEY, instructions)] if instructions else []
    texts: list[str] = []
    for piece in (piece for instruction in instructions for piece in _pieces(instruction, limit)):
        if texts and length(joined := texts[-1] + SEPARATOR + piece) <= limit:
            texts[-1] = joined
        else:
            texts.append(piece)
    return texts


def _pieces(instruction: Instruction, limit: int) -> Iterator[str]:
    """One that is too long is halved, at a line's end if there is one near, and each half is labelled."""
    if length(whole := labelled(_KEY, [instruction])) <= limit:
        yield whole
        return
    text = instruction.text
    middle = text.find("\n", len(text) // 2, len(text) * 3 // 4) + 1 or len(text) // 2
    for half in (text[:middle], text[middle:]):
        yield from _pieces(instruction.model_copy(update={"text": half}), limit)


def share_out(texts: list[str], entries: int) -> list[str]:
    """One text for each entry. The last takes all that is left, which the agent then saves to a file."""
    return [*texts[: entries - 1], SEPARATOR.join(texts[entries - 1 :])]


@dataclass
class _Meeting:
    present: set[int] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)
    done: threading.Event = field(default_factory=threading.Event)
    since: float = field(default_factory=time.monotonic)


class Relay:
    """An event's entries start together, with the same input. The first runs the hooks; the rest wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[tuple[int, int], list[_Meeting]] = {}

    def _join(self, payload: bytes, part: int, parts: int) -> _Meeting:
        """Two events can have the same input, so an entry joins the oldest meeting that lacks it."""
        with self._lock:
            long_ago = time.monotonic() - _MEETING_SECONDS
            self._open = {
                key: waiting
                for key, meetings in self._open.items()
                if (waiting := [it for it in meetings if it.since > long_ago and len(it.present) < key[1]])
            }
            meetings = self._open.setdefault((hash(payload), parts), [])
            if not (meeting := next((it for it in meetings if part not in it.present), None)):
                meetings.append(meeting := _Meeting())
            meeting.present.add(part)
            return meeting

    @contextmanager
    def lead(self, payload: bytes, parts: int) -> Iterator[list[str]]:
        """Yields a list for the texts of the second and later entries."""
        if parts == 1:
            yield []
            return
        meeting = self._join(payload, 1, parts)
        try:
            yield meeting.texts
        finally:
            meeting.done.set()

    def follow(self, payload: bytes, part: int, parts: int, cancellation: Cancellation) -> str:
        meeting = self._join(payload, part, parts)
        while not meeting.done.wait(0.1):
            cancellation.check()
            if 1 not in meeting.present and time.monotonic() - meeting.since > _MEETING_SECONDS:
                break
        return "".join(meeting.texts[part - 2 : part - 1])
