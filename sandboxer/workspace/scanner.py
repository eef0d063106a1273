"""Walk a tree once, then revisit only what the watcher reports."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable

from sandboxer.workspace.paths import FOLDER, OUT_OF_REACH, closing, join, open_folder, split, status_in
from sandboxer.workspace.watcher import REPLACED, Dirty, Watch


class Scanner(ABC):
    """Tells a subclass of each entry that may have changed. Its owner does the locking."""

    def __init__(self, root: str, contents: bool) -> None:
        self.root = root
        self.handle = os.open(root, FOLDER)
        self._watch = Watch(root, contents)
        self._kept: dict[str, set[str]] = {"": set()}
        self._inodes: dict[str, int] = {}
        self._due: Dirty = {"": None}

    @abstractmethod
    def _pick(self, folder: str, entries: Iterable[os.DirEntry[str]]) -> Iterable[str]:
        """The names in a listing that are worth a `stat`."""

    @abstractmethod
    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        """Take note of an entry, and say whether it is of interest."""

    @abstractmethod
    def _enters(self, path: str) -> bool:
        """Whether to look inside a folder."""

    @abstractmethod
    def _forget(self, path: str) -> None:
        """An entry is gone, or of no more interest."""

    def scan(self) -> None:
        dirty = self._watch.drain()
        if not dirty and not self._due:
            return
        due, self._due = self._due, {}
        try:
            for batch in (dirty, due):
                # Parents first: the events of a folder that has moved no longer apply to its old path.
                for folder in sorted(batch):
                    self._walk(folder, batch[folder])
        except BaseException:
            self._due = dict.fromkeys(self._kept)
            raise

    def revisit(self, path: str) -> None:
        """Have the next scan look at a path, whatever the watcher says."""
        folder, name = split(path)
        if not path:
            self._due[""] = None
        elif (names := self._due.setdefault(folder, {})) is not None:
            names.setdefault(name, 0)

    def restart(self, path: str) -> None:
        """Have the next scan go through a whole sub-tree afresh."""
        for folder in [path] if path else self._kept[""]:
            self._leave(folder)
        self.revisit(path)

    def adopt(self, path: str, exists: bool, enter: bool) -> None:
        """Take note of a change of our own, so that its undoing is seen even before the next scan."""
        folder, name = split(path)
        self._leave(path)
        if folder in self._kept and exists:
            self._kept[folder].add(name)
            if enter:
                self._kept[path], self._inodes[path] = set(), -1
            self.revisit(path)

    def close(self) -> None:
        for folder in self._kept:
            self._watch.remove(folder)
        os.close(self.handle)

    def _walk(self, top: str, names: dict[str, int] | None) -> None:
        waiting = [top] if top in self._kept else []
        while waiting:
            folder = waiting.pop()
            try:
                handle = open_folder(self.handle, folder)
            except OSError as error:
                if error.errno not in OUT_OF_REACH or not folder:
                    raise
                self._leave(folder)
                continue
            with closing(handle):
                for name, events in (self._list(folder, handle) if names is None else names).items():
                    if self._examine(folder, handle, name, events):
                        waiting.append(join(folder, name))
            names = None

    def _list(self, folder: str, handle: int) -> dict[str, int]:
        self._watch.add(folder, handle)
        with os.scandir(handle) as entries:
            return dict.fromkeys([*self._kept[folder], *self._pick(folder, entries)], 0)

    def _examine(self, folder: str, handle: int, name: str, events: int) -> bool:
        """Bring one entry up to date, and say whether it is a folder that needs listing."""
        path = join(folder, name)
        status = status_in(handle, name)
        if status is None or not self._see(path, handle, status, events):
            if name in self._kept[folder]:
                self._kept[folder].remove(name)
                self._leave(path)
            self._forget(path)
            return False
        self._kept[folder].add(name)
        enters = stat.S_ISDIR(status.st_mode) and self._enters(path)
        if path in self._kept:
            if enters and not events & REPLACED and self._inodes[path] == status.st_ino:
                return False
            self._leave(path)
        if enters:
            self._kept[path], self._inodes[path] = set(), status.st_ino
        return enters

    def _leave(self, top: str) -> None:
        """Forget all that is inside a folder."""
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            if folder in self._kept:
                self._watch.remove(folder)
                del self._inodes[folder]
                for name in self._kept.pop(folder):
                    waiting.append(join(folder, name))
                    self._forget(waiting[-1])
