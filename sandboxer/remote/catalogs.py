"""Which hooks a team server has for a project, and which of the member's own it leaves behind."""

from contextlib import closing

from sandboxer.dispatch import Call
from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.services import Configuration
from sandboxer.events import Event
from sandboxer.outcome import Notice
from sandboxer.plugins.registry import Plugins
from sandboxer.remote.connection import Connection
from sandboxer.remote.plugins import RemotePlugins
from sandboxer.sources.files import load_source, project_files, user_files
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.stamps import Stamps
from sandboxer.store import Store
from sandboxer.store.switches import SHARED_HOOKS
from sandboxer.team import wire

_MOST_REMEMBERED = 256


class Catalogs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: wire.Configuration | None = None
        self._catalogs: dict[object, Catalog] = {}
        self._own: dict[object, tuple[Stamps, list[Source]]] = {}
        self._told: set[tuple[str, str, str]] = set()

    def fetch(self) -> wire.Configuration:
        self._known = self._connection.get("/api/configuration", wire.Configuration)
        return self._known

    def notice_revision(self, revision: int | None) -> None:
        """Each answer names the server's, so no event has to ask for it."""
        if self._known and self._known.revision != revision:
            self._known = None

    def catalog(self, call: Call, agent: str | None) -> Catalog:
        known, key = self._known or self.fetch(), (call.project, agent, call.skip_native)
        catalog = self._catalogs.get(key)
        if not (catalog and catalog.configuration.revision == known.revision and catalog.stamps.fresh()):
            configuration = Configuration(known.revision, {SHARED_HOOKS: known.shared_hooks or "[]"})
            stamps = Stamps()
            files = project_files(call.project, stamps) if call.project else []
            sources = (
                load_source(PROJECT, files, agent, skip_native=call.skip_native),
                configuration.shared_hooks,
                *RemotePlugins(self._connection, call.settings.home, lambda: known.plugins).sources(agent),
            )
            if len(self._catalogs) > _MOST_REMEMBERED:
                self._catalogs.clear()
            catalog = self._catalogs[key] = Catalog(sources, configuration, stamps)
        return catalog

    def left_behind(self, call: Call, event: Event) -> list[Notice]:
        """An agent is told once in a conversation."""
        notices = []
        for source in self._own_sources(call, event.agent):
            cause = (event.session_id, event.name, source.name)
            if event.name not in source.by_event or cause in self._told or self._is_on_server(source):
                continue
            if event.agent:
                self._told = {cause, *(self._told if len(self._told) < _MOST_REMEMBERED else ())}
            text = f"Its {event.name} hooks are on this machine alone, so the team server did not run them."
            fix = "Have an administrator install it." if source.package else "Move them into the project."
            notices.append(Notice(source=source.name, text=text, fix=fix))
        return notices

    def _is_on_server(self, source: Source) -> bool:
        return bool(source.package) and any(
            it.name == source.name for it in (self._known or self.fetch()).plugins
        )

    def _own_sources(self, call: Call, agent: str | None) -> list[Source]:
        settings, key = call.settings, (call.settings.identity, agent, call.skip_native)
        if key not in self._own or not self._own[key][0].fresh():
            stamps = Stamps([lock := settings.home / "plugins" / ".lock"])
            sources = [load_source(USER, user_files(settings, stamps), agent, skip_native=call.skip_native)]
            if lock.exists():
                with closing(Store(settings)) as store:
                    sources += Plugins(store).sources(agent)
            self._own[key] = stamps, sources
        return self._own[key][1]
