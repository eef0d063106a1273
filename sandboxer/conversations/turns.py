"""How events and requests change a conversation's state. Nothing here runs a hook or reads the store."""

import hashlib
from collections.abc import Collection, Sequence

from sandboxer.conversations.state import MAIN, Note, Refused, State, Thread
from sandboxer.events import Event
from sandboxer.outcome import Instruction, Outcome
from sandboxer.request.outline import Outline
from sandboxer.store.conversations import storable

_MILESTONES = frozenset({"UserPromptSubmit", "PostCompact", "SubagentStart", "SubagentStop"})
# The tool has run, so a block can only mean that the model should hear the reason.
_AFTER_TOOLS = frozenset({"PostToolUse", "PostToolUseFailure", "PostToolBatch"})


def agent_of(event: Event) -> str:
    return storable(str(event.payload.get("agent_id") or MAIN))


def refuses(outcome: Outcome) -> bool:
    return outcome.decision == "block" or outcome.stop


def matters(outcome: Outcome) -> bool:
    """Whether `record` could have anything to do."""
    event = outcome.event
    return bool(outcome.instructions) or event in _MILESTONES or (event in _AFTER_TOOLS and refuses(outcome))


def record(state: State, event: Event, outcome: Outcome) -> None:
    agent = agent_of(event)
    thread = state.thread(agent)
    if event.name == "UserPromptSubmit":
        if refuses(outcome):
            state.refused = Refused(digest=_digest(event.payload["prompt"]), reason=outcome.reason)
            return
        state.refused, thread.announces_prompts = None, True
        _begin_turn(state, thread)
    elif event.name == "PostCompact":
        if state.opening and agent == MAIN and event.payload["trigger"] == "auto":
            state.opening.compacted = True
    elif event.name == "SubagentStart":
        if agent != MAIN:
            thread.standing = list(outcome.instructions)
        return
    elif event.name == "SubagentStop":
        # With instructions or a block, the subagent is to carry on.
        if agent != MAIN and not outcome.instructions and outcome.decision != "block":
            del state.threads[agent]
        if agent == MAIN:
            return
    _add_notes(thread, event.name, [*outcome.instructions, *_feedback(outcome)])


def record_late(state: State, event: Event, outcome: Outcome) -> None:
    agent = agent_of(event)
    thread = state.thread(agent)
    if event.type.scope == "subagent" and agent == MAIN:
        pass
    elif event.type.scope == "turn" or event.agent:
        _add_notes(thread, "async", outcome.instructions)
    else:
        thread.standing += [it for it in outcome.instructions if it not in thread.standing]
    state.messages += outcome.messages
    state.notices += [notice for notice in outcome.notices if notice not in state.notices]


def _begin_turn(state: State, thread: Thread) -> None:
    thread.end_turn()
    if state.opening and state.opening.failed:
        state.opening.prompted = True


def _feedback(outcome: Outcome) -> list[Instruction]:
    if outcome.event not in _AFTER_TOOLS or outcome.decision != "block" or not outcome.reason:
        return []
    sources = dict.fromkeys(run.source for run in outcome.runs if run.status in ("blocked", "error"))
    source = ", ".join(sources or dict.fromkeys(run.source for run in outcome.runs))
    return [Instruction(text=outcome.reason, source=source, scope="turn")]


def is_from(instruction: Instruction, sources: Collection[str]) -> bool:
    return all(name in sources for name in instruction.source.split(", "))


def _add_notes(thread: Thread, event: str, instructions: Sequence[Instruction]) -> None:
    waiting = {note.instruction for note in thread.notes if not note.anchor}
    new = [it for it in dict.fromkeys(instructions) if it not in waiting and it.text.strip()]
    thread.notes += [Note(instruction=it, event=event) for it in new]


def _digest(prompt: str) -> str:
    return hashlib.sha256("".join(prompt.split()).encode(errors="replace")).hexdigest()[:32]


def refusal(state: State, texts: Sequence[str]) -> Outcome | None:
    """The block on a prompt stands if a request carries that prompt all the same."""
    if state.refused and texts and state.refused.digest in map(_digest, (*texts, "".join(texts))):
        return Outcome(event="UserPromptSubmit", decision="block", reason=state.refused.reason)
    return None


def notice_prompt(state: State, agent: str, outline: Outline) -> None:
    """End the turn at a new prompt, for a caller who does not fire UserPromptSubmit."""
    thread = state.thread(agent)
    if agent != MAIN or thread.announces_prompts or not (new := outline.prompt):
        return
    old, thread.prompt = thread.prompt, new
    if old and (new.mark != old.mark or new.ordinal > old.ordinal or new.chain != old.chain):
        _begin_turn(state, thread)


def anchor_notes(
    thread: Thread, outline: Outline, presend: Sequence[Instruction], fixed: Collection[str]
) -> None:
    """Join the waiting notes to the request's last message.

    A finding that comes again is news, and is placed again. Words that are `fixed` in a hook file, and
    those of PreSend, are placed once in a turn.
    """
    here = outline.last
    if not here:
        return
    # The request may be one that was prepared before.
    notes = [note for note in thread.notes if not (note.event == "PreSend" and note.anchor == here)]
    notes += [Note(instruction=it, event="PreSend") for it in presend]
    thread.notes = [note for note in notes if note.anchor]
    for note in [note for note in notes if not note.anchor]:
        once = note.event == "PreSend" or note.instruction.text in fixed
        if not any(it.instruction == note.instruction and (once or it.anchor == here) for it in thread.notes):
            note.anchor = here
            thread.notes.append(note)
