"""Small named values that hold for every project, such as the pause and the chosen backend."""

import sqlalchemy as sa

from sandboxer.store.database import Database
from sandboxer.store.tables import switches

BACKEND = "backend"
PAUSED_UNTIL = "paused_until"


class Switches:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, str]:
        with self._database.reading() as connection:
            return {row.name: row.value for row in connection.execute(sa.select(switches))}

    def set(self, name: str, value: str | None) -> None:
        with self._database.configuring() as connection:
            connection.execute(sa.delete(switches).where(switches.c.name == name))
            if value is not None:
                connection.execute(sa.insert(switches).values(name=name, value=value))
