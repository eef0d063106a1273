"""Conversations: the layer that every way in calls. It fires events and keeps what must outlast them."""

import threading
import time
from weakref import WeakKeyDictionary

from sandboxer.conversations.conversation import Conversation, Hints
from sandboxer.conversations.reports import CARRIERS
from sandboxer.dispatch import Call, Dispatcher
from sandboxer.errors import InputError
from sandboxer.events import DEFAULT_SESSION, Event
from sandboxer.outcome import Outcome
from sandboxer.request.outline import Briefing, Outline
from sandboxer.store.conversations import ConversationTable, Key, storable

__all__ = ["CARRIERS", "Conversations"]

_MOST_HINTS = 4096


class _Memory:
    def __init__(self, table: ConversationTable) -> None:
        self.table = table
        self._lock = threading.Lock()
        self._hints: dict[Key, Hints] = {}

    def hints(self, key: Key) -> Hints:
        with self._lock:
            hints = self._hints.pop(key, None)
            hints = self._hints[key] = hints if hints and not hints.ended else Hints()
            if len(self._hints) > _MOST_HINTS:
                del self._hints[next(iter(self._hints))]
            return hints


# A daemon makes a `Conversations` for each command, and they must all remember the same.
_memories: WeakKeyDictionary[Dispatcher, _Memory] = WeakKeyDictionary()


class Conversations:
    """With `replicated`, other processes serve the same agents, so the store is always asked."""

    def __init__(self, dispatcher: Dispatcher, *, replicated: bool = False) -> None:
        self.dispatcher = dispatcher
        self._replicated = replicated
        self._memory = _memories.get(dispatcher) or _memories.setdefault(
            dispatcher, _Memory(ConversationTable(dispatcher.store.database))
        )

    def fire(self, call: Call, event: Event, *, named: bool = False) -> Outcome:
        """Run an event's hooks, and keep their instructions for the conversation's next request.

        An agent places instructions itself. It gets what its `async` hooks left, and each notice once.
        An event with the default session id is in no conversation, unless the caller has `named` that id.
        """
        if not event.session_id or (event.session_id == DEFAULT_SESSION and not (named or event.agent)):
            return self.dispatcher.fire(call, event)
        return self._conversation(call, event.session_id).fire(event)

    def before_request(
        self,
        call: Call,
        session_id: str,
        outline: Outline,
        *,
        agent_id: str | None = None,
        program_age: float | None = None,
    ) -> Briefing:
        """Run SessionStart if it is due, then PreSend, and say what the request must carry.

        `program_age` is the seconds since an embedding program started; an older SessionStart is run again.
        """
        if not session_id:
            raise InputError("The session id is empty.", "Give each conversation a name of its own.")
        fields = {"session_id": session_id} | ({"agent_id": str(agent_id)} if agent_id else {})
        started = 0 if program_age is None else time.time() - program_age
        return self._conversation(call, session_id).before_request(fields, outline, started)

    def _conversation(self, call: Call, session_id: str) -> Conversation:
        key = storable(call.site.identity), storable(session_id)
        hints = self._memory.hints(key)
        if self._replicated:
            hints.may_have_late, hints.shown = True, set()
        return Conversation(self.dispatcher, self._memory.table, call, key, hints)
