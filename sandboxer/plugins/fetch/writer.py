"""The one way in which a stranger's files reach the disk."""

import hashlib
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sandboxer.errors import InputError
from sandboxer.plugins.tree import File
from sandboxer.text import printable, size

MAX_DEPTH = 64
MAX_PATH_BYTES = 800
MAX_LINK_BYTES = 1024
_CHUNK = 2**20


@dataclass(frozen=True, slots=True)
class Bounds:
    entries: int = 50_000
    bytes: int = 512 * 2**20


BOUNDS = Bounds()


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...


class TreeWriter:
    """Fills a new folder. Links are made last, so that nothing is ever written through one."""

    def __init__(self, root: Path, label: str, *, fold_case: bool = True, bounds: Bounds = BOUNDS) -> None:
        root.mkdir()
        self.root = root
        self.label = label
        self.files: dict[str, File] = {}
        self._fold_case = fold_case
        self._bounds = bounds
        self._names: dict[str, tuple[str, bool]] = {}
        self._entries = self._bytes = 0

    def refusal(self, name: str, cause: str) -> InputError:
        return InputError(f"{self.label} is refused: {name[:200]!r} {cause}.", "Tell the plugin's author.")

    def folder(self, name: str) -> None:
        self._count()
        self._folders(self.parts(name))

    def file(self, name: str, stream: Readable, *, executable: bool, length: int) -> None:
        """Copy `length` bytes. Of a file's mode only the executable bit is kept."""
        self._bytes += length
        if self._bytes > self._bounds.bytes:
            raise self._too_much(f"{size(self._bounds.bytes)} unpacked")
        name, left, content = self._claim(name), length, hashlib.sha256()
        with open(self.root / name, "xb") as target:
            os.fchmod(target.fileno(), 0o755 if executable else 0o644)
            while left > 0 and (chunk := stream.read(min(left, _CHUNK))):
                target.write(chunk)
                content.update(chunk)
                left -= len(chunk)
        if left:
            raise self.refusal(name, "does not have its stated size")
        self.files[name] = File("executable" if executable else "file", length, content.hexdigest())

    def link(self, name: str, target: str) -> None:
        if not target or "\0" in target or len(os.fsencode(target)) >= MAX_LINK_BYTES:
            raise self.refusal(name, "is a link with no usable target")
        self.files[self._claim(name)] = File("link", 0, target)

    def finish(self) -> None:
        for name, file in self.files.items():
            if file.kind == "link":
                os.symlink(file.content, self.root / name)

    def parts(self, name: str) -> list[str]:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts:
            raise self.refusal(name, "leads out of the plugin's folder")
        if printable(name) != name or "\n" in name or "\t" in name:
            raise self.refusal(name, "has a control or invisible character in its name, or is not UTF-8")
        too_long = len(name.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > 255 for part in parts)
        if too_long or len(parts) > MAX_DEPTH:
            raise self.refusal(name, f"is longer than {MAX_PATH_BYTES} bytes or {MAX_DEPTH} folders deep")
        return parts

    def _claim(self, name: str) -> str:
        parts = self.parts(name)
        if not parts:
            raise self.refusal(name, "is not a file's name")
        self._folders(parts[:-1])
        self._is_new("/".join(parts), folder=False)
        return "/".join(parts)

    def _folders(self, parts: list[str]) -> None:
        for depth in range(1, len(parts) + 1):
            if self._is_new(name := "/".join(parts[:depth]), folder=True):
                (self.root / name).mkdir(exist_ok=True)
                (self.root / name).chmod(0o755)

    def _is_new(self, name: str, *, folder: bool) -> bool:
        # On a Mac two such names are one file, and the second would replace the one that was reviewed.
        key = unicodedata.normalize("NFC", name).casefold() if self._fold_case else name
        if key not in self._names:
            self._count()
            self._names[key] = (name, folder)
            return True
        if not folder or self._names[key] != (name, True):
            raise self.refusal(name, f"collides with the entry {self._names[key][0]!r}")
        return False

    def _count(self) -> None:
        self._entries += 1
        if self._entries > self._bounds.entries:
            raise self._too_much(f"{self._bounds.entries:,} files and folders")

    def _too_much(self, limit: str) -> InputError:
        return InputError(
            f"{self.label} passes the limit of {limit}.",
            "Install a smaller folder that holds just the plugin.",
        )
