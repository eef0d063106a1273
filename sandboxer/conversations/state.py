"""What is kept of a conversation, and the bounds on it."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from sandboxer.outcome import Instruction, Notice
from sandboxer.request.outline import Anchor
from sandboxer.store.conversations import ConversationTable, Key

MAIN = ""
MOST_NOTES = 200
MOST_CHARACTERS = 200_000
MOST_SUBAGENTS = 64
MOST_REPORTS = 50
MOST_SHOWN = 500

_Result = TypeVar("_Result")


class Note(BaseModel):
    """An instruction that lasts until the next prompt."""

    instruction: Instruction
    event: str
    anchor: Anchor | None = None
    """None until a request has carried it."""


class Thread(BaseModel):
    """The main agent's part of a conversation, or one subagent's."""

    standing: list[Instruction] = Field(default_factory=list)
    """From SubagentStart, and from `async` hooks of SessionStart."""
    notes: list[Note] = Field(default_factory=list)
    prompt: Anchor | None = None
    announces_prompts: bool = False
    """Whether the caller fires UserPromptSubmit. If not, a new prompt shows only in the request."""

    def end_turn(self) -> None:
        """What no request has carried yet still has to reach the model, unless it was for the old prompt."""
        self.notes = [note for note in self.notes if not note.anchor and note.event != "UserPromptSubmit"]


class Opening(BaseModel):
    """What SessionStart gave."""

    at: float
    fingerprint: str
    cause: str
    """The event's `source`."""
    instructions: list[Instruction] = Field(default_factory=list)
    hooks: list[str] = Field(default_factory=list)
    """For each instruction, the hook whose run gave it. A fixed text has none."""
    compacted: bool = False
    unavailable: list[str] = Field(default_factory=list)
    """Sources whose sandbox failed. They are tried again at the next request."""
    failed: list[str] = Field(default_factory=list)
    """Sources whose hook failed. They are tried again after the next prompt."""
    tries: int = 1
    prompted: bool = False


class Refused(BaseModel):
    digest: str
    reason: str | None = None


class State(BaseModel):
    opening: Opening | None = None
    claimed_until: float = 0
    """While this lies ahead, someone is running SessionStart."""
    threads: dict[str, Thread] = Field(default_factory=dict)
    refused: Refused | None = None
    """The latest prompt, if it was blocked."""
    messages: list[str] = Field(default_factory=list)
    notices: list[Notice] = Field(default_factory=list)
    """These two wait for the user."""
    shown: list[str] = Field(default_factory=list)
    """The causes of the notices that the user has seen."""

    def thread(self, agent_id: str) -> Thread:
        """The one used last comes last."""
        thread = self.threads.pop(agent_id) if agent_id in self.threads else Thread()
        self.threads[agent_id] = thread
        return thread

    def bound(self) -> None:
        self.threads = {name: it for name, it in self.threads.items() if it != _NO_THREAD}
        for name in [name for name in self.threads if name != MAIN][:-MOST_SUBAGENTS]:
            del self.threads[name]
            self._report_loss("sandboxer", f"more than {MOST_SUBAGENTS} subagents have instructions")
        for thread in self.threads.values():
            del thread.standing[:-MOST_NOTES]
            self._shed(thread.notes)
        del self.messages[:-MOST_REPORTS], self.notices[:-MOST_REPORTS], self.shown[:-MOST_SHOWN]

    def _shed(self, notes: list[Note]) -> None:
        """Down to half at once, since each loss costs the prompt cache. The prompt's own stay."""
        spare = [note for note in notes if note.event != "UserPromptSubmit"]
        size = sum(len(note.instruction.text) for note in spare)
        if len(spare) <= MOST_NOTES and size <= MOST_CHARACTERS:
            return
        while len(spare) > MOST_NOTES // 2 or size > MOST_CHARACTERS // 2:
            notes.remove(oldest := spare.pop(0))
            size -= len(oldest.instruction.text)
            limit = f"a turn keeps {MOST_NOTES} of them, or {MOST_CHARACTERS:,} characters"
            self._report_loss(oldest.instruction.source, limit)

    def _report_loss(self, source: str, why: str) -> None:
        notice = Notice(source=source, text=f"The oldest instructions were dropped: {why}.")
        if notice not in self.notices:
            self.notices.append(notice)


_NO_THREAD = Thread()


def change(table: ConversationTable, key: Key, edit: Callable[[State], _Result]) -> _Result:
    """Edit a state atomically. `edit` may be called more than once, so it must touch nothing else."""
    results: list[_Result] = []

    def rewrite(text: str | None) -> str | None:
        try:
            state = State.model_validate_json(text) if text else State()
        except ValidationError:  # Another version wrote it. The conversation opens again.
            state = State()
        results.append(edit(state))
        state.bound()
        text = state.model_dump_json(exclude_defaults=True)
        return None if text == "{}" else text

    table.change(key, rewrite)
    return results[-1]
