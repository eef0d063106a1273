"""Who is asking: a token's holder, or a browser that has logged in.

A browser's secret has two halves, a cookie and a key that the page sends in a header. Other sites can make
it send the cookie, and every port of localhost is sent the cookie, but only the page has the key.
"""

import getpass
import secrets
import threading
from typing import Protocol

from sandboxer.server.errors import Refusal
from sandboxer.store.tokens import Token, Tokens, hashed

KEY_HEADER = "x-sandboxer-key"
_NEW_TOKEN = "Get one from an administrator, and give it to `sandboxer login` or in SANDBOXER_TOKEN."


class Door(Protocol):
    """Each method that returns a token raises `Refusal` unless it is valid."""

    def bearer(self, secret: str) -> Token: ...

    def browser(self, login: str) -> Token: ...

    def log_in(self, secret: str, login: str) -> Token: ...

    def log_out(self, login: str) -> None: ...


def _valid(token: Token | None) -> Token:
    if token is None:
        raise Refusal(401, "The server does not know this token.", _NEW_TOKEN)
    if token.state != "valid":
        cause = "has expired" if token.state == "expired" else "has been revoked"
        raise Refusal(401, f"The token of {token.name} {cause}.", _NEW_TOKEN)
    return token


class TeamDoor:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def bearer(self, secret: str) -> Token:
        return _valid(self._tokens.find(secret))

    def browser(self, login: str) -> Token:
        if token := self._tokens.find_login(login):
            return _valid(token)
        raise Refusal(401, "This needs a login.", "Log in with a token.")

    def log_in(self, secret: str, login: str) -> Token:
        token = self.bearer(secret)
        self._tokens.log_in(token, login)
        return token

    def log_out(self, login: str) -> None:
        self._tokens.log_out(login)


class OwnDoor:
    """For `sandboxer ui`: one link, which works once. Nothing is stored, so all ends with the process."""

    def __init__(self) -> None:
        self.secret = secrets.token_urlsafe(32)
        self._user = Token("", getpass.getuser(), "admin")
        self._lock = threading.Lock()
        self._unused = {hashed(self.secret)}
        self._logins: set[str] = set()

    def _refusal(self) -> Refusal:
        fix = "Start `sandboxer ui` again, and open its link. A link works once."
        return Refusal(401, "This needs a login.", fix)

    def bearer(self, secret: str) -> Token:
        raise self._refusal()

    def browser(self, login: str) -> Token:
        if hashed(login) not in self._logins:
            raise self._refusal()
        return self._user

    def log_in(self, secret: str, login: str) -> Token:
        with self._lock:
            if hashed(secret) not in self._unused:
                raise self._refusal()
            self._unused.clear()
            self._logins.add(hashed(login))
        return self._user

    def log_out(self, login: str) -> None:
        self._logins.discard(hashed(login))
