"""Turn a survey's findings into what is masked, what stays read-only and what git depends on."""

import hashlib
import json
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from sandboxer.mount import Mount
from sandboxer.workspace import git, gitconfig, secrets
from sandboxer.workspace.links import StandIn, follow, stand_ins_file
from sandboxer.workspace.paths import Stamp, lineage, probe, read_start, relative, split
from sandboxer.workspace.protected import guards_link
from sandboxer.workspace.survey import Role, Survey

T = TypeVar("T")


@dataclass
class Layout:
    """One state of a workspace. Paths are absolute."""

    mounts: list[Mount]
    """The root and the git folder, read-only."""
    masks: dict[str, Mount] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    """The links that lead to a masked file. Revealing one reveals the file."""
    special: set[str] = field(default_factory=set)
    dependencies: dict[str, Stamp] = field(default_factory=dict)
    git_folders: dict[str, Stamp] = field(default_factory=dict)
    """Every `.git` in the tree, be it a folder or a pointer, and every bare repository."""
    configs: list[str] = field(default_factory=list)
    work_trees: set[str] = field(default_factory=set)
    protected_links: list[str] = field(default_factory=list)
    boundary: str | None = None
    """For a copy of another machine's tree: the folder outside which no path in it means anything."""
    stand_ins: dict[str, StandIn] = field(default_factory=dict)
    """In such a copy, by their paths from the root."""

    def obeyed(self) -> set[str]:
        """Where protected links lead now, and where git's config says that hooks and more config are."""
        settings = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        paths = set(self.protected_links)
        for config in [*self.configs, "~/.gitconfig", f"{settings}/git/config", "/etc/gitconfig"]:
            for path, text in gitconfig.with_includes(os.path.expanduser(config), self.boundary).items():
                named = gitconfig.values(text, "core", "hookspath") + gitconfig.values(
                    text, "core", "fsmonitor"
                )
                paths.update(gitconfig.locate(name, top) for name in named if name for top in self.work_trees)
                paths.add(path)
        paths = {path for path in paths if self.boundary is None or relative(path, self.boundary)}
        for folder in [path for path in paths if os.path.isdir(path)]:
            # A hook is often a link to a script elsewhere.
            paths.update(str(entry) for entry in Path(folder).glob("*") if entry.is_symlink())
        return {step for end, links in map(follow, paths) for step in (end, *links)}


