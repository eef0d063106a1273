"""One path that a sandbox is shown."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Mount:
    source: str | None
    """A real path on the host, or None to cover the target with an empty folder."""
    target: str
    writable: bool = False
    stamp: tuple[int, ...] = ()
    """Device and inode of what is mounted, or mounted over: the host replacing either undoes a mount."""
