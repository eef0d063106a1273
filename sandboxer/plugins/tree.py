"""A plugin's files: their listing, the digest that pins them, and paths that must stay among them."""

import hashlib
import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple


class File(NamedTuple):
    kind: Literal["file", "executable", "link"]
    size: int
    content: str
    """The SHA-256 of a file, or where a link leads."""


Listing = Mapping[str, File]


def digest_of(files: Listing, definition: object) -> str:
    """`definition` is whatever defines the plugin from outside its files: a marketplace entry."""
    text = json.dumps([sorted(files.items()), definition], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def inside(root: Path, relative: str) -> Path | None:
    """The real path that `relative` names under the real folder `root`, unless it leads out."""
    try:
        path = Path(os.path.realpath(root / relative))
    except ValueError:
        return None
    return path if path.is_relative_to(root) else None


def first_damaged(root: Path, files: Listing, written_before: float) -> str | None:
    """A file that is no longer as listed. Only those touched since they were written are read."""
    for name, file in files.items():
        try:
            if not _intact(f"{root}/{name}", file, written_before):
                return name
        except OSError:
            return name
    return None


def _intact(path: str, file: File, written_before: float) -> bool:
    if file.kind == "link":
        return os.readlink(path) == file.content
    status = os.lstat(path)
    executable = bool(status.st_mode & stat.S_IXUSR)
    if not stat.S_ISREG(status.st_mode) or (status.st_size, executable) != (file.size, file.kind != "file"):
        return False
    if status.st_ctime < written_before:
        return True
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.content
