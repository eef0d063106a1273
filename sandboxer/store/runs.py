"""The run log: which hook ran, under what policy, for how long and with what result."""

import json
import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from sandboxer.errors import InputError
from sandboxer.outcome import Run
from sandboxer.store.database import Database
from sandboxer.store.tables import runs

KEPT_OUTPUT = 16_384
_COLUMNS = [column.name for column in runs.columns if column.name != "seq"]
_INSERT = f"INSERT INTO runs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
# Small enough that the event which happens to prune isn't held up.
_PRUNED_AT_ONCE = 200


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


def _storable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _shortened(output: str) -> str:
    if len(output) <= KEPT_OUTPUT:
        return output
    half = KEPT_OUTPUT // 2
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters not logged]\n{output[-half:]}"


class RunLog:
    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._until_check = 0

    def add(self, run: Run, when: Circumstances) -> None:
        if max(len(run.stdout), len(run.stderr)) > KEPT_OUTPUT:
            run = run.model_copy(update={"stdout": _shortened(run.stdout), "stderr": _shortened(run.stderr)})
        record = run.model_dump_json(exclude_defaults=True)
        place = (
            _storable(when.project),
            when.session_id,
            when.event,
            run.source,
            run.status,
            _storable(when.file),
        )
        self._database.direct(
            _INSERT, (run.id, when.started_at, *place, when.digest, when.image, when.policy, record)
        )
        self._until_check -= len(record) + 512
        if self._until_check <= 0:
            self._until_check = min(self._max_bytes // 16, 2**18)
            self._prune()

    def _prune(self) -> None:
        """Drop the oldest runs while the log is over its size. SQLite uses their pages again."""
        while self._used_bytes() > self._max_bytes:
            with self._database.writing() as connection:
                first, last = (
                    connection.scalar(sa.select(end(runs.c.seq))) for end in (sa.func.min, sa.func.max)
                )
                if first is None or last is None or first == last:
                    return
                count = max(1, min(_PRUNED_AT_ONCE, (last - first) // 10))
                connection.execute(sa.delete(runs).where(runs.c.seq < first + count))

    def _used_bytes(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self._database.direct(query)[0][0])

    def recent(self, limit: int, **filters: str | None) -> list[LoggedRun]:
        """Newest first. Filters are columns: `project`, `session_id`, `event`, `source`, `status`."""
        chosen = [runs.c[name] == _storable(value) for name, value in filters.items() if value is not None]
        return self._select(sa.select(runs).where(*chosen).order_by(runs.c.seq.desc()).limit(limit))

    def find(self, prefix: str) -> LoggedRun:
        found = self._select(sa.select(runs).where(runs.c.id.between(prefix, prefix + "z")).limit(2))
        if len(found) != 1:
            amount = "More than one run has" if found else "No run has"
            raise InputError(
                f"{amount} an id that starts with {prefix!r}.", "`sandboxer runs` lists the ids."
            )
        return found[0]

    def _select(self, query: sa.Executable) -> list[LoggedRun]:
        with self._database.reading() as connection:
            rows = connection.execute(query).mappings().all()
        return [
            LoggedRun.model_validate(
                {
                    **row,
                    **json.loads(row["run"]),
                    "started_at": datetime.fromtimestamp(row["started_at"], UTC),
                    "policy": json.loads(row["policy"] or "null"),
                }
            )
            for row in rows
        ]
