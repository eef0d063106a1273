"""One project's tree, as sandboxes get it."""

import os
import threading
from pathlib import Path

from sandboxer.errors import InputError, SandboxError
from sandboxer.workspace import git
from sandboxer.workspace.access import Access
from sandboxer.workspace.copy_access import CopyAccess
from sandboxer.workspace.layout import Layout, Planner
from sandboxer.workspace.paths import probe, relative, stamp_of
from sandboxer.workspace.survey import Survey


class Workspace:
    """`root` is a real path. `scratch` is a private folder outside it, for the files that serve as masks."""

    def __init__(self, root: Path, scratch: Path, boundary: str | None = None) -> None:
        if root == root.parent or relative(os.path.realpath(Path.home()), str(root)) is not None:
            raise InputError(
                f"{root} holds your home folder, so it can't be a workspace.",
                "Work in a project's own folder.",
            )
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.root = root
        self._scratch, self._boundary = scratch.resolve(), boundary
        self._lock = threading.Lock()
        self._planner = Planner(str(root), self._scratch, boundary)
        self._surveys: list[Survey] = []
        self._layout: Layout | None = None

    def access(
        self, copies: Path, write: tuple[str, ...] = (), reveal: tuple[str, ...] = (), *, relink: bool = False
    ) -> Access:
        """One source's view. `copies` is its private folder, which lasts across processes.

        `relink` is for a layout that has stand-ins for links.
        """
        if write or relink:
            return CopyAccess(str(self.root), self.layout, reveal, write, copies)
        return Access(str(self.root), self.layout, reveal)

    def rehearsal(self, copies: Path, reveal: tuple[str, ...] = ()) -> Access:
        """A throw-away copy of the whole tree. Its runs report what a grant would let through."""
        return CopyAccess(str(self.root), self.layout, reveal, None, copies)

    def layout(self) -> Layout:
        """The present layout: the same object for as long as nothing in it changes."""
        with self._lock:
            last, self._layout = self._layout, None
            try:
                if not os.access(self._scratch, os.F_OK):  # The masks have been deleted.
                    self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
                    last, self._planner = None, Planner(str(self.root), self._scratch, self._boundary)
                self._layout = last if last and self._is_current() else self._plan(last)
            except OSError as error:
                raise SandboxError(
                    f"The workspace {self.root} can't be read: {error}.", "Check that it exists and is yours."
                ) from error
            return self._layout

    def close(self) -> None:
        with self._lock:
            while self._surveys:
                self._surveys.pop().close()
            self._layout = None

    def _is_current(self) -> bool:
        for path, stamp in self._planner.probes.items():
            if probe(path) != stamp:
                return False
        return not any(map(Survey.refresh, self._surveys))

    def _plan(self, last: Layout | None) -> Layout:
        root = str(self.root)
        self._keep_survey(0, root)
        repository = git.repository_around(root)
        outside = repository and relative(repository.common, root) is None
        self._keep_survey(1, repository.common if repository and outside else None)
        layout = self._planner.plan(self._surveys, repository)
        return last if last is not None and layout == last else layout

    def _keep_survey(self, place: int, folder: str | None) -> None:
        """Have an up-to-date survey of `folder` in that place, starting afresh if the folder was replaced."""
        for survey in self._surveys[place : place + 1]:
            if survey.root != folder or stamp_of(os.fstat(survey.handle)) != probe(survey.root):
                while len(self._surveys) > place:
                    self._surveys.pop().close()
        if folder is not None:
            if len(self._surveys) == place:
                self._surveys.append(Survey(folder, of_git_folder=place > 0))
            self._surveys[place].refresh()
