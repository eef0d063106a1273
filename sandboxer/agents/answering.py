"""One event from an agent, from its payload to its outcome."""

import os
import re
import shlex
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sandboxer.agents import guard
from sandboxer.agents.context import pack, share_out
from sandboxer.agents.native import run_natively
from sandboxer.agents.needs import MOST_ENTRIES, never_fired, watched_names
from sandboxer.agents.profiles import CLAUDE, GEMINI, Agent
from sandboxer.agents.record import Connection, Needs
from sandboxer.agents.skills import find_target
from sandboxer.agents.wiring import keep_current
from sandboxer.cancellation import Cancellation
from sandboxer.dialects.syntax import member
from sandboxer.dialects.translation import each_to_claude
from sandboxer.dispatch import Call, unanswered
from sandboxer.dispatch.catalog import Catalog
from sandboxer.errors import Cancelled, InputError, SandboxError
from sandboxer.events import RELAY_FIELD, Event, make_event
from sandboxer.outcome import Decision, Notice, Outcome
from sandboxer.service.interface import Service
from sandboxer.settings import Settings
from sandboxer.sources.files import as_project, find_project
from sandboxer.sources.source import Source
from sandboxer.stamps import Stamps
from sandboxer.told import Told

_PROJECT_VARIABLES = {"claude": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}
# Claude Code takes up to a second to see that its settings have changed.
_RELOAD_SECONDS = 1.5
_BY_STRICTNESS: tuple[Decision, ...] = ("allow", "proceed", "ask", "block")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MOST_TOLD = 10_000


@dataclass(slots=True)
class View:
    """A catalog, less what the agent runs itself."""

    sources: list[Source]
    leave_out: frozenset[tuple[str, str]]
    stamps: Stamps

    @classmethod
    def of(cls, connection: Connection, project: Path | None, catalog: Catalog) -> "View":
        stamps = Stamps()
        native = run_natively(connection, project, catalog.sources, stamps)
        sources = [
            replace(source, hooks=tuple(hook for hook in source.hooks if hook not in native))
            for source in catalog.sources
        ]
        keys = frozenset((it.name, hook.key) for it in catalog.sources for hook in it.hooks if hook in native)
        return cls(sources, keys, stamps)


_views: WeakKeyDictionary[Catalog, View] = WeakKeyDictionary()
# Not part of a view, which is made anew whenever a file is saved.
_told = Told(_MOST_TOLD)


def read_events(agent: Agent, native: Mapping[str, Any], cwd: str) -> list[Event]:
    """One event, or one for each file of a patch."""
    if agent is CLAUDE:
        return [make_event(str(native["hook_event_name"]), native, cwd=cwd, agent=agent.name, native=native)]
    name, payloads = each_to_claude(agent.name, native)
    return [make_event(name, payload, cwd=cwd, agent=agent.name, native=native) for payload in payloads]


def project_of(agent: Agent, event: Event, settings: Settings) -> Path | None:
    """The agent's own folder, or the project that it is a part of."""
    start = settings.environ.get(_PROJECT_VARIABLES.get(agent.name, "")) or event.payload["cwd"]
    return find_project(os.path.join(settings.cwd, start), settings) or as_project(start, settings)


