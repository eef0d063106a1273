"""The store on PostgreSQL, which any number of servers can share."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import closing, contextmanager
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, timeout_from_conninfo

from sandboxer.errors import InputError, StoreError
from sandboxer.store import tables
from sandboxer.store.database import BUSY_SECONDS, HURRIED_SECONDS, Database, Locked
from sandboxer.threads import in_background

_Result = TypeVar("_Result")

# An advisory lock stands in for SQLite's write lock. The number is "sandboxr" in ASCII.
_LOCK = 0x73616E64626F7872
_MIGRATION_SECONDS = 120
_ANSWER_SECONDS = 3.0
_SLOW_SECONDS = 1.0
_PROBE_SECONDS = 0.5
_DEFAULTS = {
    "application_name": "sandboxer",
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "tcp_user_timeout": 10_000,
}
# A server that froze while it held the lock must not stop the others for good.
_SESSION = "SET idle_in_transaction_session_timeout = '30s'"
# A table's files don't shrink when rows go, so the rows are measured. The newest always stays.
_PRUNE = """
    DELETE FROM runs WHERE seq < (
        SELECT seq FROM (
            SELECT seq, sum(octet_length(run) + coalesce(octet_length(policy), 0) + 512)
                OVER (ORDER BY seq DESC) AS bytes
            FROM runs
        ) AS newest WHERE bytes > ? ORDER BY seq DESC LIMIT 1
    )
"""


class _TextDumper(Dumper):
    """PostgreSQL's text can't hold NUL. It is escaped with U+FFFF, which is no character."""

    def dump(self, obj: str) -> bytes:
        return obj.replace("\uffff", "\uffff1").replace("\0", "\uffff0").encode()


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\uffff0", "\0").replace("\uffff1", "\uffff")


class _Connection(psycopg.Connection[Any]):
    """A frozen database's kernel still acknowledges every packet, so no timeout of TCP's ends the wait."""

    allowance = 0.0
    """The seconds that a statement may take on top, waiting for a lock or working."""

    def wait(self, gen: PQGen[_Result], *arguments: Any, **options: Any) -> _Result:
        return super().wait(self._bounded(gen), *arguments, **options)

    def _bounded(self, gen: PQGen[_Result]) -> PQGen[_Result]:
        """psycopg resumes this ten times a second. Only silence counts, so a long answer is not cut."""
        seconds, heard = _ANSWER_SECONDS + self.allowance, time.monotonic()
        try:
            wanted = next(gen)
            while (ready := (yield wanted)) or time.monotonic() - heard < seconds:
                wanted = gen.send(ready)
                heard = time.monotonic() if ready else heard
        except StopIteration as end:
            return cast(_Result, end.value)
        self.pgconn.finish()
        raise psycopg.OperationalError(f"it did not answer within {seconds:.0f} s")


def _locking(function: str, wait: float) -> str:
    return f"SELECT set_config('lock_timeout', '{wait * 1000:.0f}', true), {function}({_LOCK})"


def _parameters(url: str) -> dict[str, Any]:
    """No part of a URL that can't be read is repeated: any part may be the password."""
    try:
        parameters = conninfo_to_dict(url.replace("postgresql+psycopg:", "postgresql:", 1))
    except (psycopg.Error, UnicodeError):
        parameters = {}
    # With a bare @ or / in the password, its pieces are taken for the host, the port or the database.
    misread = "@" in f"{parameters.get('host')}{parameters.get('port')}{parameters.get('dbname')}"
    if not parameters or misread:
        raise InputError(
            "The database URL can't be read.",
            "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded.",
        )
    return parameters


class _Connector:
    """Once the host has kept one call waiting, later ones wait only a moment for a look at it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._away = ""
        """The cause of the latest slow failure, until an attempt ends otherwise."""
        self._reached_at = self._next_probe = 0.0
        self._probes: list[futures.Future[None]] = []

    def connect(self, parameters: dict[str, Any]) -> psycopg.Connection[Any]:
        if self._away:
            with self._lock:
                if time.monotonic() >= self._next_probe:
                    self._next_probe = time.monotonic() + _PROBE_SECONDS
                    self._probes = [in_background("database", lambda: self._attempt(parameters).close())]
            futures.wait(self._probes, self._next_probe - time.monotonic())
            if cause := self._away:
                raise psycopg.OperationalError(cause)
        return self._attempt(parameters)

    def _attempt(self, parameters: dict[str, Any]) -> psycopg.Connection[Any]:
        started = time.monotonic()
        try:
            _look_up(parameters)
            connection = _Connection.connect(**parameters, autocommit=True)
        except psycopg.OperationalError as error:
            if started > self._reached_at:
                if not self._away:
                    self._next_probe = time.monotonic() + _PROBE_SECONDS
                self._away = str(error) if time.monotonic() - started > _SLOW_SECONDS else ""
            raise
        self._away, self._reached_at = "", time.monotonic()
        return connection


def _look_up(parameters: dict[str, Any]) -> None:
    """`connect_timeout` does not cover this. Docker passes a stopped service's name on to outside servers."""
    seconds = timeout_from_conninfo(parameters)
    try:
        in_background("database", lambda: conninfo_attempts(parameters)).result(seconds)
    except TimeoutError:
        raise psycopg.OperationalError(f"its host's name was not found within {seconds} s") from None


