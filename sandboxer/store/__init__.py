"""What lasts between processes: the run log, grants, plugins and conversations, in SQLite or PostgreSQL."""

import hashlib
from pathlib import Path

from sandboxer import locations
from sandboxer.errors import InputError, StoreError
from sandboxer.settings import Settings
from sandboxer.store.database import Database
from sandboxer.store.grants import Grants
from sandboxer.store.runs import RunLog
from sandboxer.store.spool import Spool
from sandboxer.store.sqlite import SQLite
from sandboxer.store.switches import Switches


def server_url(settings: Settings) -> str | None:
    """The team server's database. `Store` never looks for it, so that no local command uses it unasked."""
    return settings.environ.get("SANDBOXER_DATABASE_URL", "").strip() or None


def _open(settings: Settings, url: str) -> Database:
    try:
        locations.make_private(settings.home)
    except OSError as error:
        raise StoreError(
            f"{settings.home} can't be used: {error.strerror}.",
            "Point SANDBOXER_HOME at a folder of your own.",
        ) from error
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:]:
        return SQLite(Path(settings.cwd, rest[1:]))
    if scheme not in ("postgresql", "postgres", "postgresql+psycopg"):
        raise InputError(
            "The database URL is neither PostgreSQL's nor SQLite's.",
            "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite:///FILE.",
        )
    try:
        from sandboxer.store.postgres import PostgreSQL
    except ImportError as error:
        raise StoreError(
            f"PostgreSQL's driver is missing: {error}.", "pip install 'sandboxer[server]'"
        ) from error
    return PostgreSQL(url)


class Store:
    def __init__(self, settings: Settings, url: str | None = None) -> None:
        log_bytes = int(settings.number("SANDBOXER_LOG_MB", 256) * 2**20)
        self.home = settings.home
        self.database = _open(settings, url) if url else SQLite(self.home / "state.db", self.home)
        # Runs wait for the database that they were meant for.
        spool = f"spool-{hashlib.sha256(self.database.name.encode()).hexdigest()[:12]}" if url else "spool"
        self.runs = RunLog(self.database, Spool(self.home / spool, log_bytes), log_bytes)
        self.grants = Grants(self.database)
        self.switches = Switches(self.database)

    def close(self) -> None:
        self.runs.close()
        self.database.close()
