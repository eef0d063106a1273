"""The files that a project's hooks need. Only the member's machine can tell that one did not travel."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sandboxer.dispatch import Call
from sandboxer.errors import InputError
from sandboxer.events import Event
from sandboxer.hooks import Hook
from sandboxer.outcome import Notice, Outcome
from sandboxer.sources.code import scripts_of
from sandboxer.sources.files import load_source, project_files
from sandboxer.sources.source import PROJECT, Source
from sandboxer.stamps import Stamps
from sandboxer.workspace.links import follow

_MOST_REMEMBERED = 256
_FIX = "Put it in the project, in an agent's `hooks` folder or where git does not ignore it."

_Need = tuple[Source, Hook, Path, list[str]]
"""A hook, its file or a script that it names, and the real paths by which that is reached."""


class Needs:
    def __init__(self) -> None:
        self._known: dict[object, tuple[Stamps, list[_Need]]] = {}

    def report(self, call: Call, event: Event, outcome: Outcome, lacks: Callable[[str], bool]) -> None:
        """Name each such file. A guard that is without one has not agreed."""
        for source, hook, file, steps in self._of(call, event):
            if any(map(lacks, steps)) and _wants(call, source, hook, event):
                cause = f"{file} is ignored or leads out of the project, so the team server does not have it."
                notice = Notice(source=PROJECT, text=f"A {event.name} hook can't work: {cause}", fix=_FIX)
                outcome.notices += [notice] * (notice not in outcome.notices)
                guards = event.name == "PreToolUse" and hook.kind != "instruction" and not hook.background
                if guards and outcome.decision != "block" and not outcome.stop:
                    asked = outcome.reason if outcome.decision == "ask" else None
                    outcome.decision = "ask"
                    outcome.reason = asked or f"A hook of {PROJECT} could not check this: {cause}"

    def _of(self, call: Call, event: Event) -> list[_Need]:
        key = (call.project, event.name, event.agent, call.skip_native)
        known = self._known.get(key)
        if not (known and known[0].fresh()):
            if len(self._known) > _MOST_REMEMBERED:
                self._known.clear()
            known = self._known[key] = _look(call, event)
        return known[1]


def _look(call: Call, event: Event) -> tuple[Stamps, list[_Need]]:
    stamps, needs = Stamps(), []
    files = project_files(call.project, stamps) if call.project else []
    source = load_source(PROJECT, files, event.agent, skip_native=call.skip_native)
    for hook in source.by_event.get(event.name, ()):
        scripts = scripts_of(PROJECT, [hook], call.site, call.settings) if hook.kind == "command" else ()
        for file in (hook.file, *scripts):
            stamps.add(file)
            end, links = follow(str(file))
            needs.append((source, hook, file, [end, *links[:1]]))
    return stamps, needs


def _wants(call: Call, source: Source, hook: Hook, event: Event) -> bool:
    try:
        return call.wants(source, hook, replace(event, home=call.settings.user_home))
    except InputError:
        return True
