"""Which server to use, and the token that is for it and for no other."""

import json
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from sandboxer import locations
from sandboxer.documents import read_json, write_atomically
from sandboxer.errors import InputError, SandboxError
from sandboxer.policy.hosts import is_loopback, join_authority
from sandboxer.settings import Settings

LOCAL = "local"
"""In place of a URL: this machine, even after `login`."""
_FILE = "login.json"


@dataclass(frozen=True, slots=True)
class Login:
    url: str
    token: str = field(repr=False)
    insecure: bool = False

    def check(self) -> "Login":
        parts = urlsplit(self.url)
        if parts.scheme == "http" and not (self.insecure or is_loopback(parts.hostname or "")):
            raise SandboxError(
                f"{self.url} is plain HTTP, so anyone on the way could read the token and your files.",
                "Use https://. On a network that you trust: `login --insecure`, or SANDBOXER_INSECURE=1.",
            )
        if not (self.token.isascii() and self.token.isprintable()):
            raise SandboxError("The token holds characters that no token has.", "Copy it again.")
        return self


def server_address(text: str) -> str:
    """One spelling for each server. The text is not repeated, since it may hold a secret."""
    try:
        parts = urlsplit(text.strip())
        port = None if parts.port == {"http": 80, "https": 443}.get(parts.scheme) else parts.port
        if parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc:
            return f"{parts.scheme}://{join_authority(parts.hostname, port)}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise SandboxError("The server's address can't be read.", "Write it as https://HOST[:PORT].")


def is_on(settings: Settings, variable: str) -> bool:
    return settings.environ.get(variable, "").strip().lower() in ("1", "true", "yes")


def saved_login(settings: Settings) -> Login | None:
    if not os.access(f"{settings.home}/{_FILE}", os.F_OK):
        return None
    try:
        fields = read_json(settings.home / _FILE)
        if isinstance(fields, dict) and all(isinstance(fields.get(key), str) for key in ("url", "token")):
            return Login(server_address(fields["url"]), fields["token"], fields.get("insecure") is True)
    except InputError:
        pass
    raise SandboxError(f"{settings.home / _FILE} can't be read.", "Run `sandboxer login` or `logout`.")


def save_login(settings: Settings, login: Login | None) -> bool:
    """Returns whether there was one."""
    path = settings.home / _FILE
    existed = path.exists()
    if login:
        locations.make_private(settings.home)
        fields = {"url": login.url, "token": login.token, "insecure": login.insecure}
        write_atomically(path, json.dumps(fields).encode())
        path.chmod(0o600)
    else:
        path.unlink(missing_ok=True)
    return existed


def token_variable(settings: Settings, url: str) -> str | None:
    """SANDBOXER_TOKEN, unless SANDBOXER_SERVER says that it is another server's."""
    named = settings.environ.get("SANDBOXER_SERVER", "").strip()
    ours = named in ("", LOCAL) or server_address(named) == url
    return (ours and settings.environ.get("SANDBOXER_TOKEN", "").strip()) or None


def find_login(settings: Settings, server: str | None = None, token: str | None = None) -> Login | None:
    """None if hooks run on this machine. Raises `SandboxError`, since no guard can be asked then."""
    server = server or settings.environ.get("SANDBOXER_SERVER", "").strip()
    if server == LOCAL:
        return None
    saved = saved_login(settings)
    if not (url := server_address(server) if server else saved and saved.url):
        return None
    saved = saved if saved and saved.url == url else None
    if not (token := token or token_variable(settings, url) or (saved.token if saved else None)):
        raise SandboxError(f"There is no token for {url}.", f"sandboxer login {url}")
    return Login(url, token, bool(saved and saved.insecure) or is_on(settings, "SANDBOXER_INSECURE")).check()
