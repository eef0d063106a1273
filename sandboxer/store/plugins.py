"""The installed plugins. Their files are in SANDBOXER_HOME/plugins; this says which copy counts."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from sandboxer.errors import InputError
from sandboxer.store.database import Database
from sandboxer.store.tables import grants, plugins


@dataclass(frozen=True, slots=True)
class PluginRow:
    name: str
    digest: str
    enabled: bool
    system: bool
    installed_at: float
    record: dict[str, Any]


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[PluginRow]:
    rows = connection.execute(sa.select(plugins).where(*conditions).order_by(plugins.c.name)).mappings()
    return [PluginRow(**{**row, "record": json.loads(row["record"])}) for row in rows]


class PluginTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[PluginRow]:
        with self._database.reading() as connection:
            return _select(connection)

    def find(self, name: str) -> PluginRow | None:
        if not name.isascii():
            return None
        with self._database.reading() as connection:
            return next(iter(_select(connection, plugins.c.name == name.lower())), None)

    def get(self, name: str) -> PluginRow:
        if row := self.find(name):
            return row
        raise InputError(f"No plugin named {name!r} is installed.", "`sandboxer plugin list` lists them.")

    def put(self, name: str, new: PluginRow | None, *, keep_grants: bool = False) -> None:
        """Add, replace or delete a plugin. A deleted one's grants go with it, and a new one starts with none.

        `keep_grants` moves the grants that count for the old digest to the new one.
        """
        with self._database.configuring() as connection:
            old = next(iter(_select(connection, plugins.c.name == name)), None)
            connection.execute(sa.delete(plugins).where(plugins.c.name == name))
            if new:
                values = {column.name: getattr(new, column.name) for column in plugins.columns}
                connection.execute(sa.insert(plugins).values(values | {"record": json.dumps(new.record)}))
            if not (old and new):
                connection.execute(sa.delete(grants).where(grants.c.source == name))
            elif keep_grants:
                held = (grants.c.source == name, grants.c.digest == old.digest)
                connection.execute(sa.update(grants).where(*held).values(digest=new.digest))
