"""A server's settings, read from its environment once."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from sandboxer.errors import InputError
from sandboxer.settings import Settings


@dataclass(frozen=True, slots=True)
class Options:
    host: str
    public_url: str
    request_bytes: int
    workspace_bytes: int
    member_events: int
    member_sandboxes: int
    member_workspaces: int
    retention_seconds: float
    drain_seconds: float

    @classmethod
    def read(cls, settings: Settings, host: str) -> Self:
        url = settings.environ.get("SANDBOXER_PUBLIC_URL", "").strip().rstrip("/")
        if url and not (url.startswith(("https://", "http://")) and not urlsplit(url).path):
            raise InputError(f"SANDBOXER_PUBLIC_URL is {url!r}.", "Write it as https://HOST[:PORT].")
        return cls(
            host,
            url,
            request_bytes=int(settings.number("SANDBOXER_REQUEST_MB", 96) * 2**20),
            workspace_bytes=int(settings.number("SANDBOXER_WORKSPACE_MB", 4096) * 2**20),
            member_events=int(settings.number("SANDBOXER_MEMBER_EVENTS", 8)),
            member_sandboxes=int(settings.number("SANDBOXER_MEMBER_SANDBOXES", 16)),
            member_workspaces=int(settings.number("SANDBOXER_MEMBER_WORKSPACES", 16)),
            retention_seconds=settings.number("SANDBOXER_RETENTION_DAYS", 30, least=0.00001) * 86400,
            drain_seconds=settings.number("SANDBOXER_DRAIN_SECONDS", 30),
        )
