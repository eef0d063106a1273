"""The files that a project's hooks need. Only the member's machine can tell that one did not travel."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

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

_Need = tuple[Hook, Path, list[str]]
"""A hook, its file or a script that it names, and the real paths by which that is reached."""


class _Found(NamedTuple):
    stamps: Stamps
    source: Source
    needs: list[_Need]


class Needs:
    def __init__(self) -> None:
        self._known: dict[object, _Found] = {}

    def report(self, call: Call, event: Event, outcome: Outcome, lacks: Callable[[str], bool]) -> None:
        """Name each such file. A guard that is without one has not agreed."""
        _, source, needs = self._of(call, event)
        _name_true_faults(source, outcome)
        for hook, file, steps in needs:
            if any(map(lacks, steps)) and _wants(call, source, hook, event):
                cause = f"{file} is ignored or leads out of the project, so the team server does not have it."
                notice = Notice(source=PROJECT, text=f"A {event.name} hook can't work: {cause}", fix=_FIX)
                outcome.notices += [notice] * (notice not in outcome.notices)
                guards = event.name == "PreToolUse" and hook.kind != "instruction" and not hook.background
                if guards and outcome.decision != "block" and not outcome.stop:
                    asked = outcome.reason if outcome.decision == "ask" else None
                    outcome.decision = "ask"
                    outcome.reason = asked or f"A hook of {PROJECT} could not check this: {cause}"

    def _of(self, call: Call, event: Event) -> _Found:
        key = (call.project, event.name, event.agent, call.skip_native)
        known = self._known.get(key)
        if not (known and known.stamps.fresh()):
            if len(self._known) > _MOST_REMEMBERED:
                self._known.clear()
            known = self._known[key] = _look(call, event)
        return known


def _look(call: Call, event: Event) -> _Found:
    stamps, needs = Stamps(), []
    files = project_files(call.project, stamps) if call.project else []
    source = load_source(PROJECT, files, event.agent, skip_native=call.skip_native)
    for hook in source.by_event.get(event.name, ()):
        scripts = scripts_of(PROJECT, [hook], call.site, call.settings) if hook.kind == "command" else ()
        for file in (hook.file, *scripts):
            stamps.add(file)
            end, links = follow(str(file))
            needs.append((hook, file, [end, *links[:1]]))
    return _Found(stamps, source, needs)


def _name_true_faults(source: Source, outcome: Outcome) -> None:
    """A private settings file that can't be read stays here, so the server can't tell where its fault is."""
    for problem in source.problems:
        if problem.lost and not problem.entry:
            true = Notice(source=PROJECT, text=str(problem), fix=problem.fix)
            outcome.notices = [
                true if it.text.startswith(f"{problem.file}:") else it for it in outcome.notices
            ]


def _wants(call: Call, source: Source, hook: Hook, event: Event) -> bool:
    try:
        return call.wants(source, hook, replace(event, home=call.settings.user_home))
    except InputError:
        return True