class PostgreSQL(Database):
    _driver_errors = (psycopg.Error,)

    def __init__(self, url: str) -> None:
        self._parameters = given = _parameters(url)
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given) or "this machine"
        self.name = f"The PostgreSQL database {given.get('dbname', given.get('user', ''))} on {place}"
        self._connector = _Connector()
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            pool_size=8,
            max_overflow=16,
            pool_timeout=2 * BUSY_SECONDS,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        # The pool tries a connection just before "checkout", and that takes no work.
        sa.event.listen(self._engine, "checkout", lambda it, *_: setattr(it, "allowance", BUSY_SECONDS))
        sa.event.listen(self._engine, "reset", lambda it, *_: setattr(it, "allowance", 0.0))
        try:
            if self._schema_revision() != tables.SCHEMA_REVISION:
                self._migrate(_MIGRATION_SECONDS)
        except StoreError:
            self.close()
            raise

    def _connect(self) -> psycopg.Connection[Any]:
        connection = self._connector.connect(_DEFAULTS | self._parameters | {"client_encoding": "UTF8"})
        connection.adapters.register_dumper(str, _TextDumper)
        connection.adapters.register_loader("text", _TextLoader)
        connection.execute(_SESSION)
        return connection

    def _refresh(self) -> None:
        """The pool tries each connection before it is used, so a restart fails no later call."""

    def _schema_revision(self) -> str | None:
        if not self.direct("SELECT to_regclass('alembic_version')")[0][0]:
            return None
        return next((row[0] for row in self.direct("SELECT version_num FROM alembic_version")), None)

    def direct(self, statement: str, values: Sequence[object] = (), *, hurried: bool = False) -> list[Any]:
        query = statement.replace("%", "%%").replace("?", "%s")
        with self._translated(), self._borrowed() as connection:
            if statement.startswith("SELECT"):
                return list(connection.execute(query, values))
            # One round trip and one transaction. Such writes run side by side, but never during `writing`.
            with connection.pipeline():
                wait = HURRIED_SECONDS if hurried else BUSY_SECONDS
                connection.execute(_locking("pg_advisory_xact_lock_shared", wait))
                cursor = connection.execute(query, values)
            return list(cursor) if cursor.description else []

    @contextmanager
    def _borrowed(self) -> Iterator[psycopg.Connection[Any]]:
        with closing(self._engine.raw_connection()) as pooled:
            connection: Any = pooled.driver_connection
            try:
                yield connection
            finally:
                if connection.closed:  # The pool would try a rollback, and log its failure.
                    pooled.invalidate()

    @contextmanager
    def _transaction(self, wait: float) -> Iterator[sa.Connection]:
        # At a stricter level the transaction would read from a snapshot made before it had the lock.
        connection = self._engine.connect().execution_options(isolation_level="READ COMMITTED")
        with connection, connection.begin():
            cast(_Connection, connection.connection.driver_connection).allowance = max(wait, BUSY_SECONDS)
            connection.exec_driver_sql(_locking("pg_advisory_xact_lock", wait))
            yield connection

    def prune_runs(self, max_bytes: int) -> int:
        self.direct(_PRUNE, (max_bytes,), hurried=True)
        return max_bytes // 16

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            with super()._translated():
                yield
        except sa.exc.TimeoutError as error:
            raise StoreError(f"{self.name} is too slow: every connection to it is busy.") from error

    def _explain(self, error: BaseException) -> StoreError:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return Locked(f"{self.name} is locked by another program.", "Look in pg_stat_activity.")
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreError(f"{self.name} is on a full disk.", "Free some space.")
        # Later lines quote the values of a row.
        cause = str(error).partition("\n")[0].rstrip(".")
        if password := self._parameters.get("password"):
            cause = cause.replace(password, "[redacted]")
        unreachable = isinstance(error, psycopg.OperationalError)
        fix = "Check that it is running, and SANDBOXER_DATABASE_URL." if unreachable else None
        return StoreError(f"{self.name} can't be used: {cause}.", fix)
