"""A tree on this machine, reached only by directory handles: a hook may be changing it meanwhile."""

import errno
import hashlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from sandboxer.workspace.paths import (
    OUT_OF_REACH,
    READ,
    Stamp,
    closing,
    fold,
    lineage,
    open_folder,
    split,
    stamp_of,
    status_in,
    within,
)
from sandboxer.workspace.protected import DEPENDENCY_FOLDERS
from sandboxer.workspace.scanner import Scanner
from sandboxer.workspace.slot import remove_folder, restore_access
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import UNREAD, Change, Entry, Stale, is_kind, same
from sandboxer.workspace.watcher import COMPLETED, WRITTEN, is_recent

MOST_DEPTH = 64
_CHUNK = 1 << 18
_OVERTAKEN = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EEXIST, errno.ENOTEMPTY, errno.EISDIR)


class LocalTree(Scanner):
    """Implements `Tree`. Files are hashed only while all of them together fit in `most_bytes`."""

    unentered: frozenset[str] = DEPENDENCY_FOLDERS
    """Of folders with these names, only the name is taken in."""

    def __init__(self, root: str, staging: Staging, most_bytes: int) -> None:
        super().__init__(root, contents=True)
        self._staging = staging
        self._room = most_bytes
        self._entries: dict[str, Entry] = {}
        self._stamps: dict[str, Stamp] = {}
        self._reported: dict[str, Entry | None] = {}

    def changes(self) -> list[Change]:
        self.scan()
        reported, self._reported = self._reported, {}
        changes = (Change(path, old, self._entries.get(path)) for path, old in reported.items())
        return [change for change in changes if change.old != change.new]

    def read(self, path: str) -> Iterator[bytes]:
        with self._parent_of(path) as parent, closing(os.open(split(path)[1], READ, dir_fd=parent)) as handle:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise Stale(path)
            while chunk := os.read(handle, _CHUNK):
                yield chunk

    def apply(self, change: Change, data: Iterable[bytes]) -> None:
        path, old, new = change
        with self._parent_of(path) as parent:
            if new is not None and new.kind == "file":
                self._staging.place_file(
                    parent, path, data, lambda handle: self._finish(parent, change, handle), old is not None
                )
            else:
                self._check(parent, change)
                self._apply_bare(parent, change)
        self.adopt(path, new is not None, is_kind(new, "folder") and self._enters(path))
        self._record(path, new)
        del self._reported[path]

    @contextmanager
    def _parent_of(self, path: str) -> Iterator[int]:
        try:
            with closing(open_folder(self.handle, split(path)[0])) as parent:
                yield parent
        except OSError as error:
            if error.errno in _OVERTAKEN:
                raise Stale(path) from error
            raise

    def _apply_bare(self, parent: int, change: Change) -> None:
        path, old, new = change
        name = split(path)[1]
        if new is None:
            (os.rmdir if is_kind(old, "folder") else os.unlink)(name, dir_fd=parent)
        elif new.kind == "folder":
            os.mkdir(name, new.mode & 0o755 | 0o700, dir_fd=parent)
        elif old is None:
            os.symlink(new.content, name, dir_fd=parent)
        else:
            self._staging.replace_with_link(parent, path, new.content)

    def _finish(self, parent: int, change: Change, handle: int) -> None:
        assert change.new is not None
        self._set_attributes(handle, change.new, self._check(parent, change))

    def _set_attributes(self, handle: int, new: Entry, replaced: os.stat_result | None) -> None:
        os.fchmod(handle, new.mode & 0o777 | 0o400)
        if new.modified_ns:
            os.utime(handle, ns=(new.modified_ns, new.modified_ns))

    def _check(self, parent: int, change: Change) -> os.stat_result | None:
        name = split(change.path)[1]
        status = status_in(parent, name)
        old = change.old
        read = bool(old and status and old.size == status.st_size and old.content != UNREAD)
        if not same(old, status and _describe(parent, name, status, read)):
            # A write through a hard link, or through a mapping that is still open, raises no event.
            self._stamps.pop(change.path, None)
            self.revisit(change.path)
            raise Stale(change.path)
        return status

    def _pick(self, folder: str, entries: Iterable[os.DirEntry[str]]) -> Iterable[str]:
        return [entry.name for entry in entries]

    def _enters(self, path: str) -> bool:
        return path.count("/") < MOST_DEPTH and fold(split(path)[1]) not in self.unentered

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        stamp = (*stamp_of(status), status.st_mode)
        if events & WRITTEN or self._stamps.get(path) != stamp:
            recent = is_recent(status)
            known = self._entries.get(path)
            fits = status.st_size <= self._room + (known.size if known else 0)
            entry = _describe(parent, split(path)[1], status, read=fits or not status.st_size)
            self._record(path, entry)
            if entry.content == UNREAD:
                self.revisit(path)
            elif not recent:
                self._stamps[path] = stamp
        return True

    def _forget(self, path: str) -> None:
        if path in self._entries:
            self._record(path, None)

    def _record(self, path: str, entry: Entry | None) -> None:
        old = self._entries.pop(path, None)
        self._reported.setdefault(path, old)
        self._stamps.pop(path, None)
        self._room += (old.size if old else 0) - (entry.size if entry else 0)
        if entry is not None:
            self._entries[path] = entry


