"""Which of a hook's changes may reach the user's tree."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sandboxer.workspace import git, secrets
from sandboxer.workspace.layout import Layout
from sandboxer.workspace.links import follow, read_link, stays_inside
from sandboxer.workspace.local_tree import MOST_DEPTH
from sandboxer.workspace.paths import fold, join, lineage, relative, split, within
from sandboxer.workspace.protected import ENVIRONMENT_MARKERS, guards_link, why_protected
from sandboxer.workspace.tree import Change, Entry, Stale, Tree, contents, is_kind

_REPOSITORY_PARTS = frozenset({"head", "objects", "refs", "commondir"})
_unclean = re.compile(r"(^|/)\.{0,2}(/|\Z)|\0").search

Reasons = dict[str, str]


@dataclass(frozen=True)
class Filter:
    root: str
    scratch: Path
    layout: Layout
    hidden: frozenset[str]
    grants: frozenset[str] | None
    """None in a rehearsal, where whatever some grant would allow goes through."""
    is_revealed: Callable[[str], bool]

    def refusals(self, changes: list[Change], host: Mapping[str, Entry], copy: Tree) -> Reasons:
        """The reason for each change that must stay out."""
        judge = _Judge(self, host)
        refused = {change.path: reason for change in changes if (reason := judge.by_name(change))}
        refused = dict(_new_repositories(changes, host)) | refused
        for change in changes:
            folder, name = split(fold(change.path))
            is_index = (split(folder)[1], name) == (".git", "index")
            if is_index and change.path not in refused and (reason := judge.by_index(change, copy)):
                refused[change.path] = reason
        # Refusing one link changes where others lead.
        while more := dict(judge.by_links([change for change in changes if change.path not in refused])):
            refused |= more
        return refused


class _Judge:
    """The rules, with the paths that they guard as they are at this moment."""

    def __init__(self, rules: Filter, host: Mapping[str, Entry]) -> None:
        self._rules, self._host, self._root = rules, host, rules.root
        self._hidden = set(map(fold, rules.hidden))
        self._git_folders = self._inside(rules.layout.git_folders)
        bare = {folder for folder in self._git_folders if split(folder)[1] != ".git"}
        self._sealed = self._inside(rules.layout.dependencies) | bare
        self._obeyed = self._inside(rules.layout.obeyed())
        self._above_obeyed = {step for path in self._obeyed for step in lineage(path)}

    def _inside(self, paths: Mapping[str, object] | set[str]) -> set[str]:
        return {fold(inner) for path in paths if (inner := relative(path, self._root)) is not None}

    def by_name(self, change: Change) -> str | None:
        path, old, new = change
        grants = self._rules.grants
        if _unclean(path) or path.count("/") >= MOST_DEPTH:
            return f"not a plain path of up to {MOST_DEPTH} levels"
        if grants is not None and not within(path, grants):
            return "outside the write grant"
        if reason := self._why_guarded(path):
            return reason
        if old is None and secrets.has_secret_name(path) and not self._rules.is_revealed(path):
            return "hidden: it has a secret's name, and is not revealed"
        if is_kind(new, "special") or is_kind(old, "special"):
            return "not a readable file, a folder or a link"
        if new is not None and new.kind == "file" and new.mode & 0o6000:
            return "it has a setuid or setgid bit"
        if is_kind(new, "link") and (guards_link(path) or fold(path) in self._above_obeyed):
            return "protected: a link here would redirect protected files"
        if new and new.kind == "link" and self._rules.layout.boundary and not stays_inside(path, new.content):
            return "a link that leads out of the project"
        return None

    def _why_guarded(self, path: str) -> str | None:
        folded = fold(path)
        if folded in self._hidden:
            return "hidden: it is masked in the sandbox"
        grants, named = self._rules.grants, None
        if grants is not None:
            named = {fold(step) for grant in grants.intersection(lineage(path)) for step in lineage(grant)}
        if reason := why_protected(path, named):
            return reason
        for step in lineage(folded):
            if split(step)[1] == ".git" and (step == folded or step not in self._git_folders):
                return "protected: it would add or replace a repository"
        if within(folded, self._sealed):
            return "protected: it is in a dependency folder or a bare repository"
        if within(folded, self._obeyed):
            return "protected: git's config or a protected link points to it"
        return None

    def by_index(self, change: Change, copy: Tree) -> str | None:
        """Tracked files aren't hidden, so adding a secret's name to the index would reveal it."""
        top, scratch = split(split(change.path)[0])[0], self._rules.scratch
        repository = git.repository_at(f"{self._root}/{top}".rstrip("/"))
        if change.new is None or repository is None:
            return None
        with tempfile.NamedTemporaryFile(dir=scratch) as index:
            try:
                index.writelines(contents(copy, change.path, change.new))
            except Stale:
                return "git's index was still being written"
            index.flush()
            listed = git.tracked(repository, scratch, [], index.name)
        if listed is None:
            return "git can't read the new index"
        for name in sorted(listed - (git.tracked(repository, scratch, []) or set())):
            path = join(top, name)
            if (secrets.may_be_secret(path) or fold(path) in self._hidden) and not self._rules.is_revealed(
                path
            ):
                return f"hidden: it would make git track {path!r}, which may be a secret"
        return None

    def by_links(self, changes: list[Change]) -> Iterator[tuple[str, str]]:
        made = {f"{self._root}/{path}": new.content for path, _, new in changes if new and new.kind == "link"}
        if not made:
            return
        folded = {fold(link): target for link, target in made.items()}
        # A link that is being removed still counts: its removal may yet be refused.
        readers: list[Callable[[str], str | None]] = [
            lambda path: made.get(path) or read_link(path),
            lambda path: folded.get(fold(path)) or read_link(path),
        ]
        existing = [f"{self._root}/{path}" for path, entry in self._host.items() if entry.kind == "link"]
        for link in [*made, *existing]:
            for reader in readers:
                end, passed = follow(link, reader)
                if (reason := self._why_unsafe(end)) and (link in made or end != follow(link)[0]):
                    blamed = [link] if link in made else made.keys() & passed
                    yield from ((path[len(self._root) + 1 :], reason) for path in blamed)
            # Where `name/..` leads depends on what `name` is later turned into.
            if ".." in re.sub(r"^(\.\.?(/+|\Z))*", "", made.get(link, "")).split("/"):
                yield (
                    link[len(self._root) + 1 :],
                    "a link with `..` in the middle could lead out of the project",
                )

    def _why_unsafe(self, end: str) -> str | None:
        inner = relative(end, self._root)
        if inner is None:
            return "a link that leads out of the project"
        if self._why_guarded(inner) or (secrets.has_secret_name(inner) and not os.path.exists(end)):
            return "a link to a hidden or protected file"
        return None


def _new_repositories(changes: list[Change], host: Mapping[str, Entry]) -> Iterator[tuple[str, str]]:
    """Git takes any folder with HEAD, objects and refs for a repository, and Python one with a marker."""
    telling = _REPOSITORY_PARTS | ENVIRONMENT_MARKERS
    added = [path for path, old, new in changes if new and not old]
    suspects = {split(path)[0] for path in added if fold(split(path)[1]) in telling}
    names = defaultdict(set)
    for folder, name in map(split, [*host, *added] if suspects else ()):
        if folder in suspects:
            names[folder].add(fold(name))
    for folder, held in names.items():
        if "head" in held and ("commondir" in held or {"objects", "refs"} <= held):
            reason = "protected: it would add a bare repository"
        elif held & ENVIRONMENT_MARKERS and folder and folder not in host:
            reason = "protected: it would add a virtual environment"
        else:
            continue
        if folder and folder not in host:
            yield folder, reason
        elif fold(split(folder)[1]) != ".git":
            parts = _REPOSITORY_PARTS | {"config", "hooks"}
            yield from ((p, reason) for p in added if split(p)[0] == folder and fold(split(p)[1]) in parts)
