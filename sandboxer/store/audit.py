"""Who changed what on a team server, and which projects it has met."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from sandboxer.store.database import Database


@dataclass(frozen=True, slots=True)
class AuditEntry:
    at: datetime
    actor: str
    action: str
    detail: str


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registered: set[str] = set()

    def add(self, actor: str, action: str, detail: str = "") -> None:
        self._database.direct(
            "INSERT INTO audit (at, actor, action, detail) VALUES (?, ?, ?, ?)",
            (time.time(), actor, action, detail),
        )

    def recent(self, limit: int) -> list[AuditEntry]:
        query = "SELECT at, actor, action, detail FROM audit ORDER BY seq DESC LIMIT ?"
        rows = self._database.direct(query, (limit,))
        return [AuditEntry(datetime.fromtimestamp(at, UTC), *rest) for at, *rest in rows]

    def register(self, project: str, actor: str) -> None:
        if project not in self._registered:
            self._database.direct(
                "INSERT INTO projects (name, registered_at, registered_by) VALUES (?, ?, ?) "
                "ON CONFLICT DO NOTHING",
                (project, time.time(), actor),
            )
            self._registered.add(project)

    def projects(self) -> list[str]:
        """The registered ones, and those in the run log."""
        query = "SELECT name FROM projects UNION SELECT project FROM runs WHERE project <> '' ORDER BY 1"
        return [name for (name,) in self._database.direct(query)]
