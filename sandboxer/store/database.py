"""What the store needs of a database, and the parts that SQLite and PostgreSQL share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from sandboxer.errors import StoreError
from sandboxer.store import tables

BUSY_SECONDS = 5.0
HURRIED_SECONDS = 0.05

# Alembic keeps the migration under way in a global.
_MIGRATING = threading.Lock()


class Locked(StoreError):
    """Another writer is at work, which is usually over soon."""


class Database(ABC):
    name: str
    """What messages call it. It never holds a password."""
    _engine: sa.Engine
    _driver_errors: tuple[type[Exception], ...]

    @abstractmethod
    def direct(self, statement: str, values: Sequence[object] = (), *, hurried: bool = False) -> list[Any]:
        """Run one statement, with `?` for each value, as its own transaction.

        The statements that every event runs skip SQLAlchemy, which would cost more than they do.
        A `hurried` one fails almost at once if the database is locked.
        """

    @abstractmethod
    def prune_runs(self, max_bytes: int) -> int:
        """Drop the oldest runs while the log is over its size. Returns the bytes to log until next time."""

    @abstractmethod
    def _transaction(self, wait: float) -> AbstractContextManager[sa.Connection]: ...

    @abstractmethod
    def _explain(self, error: BaseException) -> StoreError: ...

    @abstractmethod
    def _refresh(self) -> None:
        """See to it that the connections lead to the database as it is now."""

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        self._refresh()
        with self._translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, wait: float = BUSY_SECONDS) -> Iterator[sa.Connection]:
        """A transaction that holds the one write lock from its start, so what it reads stays true."""
        self._refresh()
        with self._translated(), self._transaction(wait) as connection:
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
        self._engine.dispose()

    def _migrate(self, wait: float = BUSY_SECONDS) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        with _MIGRATING, self._translated(), self._transaction(wait) as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise StoreError(
                    f"{self.name} was written by a newer sandboxer ({error}).", "Upgrade sandboxer."
                ) from error

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self._explain(error.orig or error) from error
        except self._driver_errors as error:
            raise self._explain(error) from error
