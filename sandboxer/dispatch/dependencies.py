"""A project's dependencies, installed by its `setup` command into private folders.

The host's own `node_modules` or `.venv` may hold another system's binaries, so the private ones are mounted
over them. The command runs again whenever a manifest or lock file changes.
"""

import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch.mounts import stamp
from sandboxer.dispatch.plan import Plan
from sandboxer.errors import InputError, SandboxError
from sandboxer.folders import remove_tree
from sandboxer.mount import Mount
from sandboxer.policy.model import Setup
from sandboxer.sources.scripts import head
from sandboxer.stamps import Stamps
from sandboxer.workspace.protected import DEPENDENCY_FOLDERS, why_protected

_MANIFESTS = {
    "node_modules": (
        "package.json",
        "package-lock.json",
        "npm-shrinkwrap.json",
        "yarn.lock",
        "pnpm-lock.yaml",
        "bun.lock",
        "bun.lockb",
    ),
    ".venv": (
        "pyproject.toml",
        "requirements.txt",
        "requirements-dev.txt",
        "uv.lock",
        "poetry.lock",
        "Pipfile.lock",
    ),
}
_OTHER_LOCKS = ("Cargo.lock", "Gemfile.lock", "composer.lock", "go.sum")
_INSTALLERS = (
    {
        "bun.lock": "bun install --frozen-lockfile",
        "pnpm-lock.yaml": "npx --yes pnpm install --frozen-lockfile",
        "yarn.lock": "npx --yes yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "package.json": "npm install",
    },
    {
        "uv.lock": "uv sync --frozen",
        "requirements-dev.txt": "uv venv && uv pip install -r requirements-dev.txt",
        "requirements.txt": "uv venv && uv pip install -r requirements.txt",
        "pyproject.toml": "uv sync",
    },
)
_PROGRAM_FOLDERS = (".bin", "bin")
# A failed set-up is not tried again at every event, unless its files change.
_RETRY_SECONDS = 60

Install = Callable[[tuple[Mount, ...], Cancellation], None]


def private_folders(project: Path, setup: Setup) -> list[Path]:
    """Where the dependencies appear. Each is created, empty, if missing: a mount needs something to cover."""
    usual = [name for name, files in _MANIFESTS.items() if any((project / file).exists() for file in files)]
    folders = [project / name for name in setup.folders or usual]
    for folder in folders:
        if folder.resolve() != folder or folder == project or not folder.is_relative_to(project):
            raise InputError(f"The set-up folder {folder} is a link, or is not inside the project.")
        path = (folder.parent if folder.name in DEPENDENCY_FOLDERS else folder).relative_to(project)
        if why := why_protected(str(path), named=()):
            raise InputError(f"The set-up folder {folder} is {why}.", "Name a dependency folder.")
    for folder in folders:
        folder.mkdir(exist_ok=True)
    return folders


def setup_command(project: Path) -> str:
    """What would install this project's dependencies, going by its files."""
    found = (
        next((command for name, command in commands.items() if (project / name).exists()), None)
        for commands in _INSTALLERS
    )
    return " && ".join(filter(None, found)) or "INSTALL_COMMAND"


def program_folders(mounts: tuple[Mount, ...]) -> tuple[str, ...]:
    """For PATH, as an activated environment would have them."""
    return tuple(
        f"{it.target}/{name}"
        for it in mounts
        for name in _PROGRAM_FOLDERS
        # Where a link leads is the sandbox's affair: PATH must not tell which folders the host has.
        if os.path.islink(folder := f"{it.source}/{name}") or os.path.isdir(folder)
    )


@dataclass
class _Installation:
    key: str
    plan: Plan
    stamps: Stamps
    mounts: tuple[Mount, ...]
    done: Future[None] = field(default_factory=Future)
    cancellation: Cancellation = field(default_factory=Cancellation)
    ended: float = 0.0

    def is_worth_retrying(self) -> bool:
        return (
            self.done.done()
            and bool(self.done.exception())
            and time.monotonic() - self.ended > _RETRY_SECONDS
        )


class Dependencies:
    def __init__(self, project: Path, folder: Path) -> None:
        self._project, self._folder = project, folder
        self._lock = threading.Lock()
        self._latest: _Installation | None = None

    def mounts(self, plan: Plan, install: Install, cancellation: Cancellation) -> tuple[Mount, ...]:
        """Wait until they are installed. The install goes on if the caller gives up."""
        with self._lock:
            latest = self._latest
            if (
                not latest
                or latest.plan is not plan
                or not latest.stamps.fresh()
                or latest.is_worth_retrying()
            ):
                try:
                    latest = self._latest = self._look(plan, install)
                except OSError as error:
                    raise SandboxError(
                        f"The project's dependency folders can't be set up: {error}."
                    ) from error
        while not latest.done.done():
            wait([latest.done], 0.05)
            cancellation.check()
        latest.done.result()
        return latest.mounts

    def _look(self, plan: Plan, install: Install) -> _Installation:
        assert plan.policy.setup
        targets = private_folders(self._project, plan.policy.setup)
        names = (*(name for files in _MANIFESTS.values() for name in files), *_OTHER_LOCKS)
        files = sorted(
            {folder / name for folder in (self._project, *(it.parent for it in targets)) for name in names}
        )
        stamps = Stamps([*files, *targets])
        contents = [hashlib.sha256(head(file)).digest() if file.is_file() else None for file in files]
        key = hashlib.sha256(
            repr((plan.policy.setup, targets, plan.backend.name, plan.image, contents)).encode()
        ).hexdigest()[:16]
        mounts = tuple(
            Mount(str(self._folder / key / str(number)), str(target), True, stamp(target))
            for number, target in enumerate(targets)
        )
        new, last = _Installation(key, plan, stamps, mounts), self._latest
        if last and last.key == key and not (last.done.done() and last.done.exception()):
            new.done, new.cancellation = last.done, last.cancellation
        else:
            self.close()
            threading.Thread(target=self._install, args=(new, install), daemon=True).start()
        return new

    def _install(self, installation: _Installation, install: Install) -> None:
        folder = self._folder / installation.key
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with open(self._folder / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (folder / "complete").exists():
                    self._remove_all_but_latest(folder)
                    for mount in installation.mounts:
                        os.makedirs(str(mount.source))
                    install(installation.mounts, installation.cancellation)
                    folder.mkdir(exist_ok=True)
                    (folder / "complete").touch()
        except Exception as error:
            installation.ended = time.monotonic()
            failure = SandboxError(f"The set-up failed: {error}.") if isinstance(error, OSError) else error
            installation.done.set_exception(failure)
        else:
            installation.done.set_result(None)

    def _remove_all_but_latest(self, unfinished: Path) -> None:
        """A run under way may still be using the latest complete one."""
        complete = sorted(self._folder.glob("*/complete"), key=os.path.getmtime)
        for folder in self._folder.glob("*/"):
            if folder.is_dir() and (folder == unfinished or [folder / "complete"] != complete[-1:]):
                remove_tree(folder)

    def close(self) -> None:
        if self._latest:
            self._latest.cancellation.cancel()
