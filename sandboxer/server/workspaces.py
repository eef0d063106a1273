"""All members' copies on this machine. They are a cache: a client sends again whatever is missing."""

import hashlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sandboxer.dispatch import Dispatcher
from sandboxer.dispatch.project import private_folder
from sandboxer.errors import InputError
from sandboxer.server import transcripts
from sandboxer.server.errors import Refusal
from sandboxer.server.ledger import Ledger
from sandboxer.server.mirror import Mirror
from sandboxer.server.options import Options
from sandboxer.sites import Site
from sandboxer.team.parcel import check_path
from sandboxer.team.wire import Workspace, decoded
from sandboxer.workspace.slot import remove_folder

# A copy mounted here would stand in for the sandbox's own programs, or lie in a folder that hooks write.
_TAKEN = re.compile(
    r"/(sandboxer|proc|sys|dev|etc|s?bin|lib\w*|usr(/local)?/(s?bin|lib\w*|share|etc))(/.*)?|/(tmp|usr|usr/local)",
    re.DOTALL,
)
# A member who comes back after their copy has gone is still told what went with it.
_LEDGER_SECONDS = 365 * 86400


def _hashed(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


@dataclass(slots=True)
class _Open:
    mirror: Mirror
    site: Site
    users: int = 0
    last_used: float = 0.0


class Workspaces:
    def __init__(self, dispatcher: Dispatcher, options: Options) -> None:
        self._dispatcher, self._options = dispatcher, options
        self._folder = dispatcher.store.home / "workspaces"
        self._ledgers = dispatcher.store.home / "uncollected"
        self._transcripts = dispatcher.store.home / "transcripts"
        self._lock = threading.Lock()
        self._open: dict[Path, _Open] = {}

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def using(self, member: str, project: str, workspace: Workspace) -> Iterator[tuple[Mirror, Site]]:
        name = _hashed(project, workspace.machine, workspace.top, workspace.folder)
        folder = self._folder / _hashed(member) / name
        with self._lock:
            held = self._open.get(folder) or self._add(folder, _site(folder, member, project, workspace))
            held.users += 1
        try:
            yield held.mirror, held.site
        finally:
            with self._lock:
                held.users, held.last_used = held.users - 1, time.monotonic()

    def without_copy(self, member: str, project: str) -> Site:
        return Site(None, project, member, transcripts=str(self._transcripts / _hashed(member, project)))

    def _ledger(self, folder: Path) -> Path:
        return self._ledgers / f"{folder.parent.name}-{folder.name}.json"

    def _add(self, folder: Path, site: Site) -> _Open:
        others = [it for it in folder.parent.glob("*") if it != folder]
        if (excess := len(others) + 1 - self._options.member_workspaces) > 0:
            idle = [it for it in others if it not in self._open or not self._open[it].users]
            if len(idle) < excess:
                raise Refusal(429, f"{site.owner} has {len(others)} workspaces in use, which is the quota.")
            idle.sort(key=lambda it: (not self._ledger(it).exists(), self._age(it)))
            for oldest in idle[-excess:]:
                self._remove(oldest)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "private").write_text(private_folder(self._dispatcher.store.home, site).name)
        self._ledgers.mkdir(mode=0o700, exist_ok=True)
        mirror = Mirror(folder, self._options.workspace_bytes, Ledger(self._ledger(folder)))
        held = self._open[folder] = _Open(mirror, site)
        return held

    def _age(self, folder: Path) -> float:
        if held := self._open.get(folder):
            return time.monotonic() - held.last_used
        return time.time() - folder.stat().st_mtime

    def _close(self, folder: Path) -> None:
        if held := self._open.pop(folder, None):
            self._dispatcher.close_site(held.site)
            held.mirror.close()
            os.utime(folder)

    def _remove(self, folder: Path) -> None:
        """With the home and data folders of its sources."""
        self._close(folder)
        if (note := folder / "private").is_file() and (name := note.read_text()):
            remove_folder(self._dispatcher.store.home / "sandboxes" / name)
        remove_folder(folder)

    def tidy(self) -> None:
        for folder in self._folder.glob("*/*"):
            with self._lock:
                if folder not in self._open:
                    if folder.exists() and self._age(folder) > self._options.retention_seconds:
                        self._remove(folder)
                elif not self._open[folder].users and self._age(folder) > 2 * self._dispatcher.idle_seconds:
                    self._close(folder)
        for folder in self._transcripts.glob("*"):
            transcripts.tidy(folder)
        for ledger in self._ledgers.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - ledger.stat().st_mtime > max(
                    _LEDGER_SECONDS, self._options.retention_seconds
                ):
                    ledger.unlink()

    def close(self) -> None:
        with self._lock:
            for folder in list(self._open):
                self._close(folder)


def _meets_python(top: str) -> bool:
    """With bubblewrap this process's Python runs the sandbox's runner, wherever it is installed."""
    prefix = Path(sys.base_prefix).resolve()
    return any(
        it.is_relative_to(top) or Path(top).is_relative_to(it) for it in (prefix / "bin", prefix / "lib")
    )


def _site(folder: Path, member: str, project: str, workspace: Workspace) -> Site:
    top, inner = decoded(workspace.top), decoded(workspace.folder)
    if not top.startswith("/") or _TAKEN.fullmatch(top) or _meets_python(top):
        raise InputError(
            f"A project can't be at {top[:200]!r}, since a sandbox needs that path for itself.",
            "Move the checkout.",
        )
    check_path(f"{top[1:]}/{inner}" if inner else top[1:])
    tree, checkout = folder / "tree", f"{folder.name}/{inner}"
    return Site(tree / inner, project, member, str(tree), top, checkout, str(folder / "transcripts"))
