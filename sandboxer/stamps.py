"""Telling cheaply whether files have changed since something was computed from them."""

import os
import time
from collections.abc import Iterable

# File times come from a coarse clock, so a second edit this soon may leave them as they are.
_SETTLING_NS = 25_000_000

_Stamp = tuple[int, int, int] | None


def _stamp(path: str) -> _Stamp:
    # Most watched files don't exist, and `access` says so without the cost of an exception.
    if not os.access(path, os.F_OK):
        return None
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


class Stamps:
    """Add each file before reading it."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]] = ()) -> None:
        self._stamps: dict[str, _Stamp] = {}
        self._settled = True
        self.add(*paths)

    def add(self, *paths: str | os.PathLike[str]) -> None:
        for path in [os.fspath(path) for path in paths]:
            stamp = self._stamps.setdefault(path, _stamp(path))
            if stamp and abs(time.time_ns() - stamp[0]) < _SETTLING_NS:
                self._settled = False

    def fresh(self) -> bool:
        return self._settled and all(_stamp(path) == stamp for path, stamp in self._stamps.items())
