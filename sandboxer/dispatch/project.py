"""What is kept between events for one project."""

import hashlib
import os
import threading
import time
from pathlib import Path

from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.loops import StopLoops
from sandboxer.dispatch.services import Services
from sandboxer.dispatch.station import Station
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.workspace import Workspace


def private_folder(home: Path, site: Site) -> Path:
    """Holds a folder for each source that has run in the project."""
    return home / "sandboxes" / hashlib.sha256(os.fsencode(site.identity)).hexdigest()[:16]


class Project:
    def __init__(self, services: Services, site: Site) -> None:
        """With no root, hooks run with an empty workspace."""
        self.site, self.root = site, site.root
        self.loops = StopLoops()
        self.users = 0
        self.last_used = time.monotonic()
        self._services = services
        self._lock = threading.Lock()
        self._catalogs: dict[object, Catalog] = {}
        self._stations: dict[str, Station] = {}
        self._workspace: Workspace | None = None

    def catalog(self, settings: Settings, agent: str | None = None, skip_native: bool = False) -> Catalog:
        key = (settings.identity, agent, skip_native)
        catalog = self._catalogs.get(key)
        if not (
            catalog and catalog.configuration is self._services.configuration() and catalog.stamps.fresh()
        ):
            if len(self._catalogs) > 16:
                self._catalogs.clear()
            catalog = self._catalogs[key] = Catalog.load(
                self._services, self.site, settings, agent, skip_native
            )
            if not catalog.paused:
                self._stop_absent_sources({source.name for source in catalog.sources})
        return catalog

    def _stop_absent_sources(self, present: set[str]) -> None:
        """A plugin that was disabled or removed may have left background processes."""
        absent = {station for name, station in list(self._stations.items()) if name not in present}
        if absent:
            self._services.pool.evict(lambda lease: lease.key in absent)

    def workspace(self) -> Workspace:
        assert self.root
        with self._lock:
            if not self._workspace:
                self._workspace = Workspace(
                    self.root,
                    private_folder(self._services.store.home, self.site) / ".masks",
                    self.site.top or None,
                )
            return self._workspace

    def station(self, source: str) -> Station:
        if source not in self._stations:
            folder = private_folder(self._services.store.home, self.site) / source
            self._stations.setdefault(source, Station(self._services, self.site, self.workspace, folder))
        return self._stations[source]

    @property
    def stations(self) -> list[Station]:
        return list(self._stations.values())

    def close(self) -> None:
        stations = self.stations
        self._services.pool.evict(lambda lease: lease.key in stations, wait=True)
        for station in stations:
            station.close()
        if self._workspace:
            self._workspace.close()
