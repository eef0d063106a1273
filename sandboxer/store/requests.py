"""The requests that a team server has taken on, so that no replica runs a repeated one again."""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from sandboxer.store.database import Database
from sandboxer.store.tables import requests

CLAIM_SECONDS = 15.0
"""A claim is renewed while its hooks run, so it lapses soon after its holder has died."""
KEPT_SECONDS = 3600

_CLAIM = "INSERT INTO requests (key, alive_until, cancelled) VALUES (?, ?, ?) ON CONFLICT "


class Claim(NamedTuple):
    alive_until: float
    cancelled: bool
    answer: str | None


class Requests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, key: str) -> bool:
        values = (key, time.time() + CLAIM_SECONDS, False)
        return bool(self._database.direct(_CLAIM + "DO NOTHING RETURNING key", values))

    def find(self, key: str) -> Claim | None:
        query = "SELECT alive_until, cancelled, answer FROM requests WHERE key = ?"
        return next(map(Claim._make, self._database.direct(query, (key,))), None)

    def give_up(self, key: str) -> None:
        """For a request that has run nothing."""
        self._database.direct("DELETE FROM requests WHERE key = ? AND NOT cancelled", (key,))

    def answer(self, key: str, answer: str) -> None:
        self._database.direct("UPDATE requests SET answer = ? WHERE key = ?", (answer, key))

    def cancel(self, key: str) -> None:
        """Also one that has yet to arrive."""
        self._database.direct(_CLAIM + "(key) DO UPDATE SET cancelled = TRUE", (key, time.time(), True))

    def renew(self, keys: Collection[str]) -> list[str]:
        """Returns those that have been cancelled."""
        renewal = sa.update(requests).where(requests.c.key.in_(keys))
        renewal = renewal.values(alive_until=time.time() + CLAIM_SECONDS)
        with self._database.writing() as connection:
            rows = connection.execute(renewal.returning(requests.c.key, requests.c.cancelled))
            return [key for key, cancelled in rows if cancelled]

    def prune(self) -> None:
        self._database.direct("DELETE FROM requests WHERE alive_until < ?", (time.time() - KEPT_SECONDS,))
