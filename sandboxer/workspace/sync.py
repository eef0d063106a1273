"""Carry the host's changes into a copy, and the copy's changes out through a filter."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from sandboxer.workspace import commits
from sandboxer.workspace.links import StandIn
from sandboxer.workspace.paths import fold, lineage, split, within
from sandboxer.workspace.tree import (
    EMPTY_FILE,
    UNREAD,
    Change,
    Entry,
    Stale,
    Tree,
    contents,
    is_kind,
    is_setuid,
    same,
)

MOST_FILES_OUT = 10_000
MOST_BYTES_OUT = 256 << 20

CONFLICT = "conflict: it changed on the host meanwhile"

Reasons = dict[str, str]
Judge = Callable[[list[Change], Mapping[str, Entry], Tree], Reasons]


class Sync:
    """Keeps both trees' entries, and the paths at which either has moved on. Its owner does the locking.

    With `dry`, changes that pass the filter stay in the copy, and the host is never written.
    """

    def __init__(self, host: Tree, copy: Tree, dry: bool = False) -> None:
        self.host_entries: dict[str, Entry] = {}
        self.copy_entries: dict[str, Entry] = {}
        self.unread: set[str] = set()
        self._host, self._copy, self._dry = host, copy, dry
        self._hidden: frozenset[str] = frozenset()
        self._stand_ins: Mapping[str, StandIn] = {}
        self._inward: set[str] = set()
        self._outward: set[str] = set()
        self._contested: set[str] = set()
        self._narrowed: set[str] = set()
        self._overruled: Reasons = {}
        # Whatever the copy holds by now is no run's work.
        self._pull_copy()
        self._inward, self._outward = self._outward, set()

    def pull_host(self) -> None:
        for path, old, new in self._host.changes():
            _store(self.host_entries, path, new)
            if not same(old, new):
                self._inward.add(path)
            elif _is_more_open(old, new):
                self._narrowed.add(path)
            (self.unread.add if new and new.content == UNREAD else self.unread.discard)(path)

    def hide(self, paths: frozenset[str]) -> None:
        """These files are empty in the copy. Call this after `pull_host`, which may have found new ones."""
        if paths is not self._hidden:
            self._inward |= paths ^ self._hidden
            self._hidden = paths

    def relink(self, stand_ins: Mapping[str, StandIn]) -> None:
        """These links have their true targets in the copy, where nothing outside a sandbox follows one."""
        self._inward.update(path for path, _ in stand_ins.items() ^ self._stand_ins.items())
        self._stand_ins = stand_ins

    def would_replace(self) -> bool:
        """Whether carrying in would replace a file that a running hook may have read."""
        return any(change.old and change.old.kind != "folder" for change in self._changes_in())

    def carry_in(self, busy: bool = False) -> list[str]:
        """Bring the copy up to date, and list the paths written. With `busy`, hooks are at work in it."""
        if not (self._inward or self._narrowed):
            return []
        self._pull_copy()
        if not busy:
            # Or a hook that moves or copies the file would open it to other users again.
            self._inward |= self._narrowed - self._outward
            self._narrowed = set()
        changes = self._changes_in()
        self._inward = {change.path for change in changes}
        if busy:
            # A hook that read the old version may yet write its edit of that over the new one.
            self._contested.update(change.path for change in changes if change.old)
        self._overruled |= dict.fromkeys(self._inward & self._outward, CONFLICT)
        self._outward -= self._inward
        failed = set()
        for step in steps(changes):
            try:
                self._copy.apply(step, contents(self._host, step.path, step.new))
                _store(self.copy_entries, step.path, step.new)
            except Stale:
                failed.add(step.path)
        written = [change.path for change in changes if change.path not in failed]
        self._inward.difference_update(written)
        if written:
            # Look over our own writes now, so that a first copy doesn't slow the end of the first run.
            self._pull_copy()
        return written

    def carry_out(self, judge: Judge) -> tuple[list[str], Reasons]:
        """Apply what passes and return its files, with the refusals. The next `carry_in` undoes those."""
        self._pull_copy()
        changes = self._changes_out()
        refused = over_limit(changes) or (judge(changes, self.host_entries, self._copy) if changes else {})
        for path, _, _ in changes:
            if path in self._inward or path in self._contested:
                refused.setdefault(path, CONFLICT)
        spread(refused, changes, self._inward | self._contested)
        self._apply_out(changes, refused)
        self._inward.update(refused)
        files = [path for path, old, new in changes if any(e and e.kind != "folder" for e in (old, new))]
        overruled, self._overruled, self._outward, self._contested = self._overruled, {}, set(), set()
        return [path for path in files if path not in refused], overruled | refused

    def carry_edits_out(self, judge: Judge, completed: Container[str]) -> list[str]:
        """While hooks are at work, apply only whole edits of existing files. Nothing is refused or undone."""
        self._pull_copy()
        changes = self._changes_out()
        edits = [it for it in changes if is_kind(it.old, "file") and it.path in completed]
        # An edit may be half of a move or of a stash.
        if (
            not edits
            or over_limit(changes)
            or any(not it.new or commits.is_git_data(it.path) for it in changes)
        ):
            return []
        held = judge(edits, self.host_entries, self._copy).keys() | self._inward | self._contested
        made = self._apply_out([it for it in edits if is_kind(it.new, "file") and it.path not in held], {})
        self._outward.difference_update(made)
        return made

    def _apply_out(self, changes: list[Change], refused: Reasons) -> list[str]:
        made = apply_out(
            changes, refused, self._copy, None if self._dry else self._host, bool(self._overruled)
        )
        for step in made:
            _store(self.host_entries, step.path, step.new)
        return [step.path for step in made]

    def _pull_copy(self) -> None:
        for path, old, new in self._copy.changes():
            _store(self.copy_entries, path, new)
            if not same(old, new) or is_setuid(new):
                self._outward.add(path)

    def _shown(self, path: str) -> Entry | None:
        """What the copy should hold at a path."""
        entry = self.host_entries.get(path)
        if entry and (entry.kind == "special" or (entry.kind == "file" and path in self._hidden)):
            return EMPTY_FILE
        if entry and entry.kind == "link" and (link := self._stand_ins.get(path)):
            return entry._replace(content=link.true) if entry.content == link.held else entry
        return entry._replace(mode=entry.mode & 0o777) if entry and is_setuid(entry) else entry

    def _differing(self, paths: set[str], modes: bool = False) -> Iterator[tuple[str, Entry | None]]:
        for path in sorted(paths):
            held, shown = self.copy_entries.get(path), self._shown(path)
            if not same(held, shown) or is_setuid(held) or (modes and _is_more_open(held, shown)):
                yield path, held

    def _changes_in(self) -> list[Change]:
        return [
            Change(path, held, self._shown(path)) for path, held in self._differing(self._inward, modes=True)
        ]

    def _changes_out(self) -> list[Change]:
        return [
            Change(path, self.host_entries.get(path), held) for path, held in self._differing(self._outward)
        ]


def apply_out(
    changes: list[Change], refused: Reasons, copy: Tree, host: Tree | None, stranded: bool = False
) -> list[Change]:
    """Make the changes that are not refused, and return the steps made. Those that fail join `refused`.

    `stranded` says that a file which the hook wrote has been dropped already.
    """
    stranded |= any(path in refused and new and new.size for path, _, new in changes)
    passing = sorted((change for change in changes if change.path not in refused), key=commits.objects_first)
    arriving = {new.content for _, _, new in passing if new}
    made, halted = [], None
    for step in steps(passing):
        path, old, new = step
        if halted or (new and within(path, refused)):
            refused.setdefault(path, halted or CONFLICT)
        elif stranded and old and old.size and not new and old.content not in arriving:
            # Nothing shows which new file was made of which old one.
            refused[path] = "kept: a file that may have taken its place was refused"
        elif host:
            try:
                host.apply(step, contents(copy, path, new))
                made.append(step)
            except Stale:
                refused[path] = "conflict: it changed while it was being carried out"
            except OSError as error:
                refused[path] = f"it could not be written: {error.strerror}"
        if path in refused and new and new.size:
            stranded = True
            arriving.discard(new.content)
        if path in refused and new and commits.is_git_data(path):
            halted = refused[path]
    return made


def _is_more_open(one: Entry | None, other: Entry | None) -> bool:
    return bool(one and other and one.kind == "file" and one.mode & ~other.mode & 0o077)


def _store(entries: dict[str, Entry], path: str, entry: Entry | None) -> None:
    if entry is None:
        entries.pop(path, None)
    else:
        entries[path] = entry


def over_limit(changes: list[Change]) -> Reasons:
    """All or nothing: an arbitrary part of a run's edits would leave the tree in a state nobody meant."""
    entries = [new for _, _, new in changes if new]
    too_big = sum(entry.size for entry in entries) > MOST_BYTES_OUT or any(
        e.content == UNREAD for e in entries
    )
    if not too_big and len(changes) <= MOST_FILES_OUT:
        return {}
    reason = f"over the limit of {MOST_FILES_OUT:,} files and {MOST_BYTES_OUT >> 20} MiB for one run"
    return {change.path: reason for change in changes}


