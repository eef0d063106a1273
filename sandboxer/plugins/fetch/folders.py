"""Copying a plugin out of a folder. Every link in an installed plugin has been judged here."""

import os
import stat
from pathlib import Path

from sandboxer.plugins.fetch.writer import TreeWriter

# Python would run a shipped .pyc in place of the source that the user reviewed.
_LEFT_OUT = frozenset({".git", "__pycache__", ".DS_Store", "__MACOSX"})


class FolderCopy:
    """`root` and `boundary` are real paths.

    A link within `root` stays a link. One to elsewhere in `boundary`, such as a marketplace's shared
    scripts, becomes a copy. Any other is left out and noted.
    """

    def __init__(
        self,
        root: Path,
        boundary: Path,
        writer: TreeWriter,
        skip: Path | None = None,
        left_out: frozenset[str] = _LEFT_OUT,
    ) -> None:
        self._root = root
        self._boundary = boundary
        self._writer = writer
        self._skip = skip
        self._left_out = left_out
        self._notes: list[str] = []

    def run(self) -> list[str]:
        self._folder(self._root, "", ())
        self._writer.finish()
        return self._notes

    def _folder(self, folder: Path, prefix: str, above: tuple[Path, ...]) -> None:
        self._writer.folder(prefix)
        for name in sorted(os.listdir(folder)):
            if name not in self._left_out and folder / name != self._skip:
                self._entry(folder / name, prefix + name, (*above, folder))

    def _entry(self, path: Path, name: str, above: tuple[Path, ...]) -> None:
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            self._folder(path, f"{name}/", above)
        elif stat.S_ISLNK(status.st_mode):
            self._link(path, name, above)
        elif stat.S_ISREG(status.st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                self._writer.file(
                    name, stream, executable=bool(status.st_mode & 0o111), length=status.st_size
                )
        else:
            self._notes.append(f"{name} is left out: it is neither a file nor a folder.")

    def _link(self, path: Path, name: str, above: tuple[Path, ...]) -> None:
        target = Path(os.path.realpath(path)) if os.path.exists(path) else None
        if target and target.is_relative_to(self._root):
            here = os.path.dirname(self._root / name)
            self._writer.link(name, os.path.relpath(target, here))
        elif (
            target and self._is_shared(target) and not any(folder.is_relative_to(target) for folder in above)
        ):
            self._notes.append(
                f"{name} is a copy of {target.relative_to(self._boundary)}, which it linked to."
            )
            self._entry(target, name, above)
        else:
            where = "outside the plugin" if target else "which does not exist"
            self._notes.append(f"{name} is left out: it links to {os.readlink(path)!r}, {where}.")

    def _is_shared(self, target: Path) -> bool:
        if not target.is_relative_to(self._boundary) or (self._skip and target.is_relative_to(self._skip)):
            return False
        # In the user's own checkout, these hold the user's secrets.
        parts = target.relative_to(self._boundary).parts
        return not any(part.lower() == ".git" or part.lower().startswith(".env") for part in parts)
