"""Handing over what `async` hooks left behind, and showing each notice once."""

import hashlib
import re
from collections.abc import Collection
from functools import lru_cache

from sandboxer.conversations.state import State
from sandboxer.conversations.turns import is_from, refuses
from sandboxer.events import Event
from sandboxer.outcome import Notice, Outcome

# Stop can carry context too, but that would set the agent working again.
CARRIERS = frozenset(
    {"SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "PostToolBatch"}
)
"""The events with which any agent passes context to its model."""

_SIZE = re.compile(r"\b\d{1,3}(,\d{3})+\b")


def carries_context(event: Event, outcome: Outcome) -> bool:
    carrier = event.name in CARRIERS or (event.name == "PreToolUse" and event.agent == "claude")
    return carrier and not refuses(outcome)


def take_late(state: State, event: str, agent: str | None = None, sources: Collection[str] = ()) -> Outcome:
    """What waits for the user and, with `agent`, for that agent's model."""
    late = Outcome(event=event, messages=state.messages, notices=state.notices)
    state.messages, state.notices = [], []
    if agent is not None:
        thread = state.thread(agent)
        waiting = [note.instruction for note in thread.notes if not note.anchor]
        late.instructions = [it for it in waiting if is_from(it, sources)]
        thread.notes = [note for note in thread.notes if note.anchor]
    return late


def has_late(state: State) -> bool:
    notes = (note for thread in state.threads.values() for note in thread.notes)
    return bool(state.messages or state.notices) or any(not note.anchor for note in notes)


@lru_cache(maxsize=1024)
def cause_of(notice: Notice) -> str:
    """Notices that differ only in a size have one cause."""
    words = ascii((notice.source, _SIZE.sub("", notice.text), notice.fix))
    return hashlib.sha256(words.encode()).hexdigest()[:16]


def mark_shown(state: State, notices: Collection[Notice]) -> set[str]:
    """Returns the causes that had been shown before."""
    before = set(state.shown)
    state.shown += [cause for cause in dict.fromkeys(map(cause_of, notices)) if cause not in before]
    return before


def drop_shown(outcome: Outcome, shown: Collection[str]) -> None:
    """A block is never left unexplained."""
    explaining: set[str] = set()
    if outcome.decision == "block":
        explaining = {
            "sandboxer",
            *(run.source for run in outcome.runs if run.status not in ("ok", "skipped")),
        }
    outcome.notices = [it for it in outcome.notices if it.source in explaining or cause_of(it) not in shown]
