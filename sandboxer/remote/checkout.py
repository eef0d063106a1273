"""A member's checkout as the server's copy should have it, kept current by the watcher."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from sandboxer.errors import SandboxError
from sandboxer.remote import standins
from sandboxer.remote.trees import GitTree, Listed, ProjectTree, is_common_data, is_work_tree_data
from sandboxer.settings import Settings
from sandboxer.team.listing import Listing
from sandboxer.text import size
from sandboxer.workspace import Workspace, git, secrets
from sandboxer.workspace.layout import Layout
from sandboxer.workspace.links import StandIn
from sandboxer.workspace.paths import fold, join, lineage, probe, read_start, relative
from sandboxer.workspace.private_copy import MOST_BYTES
from sandboxer.workspace.protected import DEPENDENCY_FOLDERS, guards_link
from sandboxer.workspace.slot import Slot
from sandboxer.workspace.tree import UNREAD, Entry, Stale, same

_FOLDER = Entry("folder", 0o755)
_LARGEST_STAND_IN = 2**25


class Checkout:
    """Paths are relative to `top`: the repository, or with none the project. Its owner does the locking."""

    def __init__(self, root: Path, settings: Settings) -> None:
        self.root, self.listing = str(root), Listing()
        self.links_out: set[str] = set()
        """Links that stand for hook configuration, and lead out of the project."""
        self.stand_ins: dict[str, StandIn] = {}
        repository = git.repository_around(self.root)
        self.top = repository.top if repository else self.root
        self.folder = relative(self.root, self.top) or ""
        self._stamps = self._look()
        self._layout: Layout | None = None
        self._named: dict[str, Entry | None] = {}
        self._made: dict[str, bytes] = {}
        self._doubtful: set[str] = set()
        self._fixed = {step for step in lineage(self.folder) if step}
        with ExitStack() as stack:
            name = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
            slot = Slot(settings.home / "remote" / name, self.root)
            stack.callback(slot.release, reusable=False)
            self.scratch, self._workspace = slot.staging.folder, Workspace(root, slot.tree)
            stack.callback(self._workspace.close)
            self.tree = ProjectTree(self.root, slot.staging, settings)
            self._parts: list[tuple[str, Listed]] = [(self.folder, self.tree)]
            stack.callback(self.tree.close)
            if repository and repository.folder != f"{self.root}/.git":
                self._fixed.add(".git")
                for folder, wanted in (
                    (repository.common, is_common_data),
                    (repository.folder, is_work_tree_data),
                ):
                    tree = stack.enter_context(closing(GitTree(folder, slot.staging, wanted)))
                    self._parts.append((".git", tree))
            self._resources = stack.pop_all()
        for path in self._fixed:
            self.listing.put(path, _FOLDER)

    def _look(self) -> object:
        return probe(self.root), probe(f"{self.root}/.git"), probe(f"{self.top}/.git")

    def is_current(self) -> bool:
        """False once the folder or its repository has been replaced."""
        return self._look() == self._stamps

    def refresh(self) -> list[str]:
        """Catch up, and return the paths at which the listing changed."""
        layout = self.layout
        self.tree.leave_out(frozenset(filter(None, (relative(it, self.root) for it in layout.dependencies))))
        for prefix, tree in self._parts:
            self._doubtful.update(join(prefix, path) for path in tree.touched())
        # Asked again after the files, so that it covers any new secret among them.
        if (layout := self.layout) is not self._layout:
            masked = (*layout.masks, *(self._layout.masks if self._layout else ()))
            self._doubtful.update(filter(None, (relative(path, self.top) for path in masked)))
            self._layout = layout
        shown = {path: self._shown(path, layout) for path in self._doubtful - self._fixed}
        changed = [path for path, entry in shown.items() if not same(entry, self.listing.get(path))]
        for path in changed:
            self.listing.put(path, shown[path])
        self._doubtful.clear()
        return changed

    @property
    def layout(self) -> Layout:
        return self._workspace.layout()

    def expect(self, entries: Iterable[tuple[str, Entry | None]]) -> None:
        """Learn what the server holds. An ignored file stays there for as long as it is the same here."""
        for path, entry in entries:
            inner = relative(path, self.folder) if self.folder else path
            if inner and (inner not in self.tree.entries or inner in self.tree.staying):
                self._named[inner] = entry
                self.tree.admit(inner)
                self._doubtful.add(path)

    def reconsider(self, paths: Iterable[str]) -> None:
        self._doubtful.update(paths)

    def stays(self, path: str) -> bool:
        found = self._locate(path)
        return bool(found and found[0] is self.tree and found[1] in self.tree.staying)

    def lacks(self, file: str) -> bool:
        """Whether the server is without the file at this absolute path, dependencies aside."""
        path = relative(file, self.top)
        if path is None:
            return True
        return path not in self.listing and not self._is_dependency(file)

    def _is_dependency(self, file: str) -> bool:
        named = not DEPENDENCY_FOLDERS.isdisjoint(fold(relative(file, self.top) or "").split("/"))
        return named or any(relative(file, folder) for folder in self.layout.dependencies)

    def _locate(self, path: str) -> tuple[Listed, str] | None:
        for prefix, tree in self._parts:
            if (inner := relative(path, prefix) if prefix else path) and inner in tree.entries:
                return tree, inner
        return None

    def _shown(self, path: str, layout: Layout) -> Entry | None:
        self._made.pop(path, None)
        self.links_out.discard(path)
        self.stand_ins.pop(path, None)
        if not (found := self._locate(path)):
            return None
        tree, inner = found
        entry, file = tree.entries[inner], f"{tree.root}/{inner}"
        if entry.kind == "special" or (file in layout.aliases and file in layout.masks):
            return None
        if self.stays(path):
            return entry if same(entry, self._named.get(inner)) else None
        if entry.kind == "link":
            target = standins.link_target(self.top, path, entry.content)
            if target == standins.LEADS_OUT and guards_link(path) and not self._is_dependency(file):
                self.links_out.add(path)
            if target != entry.content:
                self.stand_ins[path] = StandIn(target, entry.content)
            return entry._replace(content=target)
        if entry.content == UNREAD:
            raise SandboxError(
                f"{self.root} has more than {size(MOST_BYTES)} to send, such as {path!r}.",
                "Have git ignore its large files.",
            )
        return self._with_stand_in(path, entry, file, layout) if entry.kind == "file" else entry

    def _with_stand_in(self, path: str, entry: Entry, file: str, layout: Layout) -> Entry:
        data = standins.contents_of(path, file, ignored=self.tree.is_private(relative(file, self.root) or ""))
        if data is None and (mask := layout.masks.get(file)):
            data = read_start(str(mask.source), _LARGEST_STAND_IN)
        if data is None:
            return entry
        self._made[path] = data
        return _holding(entry, data)

    def read(self, path: str) -> Iterator[bytes]:
        """What a file holds now, which may no longer be what the listing says."""
        found = self._locate(path)
        if path in self._made:
            yield self._made[path]
        elif not found or self.stays(path):
            raise Stale(path)
        elif not secrets.may_be_secret(path):
            yield from found[0].read(found[1])
        elif same(
            _holding(self.listing[path], data := b"".join(found[0].read(found[1]))), self.listing[path]
        ):
            yield data  # Only these very bytes have been found to be no secret.
        else:
            raise Stale(path)

    def freeze(self, path: str) -> bytes | None:
        """A file's contents, with the listing made to match them: a log may never stand still."""
        if self.stays(path):
            self.forget(path)
            return None
        try:
            data = b"".join(self.read(path))
        except Stale:
            data = None
        entry = None if data is None else _holding(self.listing[path], data)
        if not same(entry, self.listing[path]):
            self.listing.put(path, entry)
            self._doubtful.add(path)
        return data

    def forget(self, path: str) -> None:
        """The server no longer has this ignored file, and won't be sent it."""
        self._named.pop(path.removeprefix(f"{self.folder}/"), None)
        self.listing.put(path, None)

    def close(self) -> None:
        self._resources.close()


def _holding(entry: Entry, data: bytes) -> Entry:
    return entry._replace(size=len(data), content=hashlib.sha256(data).hexdigest())
