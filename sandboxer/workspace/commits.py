"""Git's files make sense only together, so a hook's changes to them travel whole or not at all."""

import re
from collections.abc import Iterable

from sandboxer.workspace.tree import Change

# Editors fetch all the time, and no commit depends on a remote's branches.
_state = re.compile(
    r"((?:.*/)?\.git/)(index|HEAD|packed-refs|refs/(?!remotes(?:/|$)).*|reftable/.*)(\.lock)?", re.DOTALL
).fullmatch
_git_data = re.compile(r"(?:^|/)\.git/(objects(?:/|$)|lfs(?:/|$))?").search

_IN_USE = "conflict: git was used on the host meanwhile"


def refuse_whole(refused: dict[str, str], changes: list[Change], changed_on_host: Iterable[str]) -> None:
    """Once a ref has moved, the working files go with it: a stash, say, has taken the user's edits away."""
    causes = {found[1]: reason for path, reason in refused.items() if (found := _state(path))}
    causes |= {found[1]: _IN_USE for found in map(_state, changed_on_host) if found}
    for folder, reason in causes.items():
        if folder[:-1] in refused:
            continue  # A new repository, which holds nothing of the user's.
        inside = [path for path, _, _ in changes if path.startswith(folder)]
        moved_ref = any(found and found[2] != "index" for found in map(_state, inside))
        for path in [change.path for change in changes] if moved_ref else inside:
            refused.setdefault(path, reason)


def is_git_data(path: str) -> bool:
    return _git_data(path) is not None


def objects_first(change: Change) -> int:
    """A sort key: objects, then the refs and the index that name them, then working files."""
    found = _git_data(change.path)
    return 2 if not found else 0 if found[1] else 1