class HostTree(LocalTree):
    """The granted parts of the user's tree."""

    _tops: frozenset[str] = frozenset()
    _ways_in: frozenset[str] = frozenset()
    _sealed: frozenset[str] = frozenset()

    def focus(self, tops: frozenset[str], sealed: frozenset[str]) -> None:
        """Take in the folders `tops`, and of the folders `sealed` only the names."""
        for top in tops ^ self._tops:
            self.restart(next((step for step in reversed([*lineage(top)]) if step), ""))
        for folder in sealed ^ self._sealed:
            self.revisit(folder)
        self._tops, self._sealed = tops, sealed
        self._ways_in = frozenset(step for top in tops for step in lineage(top))

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        # A link must never stand in the copy where a mount's source is looked up.
        wanted = stat.S_ISDIR(status.st_mode) if path in self._ways_in else within(path, self._tops)
        return wanted and super()._see(path, parent, status, events)

    def _enters(self, path: str) -> bool:
        return path not in self._sealed and super()._enters(path)

    def _set_attributes(self, handle: int, new: Entry, replaced: os.stat_result | None) -> None:
        """Keep the owner and the mode. The time is now, so that git and build tools notice the edit."""
        mode = new.mode & 0o755 & ~(self._staging.umask & 0o077) | 0o400
        if replaced is not None and stat.S_ISREG(replaced.st_mode):
            with suppress(OSError):
                os.fchown(handle, replaced.st_uid, replaced.st_gid)
            mode = replaced.st_mode & 0o777
            if (mode ^ new.mode) & 0o100:
                mode = mode | 0o100 | (mode & 0o044) >> 2 if new.mode & 0o100 else mode & 0o666
        os.fchmod(handle, mode)


class CopyTree(LocalTree):
    """The private copy. It is ours, so we undo a hook's locking us out of it."""

    def __init__(self, root: str, staging: Staging, most_bytes: int) -> None:
        super().__init__(root, staging, most_bytes)
        self.completed: set[str] = set()
        """Files that were closed, or moved into place, after their last write. Empty without a watcher."""
        self._touched: set[str] = set()

    def touched(self) -> set[str]:
        """The paths written since the last call. Closing a file counts, also when a kill closes it."""
        self.scan()
        touched, self._touched = self._touched, set()
        return touched

    def _record(self, path: str, entry: Entry | None) -> None:
        self._touched.add(path)
        if entry is None:
            self.completed.discard(path)
        super()._record(path, entry)

    def scan(self) -> None:
        if os.fstat(self.handle).st_mode & 0o700 != 0o700:
            os.fchmod(self.handle, 0o700)
        super().scan()

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        restore_access(parent, split(path)[1], status)
        if events & COMPLETED:
            self.completed.add(path)
        elif events & WRITTEN:
            self.completed.discard(path)
        return super()._see(path, parent, status, events)

    def _apply_bare(self, parent: int, change: Change) -> None:
        if change.new is None and is_kind(change.old, "folder") and not self._enters(change.path):
            # Nobody knows what is inside, so it goes whole, out of the hook's reach first.
            trash = self._staging.folder / uuid.uuid4().hex
            os.rename(split(change.path)[1], trash, src_dir_fd=parent)
            remove_folder(trash)
        else:
            super()._apply_bare(parent, change)


def _describe(parent: int, name: str, status: os.stat_result, read: bool) -> Entry:
    mode = stat.S_IMODE(status.st_mode)
    try:
        if stat.S_ISDIR(status.st_mode):
            return Entry("folder", mode)
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", content=os.readlink(name, dir_fd=parent))
        if stat.S_ISREG(status.st_mode):
            content = _digest(parent, name, status.st_size) if read else UNREAD
            return Entry("file", mode, status.st_size, content, status.st_mtime_ns)
    except OSError as error:
        # Unreadable, or swapped since the `stat`; in that case an event is on its way.
        if error.errno not in (*OUT_OF_REACH, errno.EINVAL, errno.ENXIO, errno.EAGAIN, errno.EISDIR):
            raise
    return Entry("special")


def _digest(parent: int, name: str, size: int) -> str:
    digest = hashlib.sha256()
    with closing(os.open(name, READ, dir_fd=parent)) as handle:
        while size and (chunk := os.read(handle, min(size, _CHUNK))):
            digest.update(chunk)
            size -= len(chunk)
    return digest.hexdigest()
