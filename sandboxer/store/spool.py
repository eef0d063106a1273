"""Where runs wait while the database won't take them."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

Row = dict[str, Any]
MOST_IN_MEMORY = 16 * 2**20


class Spool:
    """A file for each run, so that processes need no lock and a crash leaves no half of one."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._lock = threading.Lock()
        self._held: dict[str, bytes] = {}
        self._held_bytes = 0
        self._bytes: int | None = None

    def put(self, row: Row) -> Literal["disk", "memory"] | None:
        """Where the run now is."""
        data = json.dumps(row).encode()
        with self._lock:
            if self._write(row["id"], data):
                return "disk"
            if self._held_bytes + len(data) > MOST_IN_MEMORY:
                return None
            self._held[row["id"]] = data
            self._held_bytes += len(data)
            return "memory"

    def _write(self, name: str, data: bytes) -> bool:
        draft = self._folder / f"{name}.new"
        try:
            self._folder.mkdir(0o700, exist_ok=True)
            if self._bytes is None:
                self._bytes = sum(entry.stat().st_size for entry in self._folder.iterdir())
            if self._bytes + len(data) > self._max_bytes:
                return False
            draft.write_bytes(data)
            draft.rename(draft.with_suffix(".json"))
        except OSError:
            with suppress(OSError):
                draft.unlink()
            return False
        self._bytes += len(data)
        return True

    def ids(self) -> list[str]:
        """Oldest first."""
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self._folder)
        with self._lock:
            return sorted({*self._held, *(name[:-5] for name in names if name.endswith(".json"))})

    def read(self, ids: list[str]) -> list[Row]:
        """Without those that another process has taken meanwhile, or that a power cut has emptied."""
        rows = []
        for name in ids:
            with suppress(FileNotFoundError, ValueError):
                rows.append(json.loads(self._held.get(name) or (self._folder / f"{name}.json").read_bytes()))
        return rows

    def remove(self, ids: list[str]) -> None:
        with self._lock:
            self._bytes = None
            for name in ids:
                self._held_bytes -= len(self._held.pop(name, b""))
                (self._folder / f"{name}.json").unlink(missing_ok=True)

    def close(self) -> None:
        """There may be room by now for what is only in memory."""
        with self._lock:
            for name, data in self._held.items():
                self._write(name, data)
