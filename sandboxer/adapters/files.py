"""The files that someone other than a hook creates, edits or deletes in a project."""

import math
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

import watchfiles
from watchfiles._rust_notify import WatchfilesRustInternalError

from sandboxer.errors import InputError
from sandboxer.settings import Settings
from sandboxer.store.runs import LoggedRun
from sandboxer.workspace.ignoring import IGNORE_FILE, Ignoring

Kind = Literal["add", "change", "unlink"]
"""As Claude Code names them."""
RecentRuns = Callable[[int], Sequence[LoggedRun]]
"""Gives up to so many of the project's runs, newest first."""
_Stamp = tuple[int, int, int]

# A batch ends after this much quiet, by when a run that wrote files is in the log.
_QUIET_MS = 150
_LONGEST_BATCH_MS = 3000
_LISTED_FILES = 1000
_MOST_REMEMBERED = 10_000
# File times come from a clock that lags by up to this much.
_TICK = 0.01


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _changed_at(path: str) -> float | None:
    return status.st_ctime if (status := _status(path)) else None


class Snapshot:
    """The files as last seen. The system's events only say where to look.

    So a save by rename is one change, a file that came and went is none, and a moved folder's files count.
    """

    def __init__(self, root: str, settings: Settings) -> None:
        self._root, self._settings = root, settings
        self._read_all()

    def _read_all(self) -> None:
        self._ignoring = Ignoring(self._root, self._settings)
        self._folders: dict[str, set[str]] = {}
        """With the paths that each holds."""
        self._files = dict(self._walk(self._root))

    def _walk(self, top: str) -> Iterator[tuple[str, _Stamp]]:
        waiting = [top]
        while waiting:
            status = _status(path := waiting.pop())
            folder = bool(status and stat.S_ISDIR(status.st_mode))
            if not status or (path != self._root and self._ignoring.covers(path, folder=folder)):
                continue
            if path != self._root:
                self._folders[os.path.dirname(path)].add(path)
            if folder:
                self._folders[path] = set()
                with suppress(OSError):
                    waiting += [f"{path}/{name}" for name in os.listdir(path)]
            else:
                yield path, (status.st_mtime_ns, status.st_size, status.st_ino)

    def _forget(self, top: str) -> Iterator[tuple[str, _Stamp]]:
        self._folders[os.path.dirname(top)].discard(top)
        waiting = [top]
        while waiting:
            path = waiting.pop()
            waiting += self._folders.pop(path, ())
            if path in self._files:
                yield path, self._files.pop(path)

    def is_watched(self, path: str) -> bool:
        return os.path.dirname(path) in self._folders

    def everything(self) -> set[str]:
        """The paths from which `update` reaches all files."""
        return {*self._folders[self._root], *(f"{self._root}/{name}" for name in os.listdir(self._root))}

    def update(self, paths: Iterable[str]) -> dict[str, Kind]:
        changes: dict[str, Kind] = {}
        for path in sorted(paths):
            if not self.is_watched(path):
                continue
            old, new = dict(self._forget(path)), dict(self._walk(path))
            self._files |= new
            for file in old.keys() | new.keys():
                if old.get(file) != new.get(file):
                    changes[file] = "unlink" if file not in new else "change" if file in old else "add"
        if any(os.path.basename(file) == IGNORE_FILE for file in changes):
            changes = self._under_new_rules(changes)
        return dict(sorted(changes.items()))

    def _under_new_rules(self, changes: dict[str, Kind]) -> dict[str, Kind]:
        before = self._files
        self._read_all()
        # An edit made meanwhile has yet to be reported.
        self._files |= {file: stamp for file, stamp in before.items() if file in self._files}
        return {file: kind for file, kind in changes.items() if kind == "unlink" or file in self._files}


class HookWrites:
    """Tells hooks' writes from others by the run log, which the daemon and every other process share."""

    def __init__(self, root: str, log: RecentRuns) -> None:
        self._root, self._log = root, log
        self._written: dict[str, float | None] = {}
        self._last_seen = next((run.id for run in log(1)), None)

    def _new_runs(self) -> Sequence[LoggedRun]:
        for limit in (8, 128, 4096):
            runs = self._log(limit)
            ids = [run.id for run in runs]
            if self._last_seen in ids:
                runs = runs[: ids.index(self._last_seen)]
            if len(runs) < limit:
                break
        self._last_seen = ids[0] if ids else None
        return runs

    def leave_out(self, changes: dict[str, Kind]) -> dict[str, Kind]:
        """Without the files that are just as a hook left them."""
        for run in filter(lambda it: it.changed, self._new_runs()):
            # An id starts with the time at which the run's writes were complete, unless it was `async`.
            started, stamped = run.started_at.timestamp(), (int(run.id[:11], 16) + 1) / 1000
            # A team server's writes are made here later still.
            timed = stamped > started + run.duration_ms / 1000 and not getattr(run, "owner", None)
            ended = stamped if timed else math.inf
            paths = [f"{self._root}/{name}" for name in run.changed]
            if len(paths) >= _LISTED_FILES:  # The list is cut short, so the times must tell.
                paths += [path for path in changes if (_changed_at(path) or started) >= started - _TICK]
            times = {path: _changed_at(path) for path in paths}
            self._written |= {path: time for path, time in times.items() if (time or 0) <= ended}
        others = {
            path: kind for path, kind in changes.items() if self._written.pop(path, -1) != _changed_at(path)
        }
        # Writes to ignored files are never asked about.
        self._written = dict([*self._written.items()][-_MOST_REMEMBERED:])
        return others


def changes(
    root: str, settings: Settings, log: RecentRuns, ready: Callable[[], None]
) -> Iterator[tuple[str, Kind]]:
    """Goes on until the process is interrupted. `ready` is called once no change can be missed."""
    snapshot, hooks = Snapshot(root, settings), HookWrites(root, log)
    for number, batch in enumerate(_batches(root)):
        if number == 0:
            ready()
        if not os.path.isdir(root):
            raise InputError(f"{root} is no longer there.")
        if paths := snapshot.everything() if batch is None else set(filter(snapshot.is_watched, batch)):
            yield from hooks.leave_out(snapshot.update(paths)).items()


def _batches(root: str) -> Iterator[set[str] | None]:
    """The paths at which something has happened, or None if that is not known."""
    missed = False
    while True:
        try:
            for batch in watchfiles.watch(
                root,
                watch_filter=None,
                step=_QUIET_MS,
                debounce=_LONGEST_BATCH_MS,
                rust_timeout=_QUIET_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                yield None if missed else {path for _, path in batch}
                missed = False
            return
        except WatchfilesRustInternalError as error:
            # It gives up at a name that is not UTF-8, even in a folder that is ignored.
            if "Unable to decode path" not in str(error):
                raise
            missed = True
