"""Which folders changed: from one inotify instance for the whole process, or else from their times."""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from sandboxer.workspace.paths import Stamp

# From inotify(7).
_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _MASK_ADD = 0x4000, 0x8000, 0x20000000

REPLACED = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
# Writing through mmap shows only as a close.
WRITTEN = _MODIFY | _CLOSE_WRITE
COMPLETED = _CLOSE_WRITE | _MOVED_TO

# Another machine can change these, and the kernel here is not told.
_REMOTE = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "vboxsf", "ceph", "afs", "lustre", "fakeowner")
_MOST_NAMES = 20_000

Dirty = dict[str, dict[str, int] | None]
"""For each folder, the events of each name in it; None if it has to be listed again."""


def is_recent(status: os.stat_result) -> bool:
    """Whether a further change could still get the same time as the last, given the clock's step."""
    step = 20_000_000 if status.st_ctime_ns % 1_000_000 else 2_000_000_000
    return abs(time.time_ns() - status.st_ctime_ns) < step


@cache
def _is_remote(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        return any(line.split()[2] == number and line.split(" - ")[1].startswith(_REMOTE) for line in mounts)


class _Hub:
    """The process's inotify instance. A user gets only 128 of them, so all trees share this one."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.listeners: dict[int, set[tuple[Watch, str]]] = {}
        self._inotify: Any = None
        self._poll: Any = None

    def add(self, handle: int, events: int) -> int | None:
        if sys.platform != "linux":
            return None
        try:
            if self._inotify is None:
                from inotify_simple import INotify

                self._inotify = INotify(nonblocking=True)
                self._poll = select.poll()
                self._poll.register(self._inotify)
            if _is_remote(os.fstat(handle).st_dev):
                return None
            return int(self._inotify.add_watch(f"/proc/self/fd/{handle}", events | _MASK_ADD))
        except OSError:
            return None

    def remove(self, number: int, listener: tuple["Watch", str]) -> None:
        listeners = self.listeners.get(number, set())
        listeners.discard(listener)
        if not listeners and self.listeners.pop(number, None) is not None:
            with suppress(OSError):
                self._inotify.rm_watch(number)

    def deliver(self) -> None:
        if self._poll is None or not self._poll.poll(0):
            return
        for number, events, _, name in self._inotify.read(timeout=0):
            if events & _OVERFLOW:
                self._lose_track()
            for watch, folder in self.listeners.get(number, ()):
                watch.note(folder, name, events)
            if events & _IGNORED:
                self.listeners.pop(number, None)

    def _lose_track(self) -> None:
        for listeners in self.listeners.values():
            for watch, folder in listeners:
                watch.note(folder, "", _OVERFLOW)

    def leave_to_parent(self) -> None:
        """After a fork: reading the inherited instance would take the parent's events."""
        self._lose_track()
        for watch in {watch for listeners in self.listeners.values() for watch, _ in listeners}:
            watch.numbers.clear()
        self.lock, self.listeners, self._inotify, self._poll = threading.Lock(), {}, None, None


_hub = _Hub()
os.register_at_fork(after_in_child=_hub.leave_to_parent)


class Watch:
    """The watched folders of one tree. With `contents`, every write to a file counts, not only the last."""

    def __init__(self, root: str, contents: bool) -> None:
        self.numbers: dict[str, int] = {}
        self.polled: dict[str, Stamp | None] = {}
        self._root = root
        self._contents = contents
        self._events = REPLACED | _ATTRIB | (WRITTEN if contents else _CLOSE_WRITE)
        self._dirty: Dirty = {}

    def add(self, folder: str, handle: int) -> None:
        """Call this before listing the folder, so that nothing falls between the two."""
        with _hub.lock:
            number = _hub.add(handle, self._events)
            if number is None or number != self.numbers.get(folder):
                self._remove(folder)
            if number is not None:
                self.numbers[folder] = number
                _hub.listeners.setdefault(number, set()).add((self, folder))
                return
        status = os.fstat(handle)
        self.polled[folder] = None if self._contents or is_recent(status) else _times(status)

    def remove(self, folder: str) -> None:
        with _hub.lock:
            self._remove(folder)

    def _remove(self, folder: str) -> None:
        self.polled.pop(folder, None)
        if folder in self.numbers:
            _hub.remove(self.numbers.pop(folder), (self, folder))

    def note(self, folder: str, name: str, events: int) -> None:
        names = self._dirty.setdefault(folder, {})
        if events & (_OVERFLOW | _IGNORED) or len(names or ()) > _MOST_NAMES:
            self._dirty[folder] = None
        elif name and names is not None:
            earlier = names.get(name, 0)
            if events & _MODIFY and earlier & COMPLETED:
                earlier = earlier & ~COMPLETED | (_CREATE if earlier & _MOVED_TO else 0)
            names[name] = earlier | events

    def drain(self) -> Dirty:
        with _hub.lock:
            _hub.deliver()
            dirty, self._dirty = self._dirty, {}
        for folder, times in self.polled.items():
            try:
                if times is None or times != _times(os.lstat(f"{self._root}/{folder}")):
                    dirty[folder] = None
            except OSError:
                dirty[folder] = None
        return dirty


def _times(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns
