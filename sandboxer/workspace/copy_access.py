"""The view of a source that may write: its granted folders are a private copy, kept in step."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from sandboxer.errors import SandboxError
from sandboxer.mount import Mount
from sandboxer.outcome import Refusal
from sandboxer.workspace.access import Access, RunResult
from sandboxer.workspace.filter import Filter
from sandboxer.workspace.layout import Layout
from sandboxer.workspace.paths import (
    Stamp,
    closing,
    lineage,
    open_folder,
    probe,
    relative,
    split,
    stamp_of,
    status_in,
    within,
)
from sandboxer.workspace.private_copy import PrivateCopy
from sandboxer.workspace.sync import Reasons
from sandboxer.workspace.tree import Change, Entry, Tree

PATIENCE = 2.0
"""Seconds from a run's start for which a later one waits, rather than replace files under it."""
MOST_REFUSALS = 100


class CopyAccess(Access):
    """With `write` None this is a rehearsal: all is copied, and nothing is carried out.

    A folder that holds a link's stand-in is copied too, read-only, so that hooks see the true link.
    """

    def __init__(
        self,
        root: str,
        layout: Callable[[], Layout],
        reveal: tuple[str, ...],
        write: tuple[str, ...] | None,
        copies: Path,
    ) -> None:
        super().__init__(root, layout, reveal)
        self._grants = None if write is None else frozenset("" if path == "." else path for path in write)
        self._copies = copies
        self._copy: PrivateCopy | None = None
        self._filter: Filter | None = None
        self._probes: dict[str, Stamp] = {}
        self._pins = ExitStack()
        self._tops: dict[str, Stamp] = {}
        self._relinked: dict[str, Stamp] = {}
        self._mounted: set[str] = set()
        """All that has lain on the way to a mount: a sandbox's start would follow a link there."""
        self._sealed: dict[str, Stamp] = {}
        self._published = -1
        self._started: list[float] = []
        self._keep = False
        self._unfinished: set[str] = set()

    def mounts(self) -> tuple[Mount, ...]:
        with self._lock:
            unchanged = self._copy and self._copy.generation == self._published and self._grants_stand()
            # A read-only folder needs its mount points before the sandbox starts.
            if not unchanged or self._relinked or self._current_layout() is not self._layout:
                with self._explaining():
                    self._publish_copy(*self._carry_in())
            return self._mounts

    def reserve(self, mounts: Iterable[Mount]) -> None:
        with self._lock:
            self._mounted.update(*(lineage(relative(it.target, self._root) or "") for it in mounts))

    @contextmanager
    def run(self, discard: bool = False) -> Iterator[RunResult]:
        """Runs that overlap share the copy, and the last to end carries out and reports all that is left."""
        result = RunResult(discard)
        with self._lock, self._explaining():
            self._carry_in()
            self._started.append(started := time.monotonic())
        try:
            yield result
        except BaseException:
            result.discard = True
            raise
        finally:
            with self._lock, self._explaining():
                self._started.remove(started)
                self._keep |= not result.discard
                self._lock.notify_all()
                if self._copy:
                    # Nothing shows which run wrote a file, so it counts as the work of the next to end.
                    touched = self._copy.tree.touched()
                    self._unfinished = (
                        self._unfinished | touched if result.discard else self._unfinished - touched
                    )
                    if not self._started:
                        self._carry_out(result)
                    elif touched and not result.discard:
                        self._carry_edits_out(result)

    def close(self) -> None:
        with self._lock:
            self._drop_copy()
            self._pins.close()

    def _drop_copy(self) -> None:
        if self._copy:
            self._copy.close(reusable=self._grants is not None and not self._started)
        self._copy = self._filter = None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SandboxError(
                f"The private copy of {self._root} can't be kept up to date: {error}.",
                f"Check the free space and the permissions of {self._copies}.",
            ) from error

    def _carry_in(self) -> tuple[PrivateCopy, Filter]:
        copy, rules = self._catch_up()
        while self._started and self._tops and copy.sync.would_replace():
            left = self._started[0] + PATIENCE - time.monotonic()
            if left <= 0:
                break
            self._lock.wait(left)
            copy, rules = self._catch_up()
        copy.carry_in(busy=bool(self._started))
        return copy, rules

    def _carry_out(self, result: RunResult) -> None:
        keep, self._keep = self._keep, False
        unfinished, self._unfinished = self._unfinished, set()
        try:
            copy, rules = self._catch_up()
        except (SandboxError, OSError):
            if unfinished or not keep:
                # Or the next run would carry out what this one left half done.
                self._drop_copy()
            raise
        changed, refused = copy.sync.carry_out(partial(_judge, copy, rules, unfinished if keep else None))
        result.changed, result.refused = list(map(_printable, changed)), _summarize(refused)
        # Refused changes are undone now. If that fails, the next run fails with the cause.
        with suppress(SandboxError, OSError):
            if refused:
                self._catch_up()[0].carry_in(busy=False)

    def _carry_edits_out(self, result: RunResult) -> None:
        """A formatter's edit must not wait for the tests that run beside it."""
        copy, rules = self._catch_up()
        judge = partial(_judge, copy, rules, self._unfinished)
        result.changed = list(map(_printable, copy.sync.carry_edits_out(judge, copy.tree.completed)))

    def _catch_up(self) -> tuple[PrivateCopy, Filter]:
        """Learn the host's changes. The layout is checked after them, so that it covers any new secret."""
        layout = self._current_layout()
        for _ in range(5):
            copy, rules = self._follow(layout)
            copy.sync.pull_host()
            if (layout := self._current_layout()) is rules.layout:
                break
        copy, rules = self._follow(layout)
        copy.sync.hide(rules.hidden)
        copy.sync.relink({path: it for path, it in layout.stand_ins.items() if path not in self._mounted})
        return copy, rules

    def _follow(self, layout: Layout) -> tuple[PrivateCopy, Filter]:
        if self._copy and self._filter and self._filter.layout is layout and self._grants_stand():
            return self._copy, self._filter
        if self._copy and self._copy.root_stamp != layout.mounts[0].stamp:
            self._drop_copy()
        self._filter, self._published = None, -1
        if self._copy is None:
            self._copy = PrivateCopy(self._root, self._copies, self._grants is None, bool(layout.stand_ins))
        hidden = frozenset(
            path for mask in self._masks(layout) if (path := relative(mask.target, self._root))
        )
        self._choose_folders(layout, self._copy)
        tops = frozenset(self._tops | self._relinked)
        self._mounted.update(*map(lineage, (*tops, *self._sealed, *hidden) if layout.boundary else ()))
        self._copy.focus(tops, frozenset(self._sealed), hidden)
        self._filter = Filter(
            self._root,
            self._copy.scratch,
            layout,
            hidden,
            self._grants,
            lambda path: within(path, self._reveal),
        )
        return self._copy, self._filter

    def _grants_stand(self) -> bool:
        return all(probe(path) == stamp for path, stamp in self._probes.items())

    def _choose_folders(self, layout: Layout, copy: PrivateCopy) -> None:
        """Decide which folders are copied, and which inside them stay read-only."""
        grants = {""} if self._grants is None else self._grants
        linking = {split(path)[0] for path in layout.stand_ins}
        self._probes = {it: probe(it) for it in (f"{self._root}/{path}" for path in grants | linking if path)}
        opened = {step for grant in grants for step in lineage(grant) if split(step)[1] == ".git"}
        unsealed = {step for folder in linking if copy.whole for step in lineage(folder)}
        sealed = {}
        for target, stamp in (layout.dependencies | layout.git_folders).items():
            path = relative(target, self._root)
            is_git = split(target)[1] == ".git" and os.path.isdir(target)
            if target in layout.dependencies and path in unsealed:
                continue
            if path is not None and not (is_git and (self._grants is None or path in opened)):
                sealed[path] = stamp
        # The filter would refuse a stash in a submodule, but not its undoing of the user's edits there.
        for path in (f"{folder}/modules" for folder in opened):
            stamp = self._probes[f"{self._root}/{path}"] = probe(f"{self._root}/{path}")
            if stamp and os.path.realpath(f"{self._root}/{path}") == f"{self._root}/{path}":
                sealed[path] = stamp
        # While a folder is held open, one that replaces it can't get its inode number.
        with self._pins:
            pins = ExitStack()
            tops = _outermost(copy.host.handle, (it for it in grants if not within(it, sealed)), pins)
            linking = {it for it in linking if not within(it, sealed) and not within(it, tops)}
            relinked = _outermost(copy.host.handle, linking, pins)
        self._pins, self._tops, self._relinked = pins, tops, relinked
        copied = tops | relinked
        self._sealed = {path: sealed[path] for path in sorted(sealed) if within(path, copied)}

    def _publish_copy(self, copy: PrivateCopy, rules: Filter) -> None:
        tops = self._relinked | self._tops
        targets = {path: f"{self._root}/{path}".rstrip("/") for path in (*tops, *self._sealed)}
        copied = [
            Mount(source, targets[top], top in self._tops, (*stamp, copy.generation))
            for top, stamp in tops.items()
            if (source := copy.source_of(top))
        ]
        covered = {mount.target for mount in copied}
        mounts = [mount for mount in rules.layout.mounts if mount.target not in covered] + copied
        mounts += [Mount(targets[path], targets[path], stamp=stamp) for path, stamp in self._sealed.items()]
        self._publish(rules.layout, mounts + self._masks(rules.layout))
        self._published = copy.generation


