"""Ending the loop of a Stop hook that never lets the agent stop."""

from dataclasses import replace

from sandboxer.events import RELAY_FIELD, Event
from sandboxer.outcome import Notice, Outcome

MOST_REPEATS = 8
_STOPS = ("Stop", "SubagentStop")
_MOST_TRACKED = 10_000


class StopLoops:
    def __init__(self) -> None:
        self._repeats: dict[tuple[str, str], int] = {}

    def before(self, event: Event) -> Event:
        """A caller that is no agent may not know to say that a hook has already held it back."""
        if _is_counted(event) and _key(event) in self._repeats:
            return replace(event, payload={**event.payload, "stop_hook_active": True})
        return event

    def after(self, event: Event, outcome: Outcome) -> None:
        if event.name in ("UserPromptSubmit", "SessionEnd"):
            self._repeats.pop((event.session_id, ""), None)
        if not _is_counted(event):
            return
        repeats = self._repeats.pop(_key(event), 0)
        # An agent also goes on working when it is given context at its stop.
        if outcome.decision != "block" and not (event.agent and outcome.instructions):
            return
        if repeats < MOST_REPEATS:
            self._repeats[_key(event)] = repeats + 1
            if len(self._repeats) > _MOST_TRACKED:
                del self._repeats[next(iter(self._repeats))]
            return
        sources = ", ".join(dict.fromkeys(run.source for run in outcome.runs if run.status == "blocked"))
        text = (
            f"{event.name} hooks have kept the agent going {MOST_REPEATS} times in a row, so it may now stop."
        )
        outcome.notices.append(Notice(source=sources or "sandboxer", text=text))
        outcome.decision, outcome.reason, outcome.instructions = "proceed", None, []


def _is_counted(event: Event) -> bool:
    """A skill's hook is called beside the same stop's other hooks, and Claude Code caps its repeats."""
    return event.name in _STOPS and RELAY_FIELD not in event.payload


def _key(event: Event) -> tuple[str, str]:
    return event.session_id, "" if event.name == "Stop" else f"subagent {event.payload['agent_id']}"
