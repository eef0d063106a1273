"""The store in one SQLite file: the default."""

import errno
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

import sqlalchemy as sa

from sandboxer import locations
from sandboxer.errors import StoreError
from sandboxer.store import tables
from sandboxer.store.database import BUSY_SECONDS, HURRIED_SECONDS, Database, Locked
from sandboxer.store.tables import runs

# Small enough that the event which happens to prune isn't held up.
_PRUNED_AT_ONCE = 200
_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class SQLite(Database):
    _driver_errors = (sqlite3.Error,)

    def __init__(self, path: Path, home: Path | None = None) -> None:
        """`home` is a folder to make, or make private, whenever the file is opened."""
        self.path, self.name, self._home = path, str(path), home
        self._engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1, hide_parameters=True
        )
        self._direct_lock = threading.RLock()
        self._generation = 0
        self._inode: int | None = None
        self._open()
        _open_databases.add(self)

    def _open(self) -> None:
        try:
            with self._translated():
                if self._home:
                    locations.make_private(self._home)
                # SQLite gives its journal files the mode of this one.
                if not self.path.exists():
                    os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
                inode = self.path.stat().st_ino
                with closing(self._connect()) as connection:
                    if _schema_revision(connection) != tables.SCHEMA_REVISION:
                        with open(self.path.with_name("migration.lock"), "w") as lock:
                            fcntl.flock(lock, fcntl.LOCK_EX)
                            connection.execute("PRAGMA journal_mode = WAL")
                            self._migrate()
                    self._direct, self._inode = self._connect(HURRIED_SECONDS), inode
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise StoreError(
                f"{error.filename or self.path} can't be used: {error.strerror}.",
                "Free some space." if full else "Point SANDBOXER_HOME at a folder of your own.",
            ) from error

    def _connect(self, wait: float = BUSY_SECONDS) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA synchronous = NORMAL")
        # A long reader lets the journal grow, and it would otherwise keep that size.
        connection.execute(f"PRAGMA journal_size_limit = {8 * 2**20}")
        connection.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
        return connection

    def direct(self, statement: str, values: Sequence[object] = (), *, hurried: bool = False) -> list[Any]:
        try:
            with self._direct_lock:
                self._refresh()
                return self._direct.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            if hurried or _code(error) != sqlite3.SQLITE_BUSY:
                raise self._explain(error) from error
        # The long wait is on another connection, so that it holds up no one else.
        with self._translated(), closing(self._connect()) as connection:
            return connection.execute(statement, values).fetchall()

    @contextmanager
    def _transaction(self, wait: float) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")
            yield connection

    def revision(self) -> int:
        return super().revision() + self._generation

    def _refresh(self) -> None:
        """An open file outlives its name. One that was deleted must give no more grants, and get no runs."""
        with self._direct_lock:
            if self._is_replaced() and self in _open_databases:
                self._disconnect()
                self._generation += 2**32
                self._open()

    def _is_replaced(self) -> bool:
        try:
            return os.stat(self.name).st_ino != self._inode
        except OSError:
            return True

    def prune_runs(self, max_bytes: int) -> int:
        """SQLite uses the freed pages again, so the file stops growing."""
        while self.direct(_USED_BYTES, hurried=True)[0][0] > max_bytes:
            with self.writing(HURRIED_SECONDS) as connection:
                first, last = (
                    connection.scalar(sa.select(end(runs.c.seq))) for end in (sa.func.min, sa.func.max)
                )
                if first is None or last is None or first == last:
                    break
                count = max(1, min(_PRUNED_AT_ONCE, (last - first) // 10))
                connection.execute(sa.delete(runs).where(runs.c.seq < first + count))
        return min(max_bytes // 16, 2**18)

    def close(self) -> None:
        _open_databases.discard(self)
        self._disconnect()

    def _disconnect(self) -> None:
        with self._direct_lock:
            self._direct.close()
            self._inode = None
        self._engine.dispose()

    def _rest(self) -> None:
        """Keep other threads out of SQLite until `_direct_lock` is released."""
        self._direct_lock.acquire()
        deadline = time.monotonic() + 1
        while cast(sa.QueuePool, self._engine.pool).checkedout() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _explain(self, error: BaseException) -> StoreError:
        code = _code(error)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Locked(f"{self.path} is locked by another program.", "Close that program.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return StoreError(
                f"{self.path} is damaged ({error}).",
                "Run `sandboxer stop`. Restore the file, or move it away to start with no grants or plugins.",
            )
        if code == sqlite3.SQLITE_FULL or self._disk_is_full():
            return StoreError(f"The disk that holds {self.path} is full.", "Free some space.")
        return StoreError(f"{self.path} can't be used: {error}.")

    def _disk_is_full(self) -> bool:
        """With no room for its journal's index, SQLite reports only an I/O error."""
        with suppress(OSError):
            return os.statvfs(self.path.parent).f_bavail < 8
        return False


def _schema_revision(connection: sqlite3.Connection) -> str | None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
        return None
    rows = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    return rows[0][0] if rows else None


# A child inherits SQLite's belief that it holds the file's locks, but not the locks. New connections would
# share that belief, and lose their writes, for as long as an inherited one is open.
_open_databases: WeakSet[SQLite] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.databases = sorted(_open_databases, key=id)
    for database in _forking.databases:
        database._rest()


def _in_parent() -> None:
    while _forking.databases:
        _forking.databases.pop()._direct_lock.release()


def _in_child() -> None:
    for database in _forking.databases:
        database._direct_lock = threading.RLock()
        database._disconnect()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
