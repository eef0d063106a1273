"""The run log: which hook ran, under what policy, for how long and with what result."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from sandboxer.errors import InputError, StoreError
from sandboxer.outcome import Run
from sandboxer.store.database import HURRIED_SECONDS, Database, Locked
from sandboxer.store.spool import Row, Spool
from sandboxer.store.tables import runs

KEPT_OUTPUT = 16_384
_COLUMNS = [column.name for column in runs.columns if column.name != "seq"]
_INSERT = f"INSERT INTO runs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
# A run is there already if two processes take it in, or if only the answer to its insert was lost.
_TAKE_IN = sa.text(
    f"INSERT INTO runs ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)}) ON CONFLICT DO NOTHING"
)
_TAKEN_AT_ONCE = 200
_FATES = {
    "disk": " The run waits in a file until it can be.",
    "memory": " The run waits in memory, and is lost if sandboxer stops first.",
    None: " There is no room for the run to wait in.",
}
# How long runs go straight to the spool after the database has refused one.
_REST_SECONDS = 1.0
_BYTES_BETWEEN_TRIES = 2**16
# PostgreSQL can't index much more than 2,000 bytes.
_LONGEST_NAME = 500


def new_run_id() -> str:
    """Ordered by time, so that the index only grows at its end however long the log is."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(4).hex()}"


@dataclass(slots=True)
class Circumstances:
    started_at: float
    project: str
    session_id: str
    event: str
    file: str
    digest: str | None = None
    image: str | None = None
    policy: str | None = None


class LoggedRun(Run):
    started_at: datetime
    project: str
    session_id: str
    event: str
    file: str
    digest: str | None
    image: str | None
    policy: dict[str, Any] | None


def storable(text: str) -> str:
    """A path may hold bytes that are not UTF-8, and be of any length."""
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    if len(text) > _LONGEST_NAME:
        return f"{text[: _LONGEST_NAME - 33]}…{hashlib.sha256(text.encode()).hexdigest()[:32]}"
    return text


def _shortened(output: str) -> str:
    if len(output) <= KEPT_OUTPUT:
        return output
    half = KEPT_OUTPUT // 2
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters not logged]\n{output[-half:]}"


class RunLog:
    def __init__(self, database: Database, spool: Spool, max_bytes: int) -> None:
        self._database, self._spool, self._max_bytes = database, spool, max_bytes
        self.set_aside = 0
        """Bytes in the same SQLite file that are not the log's."""
        self._until_check = 0
        self._refusal: tuple[float, StoreError] | None = None

    @property
    def max_bytes(self) -> int:
        return self._max_bytes

    def add(self, run: Run, when: Circumstances) -> None:
        """Never waits long: a run that the database won't take is spooled.

        Raises `StoreError`, with words for the user, unless it is on a disk and waits only for a lock.
        """
        if max(len(run.stdout), len(run.stderr)) > KEPT_OUTPUT:
            run = run.model_copy(update={"stdout": _shortened(run.stdout), "stderr": _shortened(run.stderr)})
        record = run.model_dump_json(exclude_defaults=True)
        place = (when.project, when.session_id, when.event, run.source, run.status, when.file)
        row = (run.id, when.started_at, *map(storable, place), when.digest, when.image, when.policy, record)
        if error := self._insert(row):
            self._keep(dict(zip(_COLUMNS, row, strict=True)), error)
            return
        self._until_check -= len(record) + 512
        if self._until_check <= 0:
            # Set first, so that other threads don't start the same work.
            self._until_check = _BYTES_BETWEEN_TRIES
            with suppress(StoreError):
                self._until_check = self._database.prune_runs(self._max_bytes + self.set_aside)
            if self.take_in(batches=1):
                self._until_check = 0

    def _insert(self, row: tuple[object, ...]) -> StoreError | None:
        if refusal := self._refusal:
            if time.monotonic() < refusal[0]:
                return refusal[1]
            # The spooled runs are older, so they go first.
            self._refusal, self._until_check = None, 0
            self.take_in(batches=1)
        try:
            self._database.direct(_INSERT, row, hurried=True)
        except StoreError as error:
            self._refusal = time.monotonic() + _REST_SECONDS, type(error)(error.message, error.fix)
            return error
        return None

    def _keep(self, row: Row, error: StoreError) -> None:
        place = self._spool.put(row)
        if place != "disk" or not isinstance(error, Locked):
            raise StoreError(error.message + _FATES[place], error.fix)

    def take_in(self, batches: int | None = None) -> list[str]:
        """Move spooled runs, of any process, into the database. Returns the ids of those that still wait."""
        ids = self._spool.ids()
        with suppress(StoreError, OSError):
            for _ in range(len(ids) if batches is None else batches):
                if not (batch := ids[:_TAKEN_AT_ONCE]):
                    break
                if rows := self._spool.read(batch):
                    with self._database.writing(HURRIED_SECONDS) as connection:
                        connection.execute(_TAKE_IN, [dict.fromkeys(_COLUMNS) | row for row in rows])
                self._spool.remove(batch)
                del ids[: len(batch)]
            if not ids:
                self._refusal = None
        return ids

    def close(self) -> None:
        if self._refusal:
            self.take_in()
        self._spool.close()

    def recent(self, limit: int, **filters: str | None) -> list[LoggedRun]:
        """Newest first. Filters are columns: `project`, `session_id`, `event`, `source`, `status`."""
        wanted = {name: storable(value) for name, value in filters.items() if value is not None}
        waiting = [row for row in self._spool.read(self.take_in()[::-1]) if wanted.items() <= row.items()]
        chosen = [runs.c[name] == value for name, value in wanted.items()]
        query = sa.select(runs).where(*chosen).order_by(runs.c.seq.desc()).limit(limit)
        return self._select(query, waiting[:limit])[:limit]

    def find(self, prefix: str) -> LoggedRun:
        prefix = storable(prefix)
        waiting = self._spool.read([name for name in self.take_in() if name.startswith(prefix)][:2])
        found = self._select(sa.select(runs).where(runs.c.id.between(prefix, prefix + "z")).limit(2), waiting)
        if len(found) != 1:
            amount = "More than one run has" if found else "No run has"
            raise InputError(
                f"{amount} an id that starts with {prefix!r}.", "`sandboxer runs` lists the ids."
            )
        return found[0]

    def _select(self, query: sa.Executable, waiting: list[Row]) -> list[LoggedRun]:
        with self._database.reading() as connection:
            stored = map(dict, connection.execute(query).mappings())
            rows = {row["id"]: row for row in (*waiting, *stored)}.values()
        return [LoggedRun.model_validate(fields_of(row)) for row in rows]


def fields_of(row: Row) -> dict[str, Any]:
    """Those of a `LoggedRun`."""
    return {
        **row,
        **json.loads(row["run"]),
        "started_at": datetime.fromtimestamp(row["started_at"], UTC),
        "policy": json.loads(row["policy"] or "null"),
    }
