"""What the user has granted to each source. Grants live here, where no hook or repository can reach."""

import json
from collections.abc import Callable

import sqlalchemy as sa

from sandboxer.policy.grants import EVERYWHERE, Grant
from sandboxer.policy.model import Layer
from sandboxer.store.database import Database
from sandboxer.store.tables import grants


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Grant]:
    rows = connection.execute(
        sa.select(grants).where(*conditions).order_by(grants.c.source, grants.c.project)
    )
    return [Grant(row.source, row.project, row.digest, Layer.model_validate_json(row.layer)) for row in rows]


class Grants:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, source: str, project: str | None = None) -> list[Grant]:
        """A source's grants, or those that apply in one project: the general one first."""
        in_project = [] if project is None else [grants.c.project.in_([EVERYWHERE, project])]
        with self._database.reading() as connection:
            return _select(connection, grants.c.source == source, *in_project)

    def change(
        self, source: str, project: str, digest: str | None, edit: Callable[[Grant | None], Layer]
    ) -> None:
        """Replace a grant with what `edit` makes of it, in one transaction."""
        this = (grants.c.source == source, grants.c.project == project)
        with self._database.configuring() as connection:
            given = edit(next(iter(_select(connection, *this)), None)).given()
            connection.execute(sa.delete(grants).where(*this))
            if given:
                row = {"source": source, "project": project, "digest": digest, "layer": json.dumps(given)}
                connection.execute(sa.insert(grants).values(row))