def spread(refused: Reasons, changes: list[Change], changed_on_host: Iterable[str] = ()) -> None:
    """A refused folder takes its contents along, and no folder is made or removed for refused ones."""
    commits.refuse_whole(refused, changes, changed_on_host)
    if not refused:
        return
    for path, _, _ in changes:
        if (folder := split(path)[0]) in refused:
            refused.setdefault(path, refused[folder])
    above = {step: reason for path, reason in refused.items() for step in lineage(split(path)[0])}
    passing = [path for path, _, new in changes if new and path not in refused and path not in above]
    needed = {step for path in passing for step in lineage(path)}
    for path, old, _ in changes:
        if path in above and (is_kind(old, "folder") or path not in needed):
            refused.setdefault(path, above[path])


def steps(changes: list[Change]) -> list[Change]:
    """Order sorted changes: removals that make way, then writes, then the other removals.

    So a file that was moved reaches its new name before it leaves its old one.
    """
    removals, writes = [], []
    for path, old, new in changes:
        if old and (not new or is_kind(old, "folder") != is_kind(new, "folder")):
            removals.append(Change(path, old, None))
            old = None
        if new:
            writes.append(Change(path, old, new))
    taken = {fold(write.path) for write in writes} if removals else set()
    first = [step for step in reversed(removals) if within(fold(step.path), taken)]
    last = [step for step in reversed(removals) if not within(fold(step.path), taken)]
    return [*first, *writes, *last]
