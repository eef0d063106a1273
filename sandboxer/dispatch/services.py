"""What all projects share: the store, the pool, the backends, and a cache of the store's settings."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from sandboxer.dialects import DIALECTS
from sandboxer.documents import parse_saved_json
from sandboxer.plugins.registry import Plugins
from sandboxer.policy.ceiling import Ceiling
from sandboxer.policy.files import PolicyFiles
from sandboxer.sandbox.backends import Backends
from sandboxer.sandbox.backends.base import Backend
from sandboxer.sandbox.pool import Pool
from sandboxer.settings import Settings
from sandboxer.sources.source import USER, Source
from sandboxer.store import Store, switches


@dataclass(eq=False)
class Configuration:
    """The store's switches and plugins at one revision. A new object means that something has changed."""

    revision: int
    switches: dict[str, str]
    plugins: dict[str | None, tuple[Source, ...]] = field(default_factory=dict)

    @property
    def paused(self) -> bool:
        return self._is_ahead(switches.PAUSED_UNTIL)

    def pauses(self, member: str | None) -> bool:
        return self.paused or (member is not None and self._is_ahead(switches.pause_of(member)))

    def _is_ahead(self, switch: str) -> bool:
        return switch in self.switches and time.time() < float(self.switches[switch])

    @cached_property
    def ceiling(self) -> Ceiling:
        """A team server's."""
        return Ceiling.model_validate_json(self.switches.get(switches.CEILING, "{}"))

    @cached_property
    def shared_hooks(self) -> Source:
        """On a team server, these stand in for the user's own."""
        document = parse_saved_json(self.switches.get(switches.SHARED_HOOKS, "[]"), "The shared hooks")
        found = DIALECTS["lyna"].read(cast(Any, document), Path("shared hooks"))
        return Source(USER, found.hooks, found.problems)


class Services:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.pool = Pool(settings)
        self.backends = Backends()
        self.policies = PolicyFiles(store.home)
        self.registry = Plugins(store)
        self._configuration = Configuration(-1, {})

    def configuration(self) -> Configuration:
        revision = self.store.database.revision()
        if revision != self._configuration.revision:
            self._configuration = Configuration(revision, self.store.switches.all())
        return self._configuration

    def plugins(self, configuration: Configuration, agent: str | None) -> tuple[Source, ...]:
        if agent not in configuration.plugins:
            configuration.plugins[agent] = self.registry.sources(agent)
        return configuration.plugins[agent]

    def backend(self, settings: Settings) -> Backend:
        name = settings.backend
        if name == "auto":
            # Recorded, so that a stopped engine doesn't silently change a project's toolchain.
            name = self.configuration().switches.get(switches.BACKEND, "")
            if not name:
                name = self.backends.first_usable(settings)
                self.store.switches.set(switches.BACKEND, name)
        return self.backends.get(name, settings)
