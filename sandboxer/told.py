"""Telling a conversation of each cause once, for notices that the store does not keep track of."""

from collections.abc import Iterable
from pathlib import Path

from sandboxer.outcome import Notice


class Told:
    def __init__(self, most: int) -> None:
        """Past `most` notices it forgets them all, and each is told once more."""
        self._most = most
        self._causes: set[tuple[Path | None, str, Notice]] = set()

    def news(self, project: Path | None, session_id: str, notices: Iterable[Notice]) -> list[Notice]:
        """Those that this conversation has yet to hear. They now count as told."""
        if len(self._causes) > self._most:
            self._causes.clear()
        new = [it for it in dict.fromkeys(notices) if (project, session_id, it) not in self._causes]
        self._causes.update((project, session_id, it) for it in new)
        return new