def _outermost(root: int, paths: Iterable[str], pins: ExitStack) -> dict[str, Stamp]:
    """The folders to copy for these paths, which `pins` holds open."""
    found = dict(filter(None, (_open_granted(root, path, pins) for path in paths)))
    return {top: found[top] for top in sorted(found) if not (top and within(split(top)[0], found))}


def _judge(
    copy: PrivateCopy,
    rules: Filter,
    unfinished: set[str] | None,
    changes: list[Change],
    host: Mapping[str, Entry],
    tree: Tree,
) -> Reasons:
    """`unfinished` holds the paths that a killed hook may have written; None stands for all."""
    paths = {change.path for change in changes}
    if unfinished is None:
        return dict.fromkeys(paths, "discarded: the hook did not finish")
    if reason := copy.why_no_room(changes):
        return dict.fromkeys(paths, reason)
    refused = dict.fromkeys(paths & unfinished, "discarded: a hook was killed as this was written")
    # Where a link leads depends on which others are made.
    return refused | rules.refusals([it for it in changes if it.path not in refused], host, tree)


def _open_granted(root: int, grant: str, pins: ExitStack) -> tuple[str, Stamp] | None:
    """The folder to copy for a grant. For a file that is its folder, so that tools can save by renaming."""
    folder, name = split(grant)
    with suppress(OSError), closing(open_folder(root, folder)) as parent:
        status = status_in(parent, name or ".")
        is_file = status and stat.S_ISREG(status.st_mode)
        handle = pins.enter_context(closing(os.dup(parent) if is_file else open_folder(parent, name)))
        return folder if is_file else grant, stamp_of(os.fstat(handle))
    return None


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _summarize(refused: Reasons) -> list[Refusal]:
    """Name files rather than the folders above them, and no more than a person will read."""
    paths = sorted(refused.keys() - {split(path)[0] for path in refused})
    listed = [Refusal(path=_printable(path), reason=refused[path]) for path in paths[:MOST_REFUSALS]]
    if rest := paths[MOST_REFUSALS:]:
        folder = _printable(os.path.commonpath(rest)) or "."
        listed.append(Refusal(path=folder, reason=f"{len(rest):,} more changes were refused"))
    return listed
