"""The hooks that apply in a project, read again whenever a file or a plugin changes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sandboxer.dispatch.services import Configuration, Services
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Hook, Problem
from sandboxer.settings import Settings
from sandboxer.sources.files import load_source, project_files, user_files
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.stamps import Stamps


@dataclass(frozen=True, eq=False)
class Catalog:
    sources: tuple[Source, ...]
    """In the order in which results merge: the project, the user, then plugins by name."""
    configuration: Configuration
    stamps: Stamps

    @classmethod
    def load(
        cls,
        services: Services,
        project: Path | None,
        settings: Settings,
        agent: str | None,
        skip_native: bool,
    ) -> "Catalog":
        configuration, stamps = services.configuration(), Stamps()
        own = {PROJECT: project_files(project, stamps) if project else [], USER: user_files(settings, stamps)}
        sources = [load_source(name, paths, agent, skip_native=skip_native) for name, paths in own.items()]
        return cls((*sources, *services.plugins(configuration, agent)), configuration, stamps)

    @cached_property
    def by_event(self) -> dict[str, list[tuple[Source, list[Hook]]]]:
        found: dict[str, list[tuple[Source, list[Hook]]]] = {}
        for source in self.sources:
            for event, hooks in source.by_event.items():
                found.setdefault(event, []).append((source, hooks))
        return found

    @cached_property
    def problems(self) -> dict[str, list[tuple[Source, Problem]]]:
        """Those worth a notice, by event. A hook under a mistyped event could have been meant for any."""
        found: dict[str, list[tuple[Source, Problem]]] = {}
        for source in self.sources:
            for problem in source.problems:
                if problem.event in EVENT_TYPES:
                    events = [problem.event]
                else:
                    events = list(EVENT_TYPES) if problem.lost else ["SessionStart"]
                for event in events:
                    found.setdefault(event, []).append((source, problem))
        return found
