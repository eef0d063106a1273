"""The run log as a team sees it: whose each run is, its event, and the runs that are under way."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

import pydantic_core
import sqlalchemy as sa
from pydantic import BaseModel, Field

from sandboxer.outcome import Status
from sandboxer.store.database import Database
from sandboxer.store.runs import LoggedRun, RunLog, fields_of, storable
from sandboxer.store.sqlite import SQLite
from sandboxer.store.tables import events, run_owners, runs

MOST_TIMED = 5000
_ALIVE_SECONDS = 15.0
_JOINED = sa.select(runs, run_owners.c.owner, run_owners.c.shared).outerjoin(
    run_owners, run_owners.c.id == runs.c.id
)
_BOUND_EVENTS = """
    DELETE FROM events WHERE id <= (
        SELECT max(id) FROM (SELECT id, sum(length(document)) OVER (ORDER BY id DESC) AS bytes FROM events)
        AS newest WHERE bytes > ?
    )
"""
_OTHER_BYTES = """SELECT
    (SELECT total(length(document)) FROM events) + (SELECT total(length(answer)) FROM requests)
    + (SELECT total(length(archive)) FROM plugin_archives)
"""


class TeamRun(LoggedRun):
    status: Status | Literal["running"]  # type: ignore[assignment]
    owner: str | None = None
    shared: bool = False
    withheld: bool = Field(default=False, description="Its output is hidden until its owner shares it.")
    link: str = ""


class RunFilter(BaseModel):
    project: str | None = None
    source: str | None = None
    event: str | None = None
    session_id: str | None = None
    status: str | None = None
    owner: str | None = None

    def given(self) -> dict[str, str]:
        return {name: value for name in RunFilter.model_fields if (value := getattr(self, name)) is not None}


class KeptEvent(BaseModel):
    """An event as its hooks got it."""

    name: str
    payload: dict[str, Any]
    agent: str | None = None
    native: dict[str, Any] | None = None
    folder: str | None = Field(default=None, description="Where its owner has the project.")


class Timing(BaseModel):
    source: str
    hook: str
    event: str
    runs: int
    total_ms: float
    median_ms: float
    p95_ms: float
    max_ms: float


class History:
    """Wherever a method takes `projects`, none stands for all."""

    def __init__(self, database: Database, log: RunLog) -> None:
        self._database, self._log = database, log

    def add_event(self, event_id: str, event: KeptEvent) -> None:
        """`event_id` is ordered by time, as a run's is."""
        statement = "INSERT INTO events (id, document) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._database.direct(statement, (event_id, event.model_dump_json()))

    def add_owner(self, run_id: str, owner: str, shared: bool, event_id: str) -> None:
        self._database.direct(
            "INSERT INTO run_owners (id, owner, shared, event_id) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (run_id, owner, shared, event_id),
        )

    def share(self, run_id: str, shared: bool) -> None:
        self._database.direct("UPDATE run_owners SET shared = ? WHERE id = ?", (shared, run_id))

    def event_of(self, run_id: str) -> KeptEvent | None:
        query = "SELECT document FROM events WHERE id = (SELECT event_id FROM run_owners WHERE id = ?)"
        rows = self._database.direct(query, (run_id,))
        return KeptEvent.model_validate_json(rows[0][0]) if rows else None

    def show_running(self, run: TeamRun) -> None:
        """Repeat this while the run lasts, so that one whose server died drops out."""
        self._database.direct(
            "INSERT INTO running (id, alive_until, run) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until, run = excluded.run",
            (run.id, time.time() + _ALIVE_SECONDS, run.model_dump_json()),
        )

    def _running(self, projects: Collection[str]) -> list[TeamRun]:
        rows = self._database.direct(
            "SELECT run, shared FROM running JOIN run_owners USING (id) WHERE alive_until > ? "
            "AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = running.id) ORDER BY id DESC",
            (time.time(),),
        )
        found = (TeamRun.model_validate(pydantic_core.from_json(run) | {"shared": on}) for run, on in rows)
        return [run for run in found if not projects or run.project in projects]

    def recent(
        self, limit: int, wanted: RunFilter, projects: Collection[str], before: str | None = None
    ) -> list[TeamRun]:
        """Newest first, after those under way. `before` is the id of the last one of an earlier page."""
        given = wanted.given().items()
        live = [] if before else self._running(projects)
        live = [run for run in live if all(getattr(run, name) == value for name, value in given)]
        query = _JOINED.where(*_conditions(wanted)).order_by(runs.c.seq.desc()).limit(limit)
        if before:
            last = sa.select(runs.c.seq).where(runs.c.id == before).correlate(None).scalar_subquery()
            query = query.where(runs.c.seq < last)
        return _distinct([*live, *self._select(query, projects)])[:limit]

    def find(self, prefix: str, projects: Collection[str]) -> list[TeamRun]:
        """Up to two runs whose ids start so."""
        if not re.fullmatch("[0-9a-f]+", prefix):
            return []
        live = [run for run in self._running(projects) if run.id.startswith(prefix)]
        query = _JOINED.where(runs.c.id.between(prefix, prefix + "z")).limit(2)
        return _distinct([*live, *self._select(query, projects)])[:2]

    def timings(
        self, wanted: RunFilter, projects: Collection[str], seconds: float, label: Callable[[TeamRun], str]
    ) -> list[Timing]:
        """Of the hooks that events waited for, those that took the most time in all come first."""
        lately = runs.c.started_at > time.time() - seconds
        query = _JOINED.where(lately, *_conditions(wanted)).order_by(runs.c.seq.desc()).limit(MOST_TIMED)
        times = defaultdict(list)
        for run in self._select(query, projects):
            if run.status != "skipped" and not run.background:
                times[run.source, label(run), run.event].append(run.duration_ms)
        found = [_timing(*key, sorted(taken)) for key, taken in times.items()]
        return sorted(found, key=lambda timing: -timing.total_ms)

    def _select(self, query: sa.Select[Any], projects: Collection[str]) -> list[TeamRun]:
        self._log.take_in()
        with self._database.reading() as connection:
            result = connection.execute(query.where(runs.c.project.in_(projects)) if projects else query)
            rows = list(map(dict, result.mappings()))
        return [TeamRun.model_validate(fields_of(row) | {"shared": bool(row["shared"])}) for row in rows]

    def prune(self, kept_seconds: float) -> None:
        """Drop old runs, and what is kept of those that are gone. Payloads get as much room as the log."""
        now = time.time()
        # A run's event and owner are written before the run is, which may take as long as a set-up does.
        settled = f"{int((now - min(kept_seconds, 3600)) * 1000):011x}"
        self._database.direct("DELETE FROM running WHERE alive_until < ?", (now,))
        self._database.direct("DELETE FROM runs WHERE started_at < ?", (now - kept_seconds,))
        self._database.direct(
            "DELETE FROM run_owners WHERE id < ? AND id NOT IN (SELECT id FROM running) "
            "AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run_owners.id)",
            (settled,),
        )
        owned = sa.select(run_owners.c.event_id)
        with self._database.writing() as connection:
            orphans = sa.select(events.c.id).where(events.c.id < settled).except_(owned)
            connection.execute(sa.delete(events).where(events.c.id.in_(orphans)))
        self._database.direct(_BOUND_EVENTS, (self._log.max_bytes,))
        if isinstance(self._database, SQLite):
            self._log.set_aside = int(self._database.direct(_OTHER_BYTES)[0][0])


def _conditions(wanted: RunFilter) -> list[sa.ColumnElement[bool]]:
    return [_JOINED.selected_columns[name] == storable(value) for name, value in wanted.given().items()]


def _distinct(found: Iterable[TeamRun]) -> list[TeamRun]:
    """A run may end between two queries."""
    return list({run.id: run for run in found}.values())


def _timing(source: str, hook: str, event: str, times: list[float]) -> Timing:
    return Timing(
        source=source,
        hook=hook,
        event=event,
        runs=len(times),
        total_ms=round(sum(times), 3),
        median_ms=times[len(times) // 2],
        p95_ms=times[len(times) * 95 // 100],
        max_ms=times[-1],
    )
