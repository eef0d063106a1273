"""The parts of a member's machine that may go to a server: a project's files, and git's metadata."""

import os
import re
import stat
from collections.abc import Callable, Collection, Mapping

from sandboxer.settings import Settings
from sandboxer.workspace import git, secrets
from sandboxer.workspace.ignoring import IGNORE_FILE, Ignoring
from sandboxer.workspace.local_tree import MOST_DEPTH, HostTree, LocalTree
from sandboxer.workspace.paths import Stamp, fold, join, lineage, probe, relative, split, within
from sandboxer.workspace.private_copy import MOST_BYTES
from sandboxer.workspace.protected import DEPENDENCY_FOLDERS
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import Entry

# Not reflogs or FETCH_HEAD, where URLs with passwords end up, nor hooks, nor anything that points elsewhere.
is_work_tree_data = re.compile(r"index|sharedindex\.\w+|(?!FETCH)([A-Z_]+_)?HEAD").fullmatch
is_common_data = re.compile(
    r"""(config | packed-refs | shallow | info(/(exclude|attributes|sparse-checkout))?
    | (refs|reftable)(/.+)? | objects(/(?!info/(http-)?alternates|(.+/)?\.?tmp[-_]).+)?)(?<!\.lock)""",
    re.VERBOSE,
).fullmatch
_is_hook_configuration = re.compile(
    r"""\.(lyna_ai|claude|codex|gemini|cursor|sandboxer)
        (/(hooks(/.+)? | scripts(/.+)? | hooks\.json | settings(\.local)?\.json | (config|policy)\.toml
           | [^/]+\.local\.md))?
    | \.github(/hooks(/.+)?)?""",
    re.VERBOSE,
).fullmatch


class Listed(LocalTree):
    @property
    def entries(self) -> Mapping[str, Entry]:
        return self._entries

    def touched(self) -> Collection[str]:
        """The paths that may have changed since the last call."""
        self.scan()
        paths, self._reported = self._reported, {}
        return paths


class GitTree(Listed):
    """A git folder outside the project."""

    def __init__(self, root: str, staging: Staging, wanted: Callable[[str], object]) -> None:
        super().__init__(root, staging, MOST_BYTES)
        self._wanted = wanted

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        return bool(self._wanted(path)) and super()._see(path, parent, status, events)


class ProjectTree(Listed, HostTree):
    """Has what git does not ignore, what it tracks, and hook configuration.

    It also has the other paths that the server has named, since a hook's own files are often ignored.
    Those are `staying`: they are compared with the server's, and never sent.
    """

    unentered = frozenset()

    def __init__(self, root: str, staging: Staging, settings: Settings) -> None:
        super().__init__(root, staging, MOST_BYTES)
        self.focus(frozenset({""}), frozenset())
        self.staying: set[str] = set()
        self.ignored: set[str] = set()
        self._settings, self._scratch = settings, staging.folder
        self._repository = git.repository_around(root)
        self._ignoring = Ignoring(root, settings)
        self._outdated: set[str] = set()
        self._named: set[str] = set()
        self._left_out: frozenset[str] = frozenset()
        self._tracked: set[str] = set()
        self._index: Stamp | None = None

    def leave_out(self, folders: frozenset[str]) -> None:
        """These dependency folders stay home, unless git tracks something in them."""
        for folder in folders ^ self._left_out:
            self.restart(folder)
        self._left_out = folders

    def is_private(self, path: str) -> bool:
        return path in self.ignored and path not in self._tracked

    def admit(self, path: str) -> None:
        if path not in self._entries or path in self.staying:
            self._named.add(path)
            self.revisit(path)

    def scan(self) -> None:
        """Goes on until no rule has changed meanwhile."""
        if not self._ignoring.is_current():
            self._ignoring, self._outdated = Ignoring(self.root, self._settings), {""}
        self._read_index()
        while True:
            while self._outdated:
                self._ignoring.forget(f"{self.root}/{(folder := self._outdated.pop())}".rstrip("/"))
                self.restart(folder)
            super().scan()
            if not self._outdated:
                return

    def _read_index(self) -> None:
        if self._repository and (stamp := probe(f"{self._repository.folder}/index")) != self._index:
            top, self._index = self._repository.top, stamp
            names = git.tracked(self._repository, self._scratch, []) or ()
            files = set(filter(None, (relative(f"{top}/{name}", self.root) for name in names)))
            tracked = files.union(*map(lineage, {split(file)[0] for file in files}))
            for path in tracked ^ self._tracked:
                self.revisit(path)
            self._tracked = tracked

    def _check_rules(self, folder: str) -> None:
        if not self._ignoring.is_current(f"{self.root}/{join(folder, IGNORE_FILE)}"):
            self._outdated.add(folder)

    def _list(self, folder: str, handle: int) -> dict[str, int]:
        names = super()._list(folder, handle)
        self._check_rules(folder)
        return names

    def _examine(self, folder: str, handle: int, name: str, events: int) -> bool:
        if name == IGNORE_FILE:
            self._check_rules(folder)
        return super()._examine(folder, handle, name, events)

    def _is_installed(self, path: str) -> bool:
        """Whether this is a dependency folder, or may be a secret in one, where nothing masks it."""
        if fold(split(path)[1]) in DEPENDENCY_FOLDERS or path in self._left_out:
            return True
        return bool(self._left_out) and within(path, self._left_out) and secrets.may_be_secret(path)

    def _see(self, path: str, parent: int, status: os.stat_result, events: int) -> bool:
        (folder, name), is_folder = split(path), stat.S_ISDIR(status.st_mode)
        pointer = fold(name) == ".git" and not (is_folder and name == ".git")
        if pointer or (path not in self._tracked and self._is_installed(path)):
            return False
        if path.count("/") >= MOST_DEPTH - 1 or f"{self.root}/{path}" == str(self._settings.home):
            return False
        _, in_git, inner = f"/{path}/".partition("/.git/")
        if in_git:
            inner = inner.rstrip("/")
            ignored = stays = folder in self.ignored or bool(
                inner and not (is_common_data(inner) or is_work_tree_data(inner))
            )
        else:
            ignored = folder in self.ignored or self._ignoring.covers(f"{self.root}/{path}", folder=is_folder)
            stays = ignored and not (path in self._tracked or _is_hook_configuration(path))
        if stays and path not in self._named:
            return False
        if stays != (path in self.staying):
            self._record(path, None)  # So that it is reported afresh.
        (self.ignored.add if ignored else self.ignored.discard)(path)
        (self.staying.add if stays else self.staying.discard)(path)
        return super()._see(path, parent, status, events)

    def _forget(self, path: str) -> None:
        self.ignored.discard(path)
        self.staying.discard(path)
        super()._forget(path)