class Exchange:
    """Fires an agent's event, and sees to all that goes with it."""

    def __init__(self, agent: Agent, events: list[Event], service: Service, call: Call, entries: int) -> None:
        self._agent, self._events, self._event = agent, events, events[0]
        self._service, self._call, self._entries = service, call, entries
        self._connection = Connection(agent, call.settings)
        self._notices: list[Notice] = []
        self._reloaded_at = 0.0

    def run(self, seconds: float) -> tuple[Outcome, list[str]]:
        """The outcome, and the context for each entry."""
        deadline = time.monotonic() + seconds
        view = self._view()
        outcome = self._fire(self._left_out(view), seconds)
        if self._event.name == "PreToolUse":
            self._protect(outcome)
        elif self._event.name == "SessionStart":
            self._start(view, outcome)
        contexts = self._deliver(view, outcome)
        if self._reloaded_at:
            time.sleep(max(0, min(self._reloaded_at, deadline) - time.monotonic()))
        return outcome, contexts

    def relay(self, target: str, seconds: float) -> tuple[Outcome, list[str], bool]:
        """As `run`, for one hook of a skill that is in use. The flag says whether it is to run only once."""
        view = self._view()
        source, hook = find_target(target, view.sources)
        if not (source and hook):
            outcome = Outcome(event=self._event.name)
            # With no source, the user has disabled or removed the plugin.
            if source and not self._service.catalog(self._call, self._agent.name).paused:
                self._miss(source, outcome)
            return outcome, self._deliver(view, outcome), False
        others = {(it.name, other.key) for it in view.sources for other in it.hooks}
        self._events = [replace(it, payload={**it.payload, RELAY_FIELD: hook.relay}) for it in self._events]
        outcome = self._fire(frozenset(others - {(source.name, hook.key)}), seconds)
        if outcome.updated_input is not None and self._event.name == "PreToolUse":
            self._protect(outcome)
        return outcome, self._deliver(view, outcome), bool(hook.fields.get("once"))

    def _miss(self, source: Source, outcome: Outcome) -> None:
        text = f"A skill calls for a {outcome.event} hook that the installed {source.name} does not have."
        self._note(text, "sandboxer disconnect claude && sandboxer connect claude --take-over", source.name)
        if outcome.event == "PreToolUse":
            outcome.decision, outcome.reason = "ask", text

    def _deliver(self, view: View, outcome: Outcome) -> list[str]:
        if outcome.env:
            self._export(outcome.env)
        contexts = self._contexts(view, outcome) if outcome.instructions else [""]
        outcome.notices += _told.news(self._call.project, self._event.session_id, self._notices)
        return contexts

    def _view(self) -> View:
        catalog = self._service.catalog(self._call, self._agent.name)
        view = _views.get(catalog)
        if not (view and view.stamps.fresh()):
            view = _views[catalog] = View.of(self._connection, self._call.project, catalog)
            self._rewire(view)
        return view

    def _rewire(self, view: View, learned: Needs | None = None) -> None:
        try:
            grown = keep_current(self._connection, self._call.project, view.sources, learned)
        except (InputError, OSError) as error:
            text = f"The events that {self._agent.title} hands over can't be kept current: {error}"
            self._note(text, f"sandboxer connect {self._agent.name}")
            return
        if grown and self._agent.reloading:
            self._note(f"{', '.join(grown)} hooks were found, and can't run yet.", self._agent.reloading)
        elif grown and not learned:
            self._reloaded_at = time.monotonic() + _RELOAD_SECONDS

    def _note(self, text: str, fix: str | None = None, source: str = "sandboxer") -> None:
        self._notices.append(Notice(source=source, text=text, fix=fix))

    def _left_out(self, view: View) -> frozenset[tuple[str, str]]:
        leave_out = view.leave_out
        if self._event.name == "PostSend" and not _is_last_chunk(self._event):
            leave_out |= {
                (it.name, hook.key) for it in view.sources for hook in it.hooks if hook.dialect != GEMINI.name
            }
        return leave_out

    def _fire(self, leave_out: frozenset[tuple[str, str]], seconds: float) -> Outcome:
        call = replace(self._call, leave_out=leave_out) if leave_out else self._call
        outcomes: list[Outcome] = []
        with _deadline(seconds, call.cancellation) as passed:
            try:
                for event in self._events:
                    outcomes.append(self._service.fire(call, event))
                    if outcomes[-1].decision == "block" and event.type.gates:
                        break
            except Cancelled as cancelled:
                if not passed.is_set():
                    raise
                text = f"They did not end in the {seconds:.3g} s that {self._agent.title} waits."
                late = unanswered(self._event, SandboxError(f"{self._event.name} hooks were stopped. {text}"))
                outcomes += [*filter(None, [cancelled.outcome]), late]
        return outcomes[0] if len(outcomes) == 1 else _combined(outcomes)

    def _protect(self, outcome: Outcome) -> None:
        if outcome.decision == "block":
            return
        calls = [event.payload for event in self._events]
        if outcome.updated_input is not None:
            calls.append({**calls[0], "tool_input": outcome.updated_input})
        for payload in calls:
            if concern := guard.concern(payload, self._call.settings):
                earlier = outcome.reason if outcome.decision == "ask" else None
                outcome.decision, outcome.reason = "ask", "\n".join(filter(None, (concern, earlier)))
                return

    def _start(self, view: View, outcome: Outcome) -> None:
        self._notices += never_fired(self._agent, view.sources)
        if self._agent is CLAUDE and (root := self._call.project):
            names = watched_names(hook for source in view.sources for hook in source.hooks)
            paths = (os.path.normpath(root / name) for name in names)
            if inside := [path for path in paths if path.startswith(f"{root}/")]:
                outcome.extra["watchPaths"] = [*outcome.extra.get("watchPaths", ()), *inside]

    def _export(self, variables: Mapping[str, str]) -> None:
        """Claude Code runs this file as shell before each command."""
        path = self._call.settings.environ.get("CLAUDE_ENV_FILE")
        if not path or self._agent is not CLAUDE:
            self._note(f"{self._agent.title} takes no variables from {self._event.name} hooks.")
            return
        lines = (
            f"export {key}={shlex.quote(it)}\n" for key, it in variables.items() if _VARIABLE.fullmatch(key)
        )
        try:
            with open(self._call.settings.path(path), "a", encoding="utf-8", errors="replace") as file:
                file.write("".join(lines))
        except OSError as error:
            self._note(f"The hooks' variables can't be written to {path}: {error.strerror}.")

    def _contexts(self, view: View, outcome: Outcome) -> list[str]:
        agent, name = self._agent, self._event.name
        if name not in agent.context_events:
            for source in dict.fromkeys(it.source for it in outcome.instructions):
                text = f"{agent.title} takes no instructions on {name}, so they were dropped."
                self._note(text, "Give them on UserPromptSubmit or PostToolUse.", source)
            return [""]
        texts = pack(outcome.instructions, agent.context_limit)
        if len(texts) > self._entries:
            self._note(
                f"{name} hooks gave more text than {agent.title} takes at once, so it gets a part as a file.",
                None if self._connection.record_file.exists() else f"sandboxer connect {agent.name}",
            )
            self._rewire(view, {name: min(len(texts), MOST_ENTRIES)})
        return share_out(texts, self._entries)


