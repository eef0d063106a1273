"""The team server's tokens, and browsers' logins with them. Only hashes are stored."""

import hashlib
import json
import re
import secrets
import time
from dataclasses import dataclass
from typing import Any, Literal, get_args

import sqlalchemy as sa

from sandboxer.errors import InputError
from sandboxer.store.database import Database
from sandboxer.store.tables import logins, tokens

Role = Literal["viewer", "member", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""
LOGIN_SECONDS = 7 * 86400

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_FIELDS = "id, name, role, projects, created_at, expires_at, revoked_at"
_FIND = f"SELECT {_FIELDS} FROM tokens WHERE hash = ?"
_FIND_LOGIN = (
    f"SELECT {_FIELDS} FROM tokens WHERE id = (SELECT token FROM logins WHERE hash = ? AND expires_at > ?)"
)


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    name: str
    """The member. Tokens of one name share their sandboxes, runs and quota."""
    role: Role
    projects: tuple[str, ...] = ()
    """Those that it is limited to; none for all."""
    created_at: float = 0.0
    expires_at: float | None = None
    revoked_at: float | None = None

    @property
    def state(self) -> Literal["valid", "expired", "revoked"]:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= time.time() else "valid"

    def covers(self, project: str) -> bool:
        return not self.projects or project in self.projects


def hashed(secret: str) -> str:
    """Secrets have 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token(row: Any) -> Token:
    return Token(row[0], row[1], row[2], tuple(json.loads(row[3])), *row[4:])


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self, name: str, role: Role, projects: tuple[str, ...] = (), seconds: float | None = None
    ) -> tuple[Token, str]:
        """The token and its secret, which can't be had again."""
        if not _NAME.fullmatch(name):
            raise InputError(f"{name[:80]!r} can't be a name.", "Use up to 64 letters, digits and . @ + - _")
        now, secret = time.time(), f"sbx_{secrets.token_urlsafe(32)}"
        expiry = None if seconds is None else now + seconds
        token = Token(secrets.token_hex(6), name.lower(), role, projects, now, expiry)
        row = {field: getattr(token, field) for field in Token.__slots__}
        with self._database.writing() as connection:
            connection.execute(
                sa.insert(tokens), row | {"hash": hashed(secret), "projects": json.dumps(projects)}
            )
        return token, secret

    def find(self, secret: str) -> Token | None:
        return next(map(_token, self._database.direct(_FIND, (hashed(secret),))), None)

    def all(self) -> list[Token]:
        return list(map(_token, self._database.direct(f"SELECT {_FIELDS} FROM tokens ORDER BY created_at")))

    def revoke(self, id_or_name: str) -> list[Token]:
        """A name stands for all of its tokens."""
        found = [it for it in self.all() if id_or_name.lower() in (it.id, it.name) and not it.revoked_at]
        with self._database.writing() as connection:
            chosen = tokens.c.id.in_([token.id for token in found])
            connection.execute(sa.update(tokens).where(chosen).values(revoked_at=time.time()))
        return found

    def log_in(self, token: Token, secret: str) -> None:
        now = time.time()
        with self._database.writing() as connection:
            connection.execute(sa.delete(logins).where(logins.c.expires_at < now))
            row = {"hash": hashed(secret), "token": token.id, "expires_at": now + LOGIN_SECONDS}
            connection.execute(sa.insert(logins), row)

    def find_login(self, secret: str) -> Token | None:
        return next(map(_token, self._database.direct(_FIND_LOGIN, (hashed(secret), time.time()))), None)

    def log_out(self, secret: str) -> None:
        self._database.direct("DELETE FROM logins WHERE hash = ?", (hashed(secret),))
