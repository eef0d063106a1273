"""A current list of the few entries in a tree that decide what a sandbox may see of it."""

import os
import re
import stat
from collections.abc import Iterable
from typing import Literal, NamedTuple

from sandboxer.workspace import secrets
from sandboxer.workspace.paths import Stamp, fold, join, split, stamp_of, status_in
from sandboxer.workspace.protected import DEPENDENCY_FOLDERS, ENVIRONMENT_MARKERS, guards_link
from sandboxer.workspace.scanner import Scanner

Role = Literal[
    "secret", "link", "protected link", "special", "dependencies", "git", "config", "log", "index", "head"
]

_GIT_FILES: dict[str, Role] = {
    "config": "config",
    "config.worktree": "config",
    ".gitconfig": "config",
    ".gitmodules": "config",
    ".lfsconfig": "config",
    "fetch_head": "log",
    "head": "head",
}
_NAMES = "|".join([secrets.NAME_PATTERN, *map(re.escape, [*_GIT_FILES, *ENVIRONMENT_MARKERS, ".git"])])
_notable = re.compile(_NAMES, re.VERBOSE | re.DOTALL).fullmatch


class Finding(NamedTuple):
    role: Role
    stamp: Stamp


class Survey(Scanner):
    def __init__(self, root: str, of_git_folder: bool = False) -> None:
        super().__init__(root, contents=False)
        self.findings: dict[str, Finding] = {}
        self._of_git_folder = of_git_folder
        self._changed = True

    def refresh(self) -> bool:
        """Catch up with the tree, and say whether the findings changed."""
        if self._watch.polled:
            # A folder's time doesn't move when a file in it is written in place.
            for path in self.findings:
                self.revisit(path)
        self.scan()
        while self._due:
            self.scan()
        changed, self._changed = self._changed, False
        return changed

    def _pick(self, folder: str, entries: Iterable[os.DirEntry[str]]) -> Iterable[str]:
        if self._in_git(folder) or not secrets.SECRET_FOLDERS.isdisjoint(fold(folder).split("/")):
            return [entry.name for entry in entries]
        return [e.name for e in entries if not e.is_file(follow_symlinks=False) or _notable(fold(e.name))]

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        role = self._role(path, parent, status.st_mode)
        if role is None:
            self._forget(path)
            return stat.S_ISDIR(status.st_mode)
        finding = Finding(role, stamp_of(status))
        if self.findings.get(path) != finding:
            self.findings[path], self._changed = finding, True
        return True

    def _examine(self, folder: str, handle: int, name: str, events: int) -> bool:
        if name in ENVIRONMENT_MARKERS and folder:
            # The folder has just turned into a virtual environment.
            self.revisit(folder)
        return super()._examine(folder, handle, name, events)

    def _enters(self, path: str) -> bool:
        if path in self.findings:
            return self.findings[path].role != "dependencies"
        folder, name = split(path)
        return not (
            name in ("objects", "refs", "lfs")
            and self._in_git(folder)
            and status_in(self.handle, join(folder, "config"))
        )

    def _forget(self, path: str) -> None:
        if self.findings.pop(path, None):
            self._changed = True

    def _in_git(self, folder: str) -> bool:
        return self._of_git_folder or ".git/" in f"{folder}/"

    def _role(self, path: str, parent: int, mode: int) -> Role | None:
        folder, name = split(path)
        folded = fold(name)
        if stat.S_ISLNK(mode):
            if secrets.may_be_secret(path) or folded in _GIT_FILES:
                return "link"
            return "protected link" if guards_link(path) else None
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            return "special"
        if folded == ".git":
            return "git"
        if stat.S_ISDIR(mode):
            marked = any(status_in(parent, f"{name}/{marker}") for marker in ENVIRONMENT_MARKERS)
            return "dependencies" if marked or folded in DEPENDENCY_FOLDERS else None
        if self._in_git(folder):
            if "/logs/" in f"/{path}":
                return "log"
            if name == "index":
                return "index"
        return "secret" if secrets.may_be_secret(path) else _GIT_FILES.get(folded)