class Planner:
    """Builds layouts. It reads a file, or asks git, only when the answer may have changed."""

    def __init__(self, root: str, scratch: Path, boundary: str | None = None) -> None:
        self.probes: dict[str, Stamp] = {}
        """What the last layout depends on and no survey watches."""
        self._root, self._boundary = root, boundary
        self._scratch = scratch
        self._memory: dict[tuple[str, str], tuple[object, Any]] = {}
        self._older = self._memory

    def plan(self, surveys: list[Survey], repository: git.Repository | None) -> Layout:
        self._older, self._memory, self.probes = self._memory, {}, {}
        found: dict[Role, dict[str, Stamp]] = defaultdict(dict)
        for survey in surveys:
            for path, finding in survey.findings.items():
                found[finding.role][f"{survey.root}/{path}"] = finding.stamp
        layout = Layout(
            [Mount(s.root, s.root, stamp=self._probe(s.root)) for s in surveys], boundary=self._boundary
        )
        if repository and repository.top != self._root and repository.folder != f"{repository.top}/.git":
            pointer = f"{repository.top}/.git"
            layout.mounts.append(Mount(pointer, pointer, stamp=self._probe(pointer)))
        layout.special, layout.dependencies = set(found["special"]), found["dependencies"]
        bare = [split(head)[0] for head in found["head"] if "/.git/" not in head[len(self._root) :]]
        layout.git_folders = found["git"] | {path: probe(path) for path in bare if git.is_git_folder(path)}
        hidden = self._secrets(found, layout)
        for path in hidden.keys() - self._tracked(hidden, found["git"], repository):
            layout.masks[path] = Mount(self._stand_in("empty", b""), path, stamp=hidden[path])
        for path, stamp in found["special"].items():
            layout.masks[path] = Mount(self._stand_in("empty", b""), path, stamp=stamp[:3])
        for path, stamp in found["log"].items():
            self._clean(layout, path, stamp, gitconfig.without_userinfo)
        layout.configs = sorted(filter(_is_git_config, [*found["config"], *found["link"]]))
        self._clean_configs(layout)
        layout.work_trees = {repository.top if repository else self._root}
        layout.work_trees.update(split(path)[0] for path in found["git"])
        links = [link for link in found["link"] if guards_link(relative(link, self._root) or "")]
        layout.protected_links = sorted([*links, *found["protected link"]])
        if self._boundary and self._probe(file := stand_ins_file(self._boundary)):
            for path, targets in json.loads(Path(file).read_bytes()).items():
                if inner := relative(f"{self._boundary}/{path}", self._root):
                    layout.stand_ins[inner] = StandIn(*targets)
        return layout

    def _probe(self, path: str) -> Stamp:
        return self.probes.setdefault(path, probe(path))

    def _recall(self, question: tuple[str, str], state: object, work: Callable[..., T], *arguments: Any) -> T:
        known = self._memory.get(question) or self._older.get(question)
        self._memory[question] = known if known and known[0] == state else (state, work(*arguments))
        return cast(T, self._memory[question][1])

    def _secrets(self, found: dict[Role, dict[str, Stamp]], layout: Layout) -> dict[str, Stamp]:
        hidden = {}
        candidates = [(path, path, stamp) for path, stamp in found["secret"].items()]
        candidates += [(link, os.path.realpath(link), self._probe(link)) for link in found["link"]]
        for name, path, stamp in candidates:
            if name != path and not _is_mounted_file(path, layout):
                continue
            if self._recall(
                ("secret", name), stamp, secrets.is_secret, relative(name, self._root) or name, path
            ):
                hidden[path] = stamp
                layout.aliases.setdefault(path, []).append(name)
        return hidden

    def _tracked(
        self, paths: dict[str, Stamp], entries: dict[str, Stamp], around: git.Repository | None
    ) -> Iterator[str]:
        by_top = defaultdict(list)
        for path in sorted(paths):
            tops = (folder for folder in lineage(path) if f"{folder}/.git" in entries)
            by_top[next(tops, around.top if around else "")].append(path)
        for top, members in by_top.items():
            if repository := top and git.repository_at(top):
                names = [path[len(top) + 1 :] for path in members]
                index = f"{repository.folder}/index"
                surveyed = relative(index, self._root) or repository == around
                state = (probe(index) if surveyed else self._probe(index), names)
                listed = self._recall(("tracked", top), state, git.tracked, repository, self._scratch, names)
                yield from (f"{top}/{name}" for name in listed or ())

    def _clean_configs(self, layout: Layout) -> None:
        for config in layout.configs:
            for path in gitconfig.with_includes(config, layout.boundary):
                real = os.path.realpath(path)
                if any(
                    relative(path, mount.target) or relative(real, mount.target) for mount in layout.mounts
                ):
                    stamp = probe(path) if path == config == real else self._probe(path)
                    if _is_mounted_file(real, layout):
                        self._clean(layout, real, stamp, gitconfig.without_credentials)

    def _clean(self, layout: Layout, path: str, stamp: Stamp, cleaner: Callable[[str], str]) -> None:
        def write_copy() -> str | None:
            text = gitconfig.read_text(path)
            cleaned = cleaner(text)
            if cleaned == text and len(text) < gitconfig.MOST_BYTES:
                return None
            return self._stand_in(hashlib.sha256(os.fsencode(path)).hexdigest()[:32], os.fsencode(cleaned))

        if source := self._recall(("clean", path), stamp, write_copy):
            layout.masks.setdefault(path, Mount(source, path, stamp=stamp))

    def _stand_in(self, name: str, contents: bytes) -> str:
        path = str(self._scratch / name)
        if not os.path.exists(path) or read_start(path, len(contents) + 1) != contents:
            with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
                file.write(contents)
            os.chmod(file.name, 0o444)
            os.replace(file.name, path)
        return path


def _is_mounted_file(path: str, layout: Layout) -> bool:
    inside = any(relative(path, mount.target) for mount in layout.mounts)
    try:
        return inside and stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return False


def _is_git_config(path: str) -> bool:
    folder, name = split(path)
    if name in ("config", "config.worktree"):
        return os.path.lexists(f"{folder}/HEAD")
    return name in (".gitconfig", ".gitmodules", ".lfsconfig")
