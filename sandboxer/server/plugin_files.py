"""Keeping the plugins' files on this machine and their archives in the database in step."""

import logging
import threading

from sandboxer.dispatch.services import Configuration, Services
from sandboxer.errors import InputError
from sandboxer.store.archives import Archives
from sandboxer.store.plugins import PluginRow
from sandboxer.team.archives import archive_name, pack, restore


def name_of(row: PluginRow) -> str:
    return archive_name(row.digest, row.record["dependencies"])


class PluginFiles:
    def __init__(self, services: Services) -> None:
        self.archives = Archives(services.store.database)
        self._services = services
        self._lock = threading.Lock()
        self._settled: Configuration | None = None

    def settle(self) -> Configuration:
        """The present configuration, once this machine has the files of all its plugins."""
        configuration = self._services.configuration()
        if configuration is not self._settled:
            with self._lock:
                stored = self.archives.names()
                for row in self._services.registry.table.all():
                    try:
                        self._exchange(row, name_of(row) in stored)
                    except (InputError, OSError) as error:  # Its hooks report it as damaged.
                        logging.getLogger("sandboxer").warning("The plugin %s: %s", row.name, error)
                self._settled = configuration
        return configuration

    def _exchange(self, row: PluginRow, stored: bool) -> None:
        registry = self._services.registry
        if not stored:
            self.archives.add(name_of(row), pack(registry.load(row).root))
        elif not registry.root(row).exists() and (archive := self.archives.get(name_of(row))):
            restore(archive, registry.root(row))

    def forget(self, row: PluginRow | None) -> None:
        """After a plugin was replaced or removed."""
        if row and name_of(row) not in map(name_of, self._services.registry.table.all()):
            self.archives.remove([name_of(row)])
