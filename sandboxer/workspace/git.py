"""Find a work tree's git folder and ask what it tracks, trusting nothing that the repository says."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from sandboxer.workspace import gitconfig
from sandboxer.workspace.paths import read_start, relative


class Repository(NamedTuple):
    top: str
    folder: str
    """Where this work tree's index is."""
    common: str
    """Where the objects and the config are. It is `folder`, or holds it."""


def is_git_folder(path: str) -> bool:
    return all(os.path.lexists(f"{path}/{name}") for name in ("HEAD", "objects", "refs"))


def repository_at(top: str) -> Repository | None:
    """The repository whose `.git` is in `top`. A pointer counts only if its target points back."""
    entry = f"{top}/.git"
    if os.path.islink(entry):
        return None
    if os.path.isdir(entry):
        return Repository(top, entry, entry)
    folder = _follow(entry, top, prefix="gitdir: ")
    if folder is None:
        return None
    if common := _follow(f"{folder}/commondir", folder):
        linked = (
            _follow(f"{folder}/gitdir", folder) == entry and os.path.dirname(folder) == f"{common}/worktrees"
        )
    else:
        common = folder
        config = "\n".join(gitconfig.read_text(f"{folder}/{name}") for name in ("config", "config.worktree"))
        trees = gitconfig.values(config, "core", "worktree")
        linked = any(os.path.realpath(gitconfig.locate(tree, folder)) == top for tree in trees)
    return Repository(top, folder, common) if linked and is_git_folder(common) else None


def repository_around(root: str) -> Repository | None:
    """The repository that a project belongs to. One that holds the user's home is not the project's."""
    home = os.path.realpath(Path.home())
    for top in map(str, (Path(root), *Path(root).parents)):
        if top == "/" or relative(home, top) is not None:
            break
        if os.path.lexists(f"{top}/.git"):
            owned = top == root or os.lstat(f"{top}/.git").st_uid in (os.getuid(), os.stat(root).st_uid)
            return repository_at(top) if owned else None
    return None


def _follow(pointer: str, base: str, prefix: str = "") -> str | None:
    text = os.fsdecode(read_start(pointer, 4096)).rstrip("\r\n")
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.realpath(os.path.join(base, text.removeprefix(prefix)))


def tracked(repository: Repository, scratch: Path, paths: list[str], index: str = "") -> set[str] | None:
    """Those of `paths` that are in the index (with no paths, all that is); None if git can't tell.

    Git is shown the index alone, in an empty repository of ours, so it never reads the real one's config.
    """
    program = _find_git(repository.top)
    index = index or f"{repository.folder}/index"
    if program is None or not os.path.isfile(index):
        return None
    with tempfile.TemporaryDirectory(dir=scratch) as empty:
        _imitate(repository, Path(empty))
        environment = {"GIT_DIR": empty, "GIT_INDEX_FILE": index, "GIT_LITERAL_PATHSPECS": "1"}
        environment |= {"GIT_CONFIG_NOSYSTEM": "1", "HOME": empty}
        command = [program, "ls-files", "-z", "--", *(paths if len(paths) <= 100 else ())]
        try:
            listing = subprocess.run(
                command, env=environment, cwd=empty, input=b"", capture_output=True, timeout=10, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
    listed = set(os.fsdecode(listing.stdout).split("\0")[:-1])
    return listed.intersection(paths) if paths else listed


def _imitate(repository: Repository, empty: Path) -> None:
    """Make a git folder with just what it takes to read the repository's index."""
    (empty / "objects").mkdir()
    (empty / "refs").mkdir()
    (empty / "HEAD").write_text("ref: refs/heads/main\n")
    config = "[core]\nrepositoryformatversion = 1\n"
    if "sha256" in gitconfig.values(
        gitconfig.read_text(f"{repository.common}/config"), "extensions", "objectformat"
    ):
        config += "[extensions]\nobjectformat = sha256\n"
    (empty / "config").write_text(config)
    for shared in Path(repository.folder).glob("sharedindex.*"):
        (empty / shared.name).symlink_to(shared)


def _find_git(top: str) -> str | None:
    """The system's git first, and never one that the work tree supplies."""
    for folder in [*os.defpath.split(os.pathsep), *os.get_exec_path()]:
        found = shutil.which("git", path=folder) if os.path.isabs(folder) else None
        if found and relative(found, top) is None and relative(os.path.realpath(found), top) is None:
            return found
    return None
