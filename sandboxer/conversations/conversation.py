"""One conversation, for the length of one call."""

import hmac
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pydantic_core

from sandboxer.conversations import opening, reports, turns
from sandboxer.conversations.opening import Due, Summary
from sandboxer.conversations.state import MAIN, State, change
from sandboxer.dispatch import Call, Dispatcher
from sandboxer.errors import StoreError
from sandboxer.events import Event
from sandboxer.outcome import Notice, Outcome
from sandboxer.request.labels import is_labelled
from sandboxer.request.outline import Briefing, Outline
from sandboxer.store.conversations import ConversationTable, Key, storable

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.01


@dataclass(slots=True)
class Hints:
    """What this process remembers of a conversation, only to spare itself a look at the store."""

    may_have_late: bool = True
    shown: set[str] = field(default_factory=set)
    ended: bool = False


@dataclass(slots=True)
class Conversation:
    dispatcher: Dispatcher
    table: ConversationTable
    call: Call
    key: Key
    hints: Hints

    def _edit(self, edit: Callable[[State], _Result]) -> _Result:
        return change(self.table, self.key, edit)

    def _dispatch(self, event: Event, only: frozenset[str] | None = None) -> Outcome:
        call = replace(self.call, on_late=partial(self._keep_late, event), only=only or self.call.only)
        return self.dispatcher.fire(call, event)

    def _keep_late(self, event: Event, outcome: Outcome) -> None:
        if not self.hints.ended and (outcome.instructions or outcome.messages or outcome.notices):
            self._edit(lambda state: turns.record_late(state, event, outcome))
            self.hints.may_have_late = True
        if self.call.on_late:
            self.call.on_late(outcome)

    def fire(self, event: Event) -> Outcome:
        if event.name == "SessionEnd":
            self.hints.ended = True
        elif event.name == "SessionStart" and not event.agent and (started := self._start_as_told(event)):
            return started
        outcome = self._dispatch(event)
        try:
            if event.agent:
                self._report(event, outcome)
            if event.name == "SessionEnd":
                self.table.change(self.key, lambda _: None)
            elif not event.agent and turns.matters(outcome):
                self._edit(lambda state: turns.record(state, event, outcome))
        except StoreError as error:
            # The hooks have run, and their answer must not be lost with the state.
            outcome.notices.append(_not_kept(error))
        return outcome

    def _report(self, event: Event, outcome: Outcome) -> None:
        if self.hints.may_have_late and reports.carries_context(event, outcome):
            # Cleared before the store is read, so that output which lands meanwhile is not overlooked.
            self.hints.may_have_late = False
            late, more = None, True
            try:
                late, more = self._edit(partial(self._take_late, event))
            finally:
                if more:
                    self.hints.may_have_late = True
            outcome.instructions[:0] = late.instructions
            outcome.messages[:0] = late.messages
            outcome.notices += [notice for notice in late.notices if notice not in outcome.notices]
        if outcome.notices:
            self._show_once(outcome)

    def _take_late(self, event: Event, state: State) -> tuple[Outcome, bool]:
        sources = self.dispatcher.catalog(self.call, event.agent).sources if state.threads else ()
        late = reports.take_late(state, event.name, turns.agent_of(event), [it.name for it in sources])
        return late, reports.has_late(state)

    def _show_once(self, outcome: Outcome) -> None:
        notices, shown = outcome.notices, self.hints.shown
        if not shown.issuperset(causes := set(map(reports.cause_of, notices))):
            shown = self._edit(lambda state: reports.mark_shown(state, notices))
            self.hints.shown = shown | causes
        reports.drop_shown(outcome, shown)

    def _start_as_told(self, event: Event) -> Outcome | None:
        """None if no hook has run, because sandboxer is paused or the store can't be used."""
        wanted = Due(event.payload["source"])
        try:
            catalog = self.dispatcher.catalog(self.call)
            if catalog.paused:
                return None
            while not self._edit(lambda state: opening.claim(state, wanted)):
                self._wait()
        except StoreError:
            return None
        return self._start(event, wanted, opening.summarise(catalog, self.call))

    def _wait(self) -> None:
        self.call.cancellation.check()
        time.sleep(_POLL_SECONDS)

    def _start(self, event: Event, wanted: Due, summary: Summary) -> Outcome:
        with opening.holding_claim(self._edit):
            outcome = self._dispatch(event, wanted.only)
        try:
            if not self.hints.ended:
                self._edit(lambda state: opening.record(state, wanted, summary, outcome))
        except StoreError as error:
            outcome.notices.append(_not_kept(error))
        return outcome

    def before_request(self, fields: dict[str, Any], outline: Outline, program_started: float) -> Briefing:
        """`fields` are those that both of the request's events get."""
        catalog = self.dispatcher.catalog(self.call)
        summary, paused = opening.summarise(catalog, self.call), catalog.paused
        agent = storable(fields.get("agent_id", MAIN))
        briefing = Briefing(hmac.digest(self.table.secret.encode(), self.key[0].encode(), "sha256").hex())
        texts = [text for text in outline.prompt_texts if not is_labelled(briefing.key, text)]

        def arrive(state: State) -> Outcome | Due | bool:
            """A refusal, or the SessionStart to run, or whether to wait for another caller's."""
            if refusal := turns.refusal(state, texts):
                return refusal
            turns.notice_prompt(state, agent, outline)
            wanted = opening.due(state, summary, program_started)
            if wanted and opening.claim(state, wanted):
                return wanted
            return state.claimed_until > time.time()

        while (step := not paused and self._edit(arrive)) is True:
            self._wait()
        if isinstance(step, Outcome):
            briefing.blocked = step
            return briefing
        if isinstance(step, Due):
            starting = {"session_id": fields["session_id"], "model": outline.model, "source": step.cause}
            event = self.dispatcher.event(self.call, "SessionStart", starting)
            briefing.outcomes.append(self._start(event, step, summary))

        fields = {**fields, "api": outline.api, "model": outline.model, "prompt": "\n".join(texts)}
        if "PreSend" in summary.running:
            fields["request"] = _plain(outline.content)
        sending = self._dispatch(self.dispatcher.event(self.call, "PreSend", fields))
        briefing.outcomes.append(sending)
        if turns.refuses(sending):
            briefing.blocked = sending
        elif not paused:
            briefing = self._edit(partial(_brief, briefing, agent, outline, summary))
        for outcome in briefing.outcomes:
            with suppress(StoreError):
                self._show_once(outcome)
        return briefing


def _brief(empty: Briefing, agent: str, outline: Outline, summary: Summary, state: State) -> Briefing:
    thread = state.thread(agent)
    thread.notes = [note for note in thread.notes if turns.is_from(note.instruction, summary.sources)]
    turns.anchor_notes(thread, outline, empty.outcomes[-1].instructions, summary.fixed)
    state.bound()
    system = [*(state.opening.instructions if state.opening and agent == MAIN else ()), *thread.standing]
    late = reports.take_late(state, "async")
    return Briefing(
        empty.key,
        [it for it in dict.fromkeys(system) if it.source in summary.sources],
        [(note.anchor, note.instruction) for note in thread.notes if note.anchor],
        [*([late] if late.messages or late.notices else ()), *empty.outcomes],
    )


def _plain(content: object) -> object:
    """SDK objects, images and bytes as JSON values."""
    return pydantic_core.to_jsonable_python(content, exclude_none=True, bytes_mode="base64", fallback=repr)


def _not_kept(error: StoreError) -> Notice:
    return Notice(
        source="sandboxer", text=f"The conversation's state was not kept: {error.message}", fix=error.fix
    )
