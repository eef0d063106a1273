"""The paths in `--write` and `--reveal`."""

import os
from collections.abc import Iterable
from pathlib import Path

from sandboxer.errors import InputError
from sandboxer.workspace.paths import fold, lineage, relative, split, within
from sandboxer.workspace.protected import why_protected
from sandboxer.workspace.secrets import may_be_secret


def normalize_grant(root: Path | None, path: str, *, write: bool | None = None) -> str:
    """A path as grants store it: relative, clean, and "." for the whole project.

    `root` is None for a grant in every project. A protected path can be revealed but not written; without
    `write` to tell which is meant, it passes only if it could be a secret, such as `.npmrc`.
    """
    if not path.strip() or "\0" in path:
        raise InputError(f"{path!r} is not a path.", "Name a folder in the project, or . for all of it.")
    if any(wildcard in path for wildcard in "*?") and not (root and os.path.lexists(root / path)):
        raise InputError(
            f"{path!r} is a pattern, and grants take paths.", "Name the folder that holds the files."
        )
    clean: str | None = os.path.normpath(os.path.expanduser(path))
    if root is not None:
        clean = _resolve(os.path.realpath(root), str(clean), keep_last=write is False or may_be_secret(path))
    if clean is None or os.path.isabs(clean) or clean.split("/")[0] == "..":
        raise InputError(f"{path!r} is outside the project.", "Give a path relative to the project's folder.")
    if write is None:
        write = not may_be_secret(clean)
    if write and (reason := why_protected(clean)):
        raise InputError(f"No hook may write to {path!r}, which is {reason}.", "Grant another folder.")
    return clean or "."


def _resolve(root: str, path: str, keep_last: bool) -> str | None:
    """Mounts and copies never go through a link, so a grant has to name where the link leads."""
    folder, name = os.path.split(os.path.join(root, path))
    if (
        keep_last
        and name not in (".", "..")
        and (inside := relative(os.path.realpath(folder), root)) is not None
    ):
        return os.path.join(inside, name)
    return relative(os.path.realpath(os.path.join(folder, name)), root)


def smallest_write_grant(paths: Iterable[str], root: Path | None = None) -> list[str]:
    """The narrowest `--write` arguments that let these files be written.

    With `root`, a folder that the hook made is granted whole, since names inside it may vary between runs.
    """
    folders = {_folder_to_grant(path, root) for path in paths}
    named = {folder for folder in folders if folder and why_protected(folder, named=())}
    needed = {folder for folder in folders if not (folder and within(split(folder)[0], folders))}
    needed |= {folder for folder in named if not within(split(folder)[0], named)}
    return sorted(folder or "." for folder in needed)


def _folder_to_grant(path: str, root: Path | None) -> str:
    folders = list(lineage(split(path)[0]))
    for folder in reversed(folders):
        if fold(split(folder)[1]) == ".git" or (root and not (root / folder).exists()):
            return folder
    return folders[0]
