"""Telling cheaply whether files have changed since something was computed from them."""

import os
import time
from collections.abc import Iterable

# File times come from a coarse clock, so a second edit this soon may leave them as they are.
_SETTLING_NS = 25_000_000
_SECOND_NS = 1_000_000_000

_Stamp = tuple[int, int, int] | None


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def _is_settled(stamp: _Stamp) -> bool:
    if not stamp:
        return True
    whole_seconds = stamp[0] % _SECOND_NS == 0  # All that some file systems keep.
    return abs(time.time_ns() - stamp[0]) >= (2 * _SECOND_NS if whole_seconds else _SETTLING_NS)


class _Absent:
    """Names that one folder lacks. Most watched files don't exist, and one look at the folder covers all."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._checked: _Stamp = None
        self._paths: set[str] = set()

    def add(self, path: str) -> None:
        self._paths.add(path)
        self._checked = None

    def still(self) -> bool:
        stamp = _stamp(self._folder)
        if stamp and stamp == self._checked:
            return True
        settled = _is_settled(stamp)
        if any(map(os.path.lexists, self._paths)):
            return False
        self._checked = stamp if settled else None
        return True


class Stamps:
    """Add each file before reading it."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]] = ()) -> None:
        self._stamps: dict[str, _Stamp] = {}
        self._absent: dict[str, _Absent] = {}
        self._settled = True
        self.add(*paths)

    def add(self, *paths: str | os.PathLike[str]) -> None:
        for path in [os.path.abspath(path) for path in paths]:
            missing = None
            while not os.path.lexists(path):
                missing, path = path, os.path.dirname(path)
            if missing and os.path.isdir(path):
                self._absent.setdefault(path, _Absent(path)).add(missing)
            else:
                self._settled &= _is_settled(self._stamps.setdefault(path, _stamp(path)))

    def fresh(self) -> bool:
        return (
            self._settled
            and all(_stamp(path) == stamp for path, stamp in self._stamps.items())
            and all(map(_Absent.still, self._absent.values()))
        )
