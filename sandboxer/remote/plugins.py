"""The server's plugins behind the same registry and installer as this machine's.

A plugin is fetched and reviewed here, and the reviewed copy is sent. Installed ones are read from a cache.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandboxer.cancellation import Cancellation
from sandboxer.plugins.fetch.locations import shown
from sandboxer.plugins.installer import Installer, checked_name
from sandboxer.plugins.record import Record
from sandboxer.plugins.registry import Plugin, Plugins
from sandboxer.remote.connection import Connection
from sandboxer.settings import Settings
from sandboxer.store.plugins import PluginRow, PluginTable
from sandboxer.team.archives import archive_name, pack, restore
from sandboxer.team.wire import PluginChange, PluginUpload


class _Table(PluginTable):
    def __init__(self, rows: Callable[[], list[PluginRow]]) -> None:
        self._rows = rows

    def all(self) -> list[PluginRow]:
        return self._rows()

    def find(self, name: str) -> PluginRow | None:
        return next((row for row in self.all() if row.name == name.lower()), None)


class RemotePlugins(Plugins):
    def __init__(self, connection: Connection, home: Path, rows: Callable[[], list[PluginRow]]) -> None:
        self.table = _Table(rows)
        self.folder = home / "remote" / f"plugins-{hashlib.sha256(connection.url.encode()).hexdigest()[:12]}"
        self._connection = connection

    def root(self, row: PluginRow) -> Path:
        return (
            self.folder / checked_name(row.name) / archive_name(row.digest, row.record["dependencies"])[:16]
        )

    def load(self, row: PluginRow) -> Plugin:
        if not self.root(row).exists():
            restore(self._connection.download(f"{_address(row.name)}/archive"), self.root(row))
        return super().load(row)


def _address(name: str) -> str:
    return f"/api/plugins/{checked_name(name)}"


def _sendable(record: Record) -> dict[str, Any]:
    """Credentials in the origin's URL are the administrator's own."""
    origin = replace(record.origin, location=shown(record.origin.location))
    return replace(record, origin=origin, files={}).as_json()


def upload_of(plugin: Plugin) -> PluginUpload:
    archive = pack(plugin.root, plugin.record.files)
    return PluginUpload(digest=plugin.digest, record=_sendable(plugin.record), archive=archive)


class RemoteInstaller(Installer):
    def __init__(
        self, connection: Connection, plugins: RemotePlugins, settings: Settings, cancellation: Cancellation
    ) -> None:
        self.plugins, self._table = plugins, plugins.table
        self._connection, self._settings, self._cancellation = connection, settings, cancellation

    def install(
        self, plugin: Plugin, replacing: PluginRow | None, *, system: bool = False, keep_grants: bool = False
    ) -> None:
        body = upload_of(plugin)
        body.replacing = replacing.installed_at if replacing else None
        body.system, body.keep_grants = system, keep_grants
        self._connection.send("PUT", _address(plugin.name), body, object)

    def reconfigure(self, plugin: Plugin, row: PluginRow, *, system: bool = False) -> None:
        change = PluginChange(system=system or None, record=_sendable(plugin.record))
        self._connection.send("PATCH", _address(row.name), change, object)

    def edit(self, name: str, change: Callable[[PluginRow], PluginRow]) -> None:
        new = change(old := self._table.get(name))
        body = PluginChange(
            enabled=None if new.enabled == old.enabled else new.enabled,
            system=None if new.system == old.system else new.system,
            record=None if new.record is old.record else _sendable(Record.of(new)),
        )
        self._connection.send("PATCH", _address(old.name), body, object)

    def remove(self, name: str) -> None:
        self._connection.send("DELETE", _address(name), None, object)
