"""What the proxy is given for one source, and how it fails."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sandboxer.errors import SandboxerError

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Mapping

    from sandboxer.outcome import Connection
    from sandboxer.policy.hosts import HostRules


@dataclass(frozen=True)
class Route:
    rules: HostRules
    environ: Mapping[str, str] = field(repr=False)
    """The caller's environment, for their own proxy and certificates. It may hold passwords."""
    record: Callable[[Connection], None]
    """Called for each attempt, before the hook is answered and before any of its bytes leave."""
    inside: Callable[[int], socket.socket | None]
    """Connects to a port on the sandbox's own loopback; None if nothing listens there."""


class EgressError(SandboxerError):
    """A request was refused (status 403) or failed. The message is fit for a hook to read."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def of(cls, error: OSError, peer: str) -> EgressError:
        if isinstance(error, TimeoutError):
            return cls(f"Timed out waiting for {peer}.", 504)
        return cls(
            f"The connection to {peer} failed: {(error.strerror or type(error).__name__).rstrip('.')}."
        )