def _is_last_chunk(event: Event) -> bool:
    """Gemini CLI fires PostSend for each chunk of a reply, which only its own hooks expect."""
    candidates = member(event.payload.get("llm_response"), "candidates")
    return not isinstance(candidates, list) or any(member(it, "finishReason") for it in candidates)


@contextmanager
def _deadline(seconds: float, cancellation: Cancellation) -> Iterator[threading.Event]:
    passed = threading.Event()

    def expire() -> None:
        passed.set()
        cancellation.cancel()

    timer = threading.Timer(seconds, expire)
    timer.start()
    try:
        yield passed
    finally:
        timer.cancel()


def _combined(outcomes: list[Outcome]) -> Outcome:
    """The parts of one action stand or fall together, and it is approved only if all of them are."""
    decision = max((it.decision for it in outcomes), key=_BY_STRICTNESS.index)
    reasons = (it.reason for it in outcomes if it.reason and (it.decision == decision or it.stop))
    inputs = [it.updated_input for it in outcomes if it.updated_input is not None]
    return Outcome(
        event=outcomes[0].event,
        decision=decision,
        reason="\n".join(dict.fromkeys(reasons)) or None,
        stop=any(it.stop for it in outcomes),
        updated_input=inputs[0] if inputs and decision != "block" else None,
        updated_output=next((it.updated_output for it in outcomes if it.updated_output is not None), None),
        env={key: value for it in outcomes for key, value in it.env.items()},
        messages=list(dict.fromkeys(text for it in outcomes for text in it.messages)),
        instructions=list(dict.fromkeys(text for it in outcomes for text in it.instructions)),
        notices=list(dict.fromkeys(notice for it in outcomes for notice in it.notices)),
        extra=outcomes[0].extra,
    )
