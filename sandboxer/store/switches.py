"""Small named values that hold for every project, such as the pause and the chosen backend."""

from collections.abc import Callable

import sqlalchemy as sa

from sandboxer.store.database import Database
from sandboxer.store.tables import switches

BACKEND = "backend"
PAUSED_UNTIL = "paused_until"
CEILING = "ceiling"
SHARED_HOOKS = "shared_hooks"


def pause_of(member: str) -> str:
    return f"{PAUSED_UNTIL}/{member}"


class Switches:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, str]:
        with self._database.reading() as connection:
            return {row.name: row.value for row in connection.execute(sa.select(switches))}

    def set(self, name: str, value: str | None) -> None:
        self.change(name, lambda _: value)

    def change(self, name: str, edit: Callable[[str | None], str | None]) -> None:
        """Replace a value with what `edit` makes of it, in one transaction."""
        with self._database.configuring() as connection:
            value = edit(connection.scalar(sa.select(switches.c.value).where(switches.c.name == name)))
            connection.execute(sa.delete(switches).where(switches.c.name == name))
            if value is not None:
                connection.execute(sa.insert(switches).values(name=name, value=value))
