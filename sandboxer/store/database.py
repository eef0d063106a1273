"""Opening and migrating the database, and translating its errors."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from sandboxer import locations
from sandboxer.errors import StoreError
from sandboxer.store import tables

BUSY_SECONDS = 5.0


class Database:
    def __init__(self, home: Path) -> None:
        self.path = home / "state.db"
        with self._translated():
            locations.make_private(home)
            # SQLite gives its journal files the mode of this one.
            if not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._engine = sa.create_engine(
                "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1
            )
            # The statements that every event runs skip SQLAlchemy, which would cost more than they do.
            self._direct = self._connect()
            self._direct_lock = threading.Lock()
            if self._schema_revision() != tables.SCHEMA_REVISION:
                self._migrate()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection

    def _schema_revision(self) -> str | None:
        if not self.direct("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"):
            return None
        return next((row[0] for row in self.direct("SELECT version_num FROM alembic_version")), None)

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        with open(self.path.with_name("migration.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.direct("PRAGMA journal_mode = WAL")
            with self.writing() as connection:
                config.attributes["connection"] = connection
                try:
                    command.upgrade(config, "head")
                except CommandError as error:
                    raise StoreError(
                        f"{self.path} was written by a newer sandboxer ({error}).", "Upgrade sandboxer."
                    ) from error

    def direct(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement as its own transaction."""
        try:
            with self._direct_lock:
                return self._direct.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that holds the write lock from its start, so what it reads stays true."""
        with self._translated(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def configuring(self) -> Iterator[sa.Connection]:
        """A transaction on grants, plugins or switches: every process sees it at its next event."""
        with self.writing() as connection:
            yield connection
            connection.execute(sa.update(tables.revision).values(number=tables.revision.c.number + 1))

    def revision(self) -> int:
        return int(self.direct("SELECT number FROM revision")[0][0])

    def close(self) -> None:
        with self._direct_lock:
            self._direct.close()
        self._engine.dispose()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self._explain(error.orig or error) from error
        except sqlite3.Error as error:
            raise self._explain(error) from error
        except OSError as error:
            raise StoreError(
                f"{error.filename or self.path} can't be used: {error.strerror}.",
                "Point SANDBOXER_HOME at a folder of your own.",
            ) from error

    def _explain(self, error: BaseException) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return StoreError(f"{self.path} is locked by another program.", "Close that program.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return StoreError(
                f"{self.path} is damaged ({error}).",
                "Run `sandboxer stop`. Restore the file, or move it away to start with no grants or plugins.",
            )
        if code == sqlite3.SQLITE_FULL:
            return StoreError(f"The disk that holds {self.path} is full.", "Free some space.")
        return StoreError(f"{self.path} can't be used: {error}.")
