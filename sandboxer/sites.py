"""Where a project's files are, where hooks see them, and whose they are."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

# Stands for whatever a member's machine has outside their project.
_NOWHERE = Path(os.devnull)


@dataclass(frozen=True, slots=True)
class Site:
    """The user's own project is mounted at its real path, which is also its key.

    A member's is a copy on a team server. Nothing else on that machine is theirs: not its hook files, its
    environment or any path that they name.
    """

    root: Path | None
    """On this machine. Without one, hooks run with an empty workspace."""
    key: str
    """What grants and the run log know the project by."""
    owner: str | None = None
    top: str = ""
    """The copy, which holds the root and its repository."""
    shown_top: str = ""
    """Where the member has what `top` holds."""
    checkout: str = ""
    """Tells a member's copies of one project apart, and is the same on every replica."""
    transcripts: str = ""
    """Holds the copies of a member's transcripts."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def local(root: Path | None) -> "Site":
        return Site(root, str(root or ""))

    @property
    def shown(self) -> str:
        """The root as hooks see it."""
        return self.show(str(self.root or ""))

    @property
    def identity(self) -> str:
        """Sites for which this differs share no folder and no conversation."""
        return f"{self.owner}:{self.key}:{self.checkout}" if self.owner else self.key

    def show(self, text: str) -> str:
        """A path, or a message, with the copy's paths as the member's."""
        return text.replace(self.top, self.shown_top) if self.top else text

    def search_path(self, path: str) -> str:
        """The server's PATH without the folders that a member's files would cover."""
        if not self.top:
            return path
        return ":".join(it for it in path.split(":") if not Path(it).is_relative_to(self.shown_top))

    def find(self, path: str) -> Path:
        """The file on this machine behind a path that hooks know."""
        if not self.owner:
            return Path(path)
        path = os.path.normpath(path)
        if self.top and f"{path}/".startswith(f"{self.shown_top}/"):
            return Path(self.top + path.removeprefix(self.shown_top))
        return _NOWHERE / path.lstrip("/")

    def name(self, file: Path) -> str:
        """What to call a file that `find` gave."""
        return self.show(str(file)).removeprefix(str(_NOWHERE)) if self.owner else str(file)
