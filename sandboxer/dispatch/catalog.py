"""The hooks that apply in a project, read again whenever a file or a plugin changes."""

from dataclasses import dataclass
from functools import cached_property

from sandboxer.dispatch.services import Configuration, Services
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Hook, Problem
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.sources.files import load_source, project_files, user_files
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.stamps import Stamps


@dataclass(frozen=True, eq=False)
class Catalog:
    sources: tuple[Source, ...]
    """In the order in which results merge: the project, the user, then plugins by name."""
    configuration: Configuration
    stamps: Stamps
    member: str | None = None

    @classmethod
    def load(
        cls, services: Services, site: Site, settings: Settings, agent: str | None, skip_native: bool
    ) -> "Catalog":
        configuration, stamps = services.configuration(), Stamps()
        files = project_files(site.root, stamps) if site.root else []
        project = load_source(PROJECT, files, agent, skip_native=skip_native)
        if site.owner:
            user = configuration.shared_hooks
        else:
            user = load_source(USER, user_files(settings, stamps), agent, skip_native=skip_native)
        return cls(
            (project, user, *services.plugins(configuration, agent)), configuration, stamps, site.owner
        )

    @property
    def paused(self) -> bool:
        return self.configuration.pauses(self.member)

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
