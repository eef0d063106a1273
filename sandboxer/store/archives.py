"""Installed plugins' files, for a replica or a client that lacks them."""

from collections.abc import Collection

import sqlalchemy as sa

from sandboxer.store.database import Database
from sandboxer.store.tables import plugin_archives


class Archives:
    def __init__(self, database: Database) -> None:
        self._database = database

    def names(self) -> set[str]:
        return {name for (name,) in self._database.direct("SELECT name FROM plugin_archives")}

    def get(self, name: str) -> bytes | None:
        rows = self._database.direct("SELECT archive FROM plugin_archives WHERE name = ?", (name,))
        return bytes(rows[0][0]) if rows else None

    def add(self, name: str, archive: bytes) -> None:
        statement = "INSERT INTO plugin_archives (name, archive) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._database.direct(statement, (name, archive))

    def remove(self, names: Collection[str]) -> None:
        with self._database.writing() as connection:
            connection.execute(sa.delete(plugin_archives).where(plugin_archives.c.name.in_(names)))
