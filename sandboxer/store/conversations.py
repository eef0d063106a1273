"""Each conversation's state, as one document. The SQL here runs on SQLite and on PostgreSQL."""

import hashlib
import secrets
import time
from collections.abc import Callable
from functools import cached_property

import sqlalchemy as sa

from sandboxer.store.database import Database

KEPT_SECONDS = 30 * 86_400
MOST_CONVERSATIONS = 10_000
_TOUCH_SECONDS = 86_400
_PRUNE_SECONDS = 3600

Key = tuple[str, str]

_READ = "SELECT state, updated_at FROM conversations WHERE project = ? AND session_id = ?"
_UNCHANGED = "project = :project AND session_id = :session_id AND state = :old"
_INSERT = sa.text(
    "INSERT INTO conversations (project, session_id, updated_at, state) "
    "VALUES (:project, :session_id, :now, :new) ON CONFLICT DO NOTHING"
)
_UPDATE = sa.text(f"UPDATE conversations SET state = :new, updated_at = :now WHERE {_UNCHANGED}")
_DELETE = sa.text(f"DELETE FROM conversations WHERE {_UNCHANGED}")
_PRUNE = sa.text(
    "DELETE FROM conversations WHERE updated_at < :long_ago OR updated_at <= "
    "(SELECT updated_at FROM conversations ORDER BY updated_at DESC LIMIT 1 OFFSET :most)"
)
_READ_SECRET = "SELECT value FROM switches WHERE name = 'label_secret'"
_ADD_SECRET = sa.text(
    "INSERT INTO switches (name, value) VALUES ('label_secret', :new) ON CONFLICT DO NOTHING"
)


def storable(name: str) -> str:
    """A name of any length, with any characters, as one that every database can index."""
    if len(name) <= 400 and name.isprintable():
        return name
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


class ConversationTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_prune = 0.0

    def change(self, key: Key, edit: Callable[[str | None], str | None]) -> None:
        """Replace a state with what `edit` makes of it; None is no state.

        Nothing is written if nothing changes. If another writer came between, `edit` is called again.
        """
        while True:
            now = time.time()
            old, updated_at = next(iter(self._database.direct(_READ, key)), (None, now))
            new = edit(old if now - updated_at < KEPT_SECONDS else None)
            if new == old and now - updated_at < _TOUCH_SECONDS:
                return
            statement = _INSERT if old is None else _DELETE if new is None else _UPDATE
            values = {"project": key[0], "session_id": key[1], "now": now, "old": old, "new": new}
            with self._database.writing() as connection:
                written = connection.execute(statement, values).rowcount
                if now >= self._next_prune:
                    self._next_prune = now + _PRUNE_SECONDS
                    connection.execute(_PRUNE, {"long_ago": now - KEPT_SECONDS, "most": MOST_CONVERSATIONS})
            if written:
                return

    @cached_property
    def secret(self) -> str:
        """Made once for the store, so that a label is still known after its conversation has ended."""
        if not self._database.direct(_READ_SECRET):
            with self._database.writing() as connection:
                connection.execute(_ADD_SECRET, {"new": secrets.token_hex(16)})
        return str(self._database.direct(_READ_SECRET)[0][0])
