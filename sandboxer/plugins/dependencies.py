"""Adding a plugin's npm and Python packages to its copy. They are no part of its digest.

The package manager gets the lists of packages and nothing else of the plugin, and runs no package's code.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from sandboxer.documents import read_bytes, read_json
from sandboxer.errors import InputError
from sandboxer.plugins.fetch.folders import FolderCopy
from sandboxer.plugins.fetch.npm import npm_registry
from sandboxer.plugins.fetch.writer import Bounds, TreeWriter
from sandboxer.plugins.record import packages_folder
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.requirements import NPM_GROUPS, Dependencies, declared_dependencies
from sandboxer.policy.hosts import join_authority, normalize_rule
from sandboxer.settings import Settings

JOB_FOLDER = "/sandboxer/packages"

_BOUNDS = Bounds(entries=200_000, bytes=2 * 2**30)
_PYPI = "https://pypi.org/simple/"
_NPM = "npm install --ignore-scripts --omit=dev --no-audit --no-fund --no-update-notifier --fetch-retries=0"
# The copy is read-only and its files get new times, so byte code is made now and not tied to a time.
_PIP = (
    "python=$(python3 -c 'import sys; print(sys.executable)') &&"  # pyenv's shim would rehash after pip.
    ' "$python" -m pip install --quiet --no-input --disable-pip-version-check'
    " --only-binary :all: --retries 1 --no-compile --target site --requirement requirements.txt"
    " && { python3 -m compileall -qq --invalidation-mode unchecked-hash site || true; }"
)
_FROM_REGISTRY = {
    "npm": re.compile(r"@?\w[\w./-]*@(npm:@?\w[\w./-]*@?)?(?!\.)[^:/]*"),
    "python": re.compile(r"\w[^@/]*"),
}


@dataclass(frozen=True, slots=True)
class Job:
    plugin: str
    label: str
    folder: Path
    """To be mounted, writable, at `JOB_FOLDER`."""
    command: str
    env: Mapping[str, str]
    hosts: tuple[str, ...]


def _registry(kind: str, settings: Settings) -> str:
    return npm_registry(settings.environ) if kind == "npm" else settings.environ.get("PIP_INDEX_URL") or _PYPI


def registry_hosts(kind: str, settings: Settings) -> tuple[str, ...]:
    try:
        url = urlsplit(_registry(kind, settings))
        host = normalize_rule(join_authority(url.hostname or "", url.port))
    except ValueError as error:
        variable = "npm_config_registry" if kind == "npm" else "PIP_INDEX_URL"
        raise InputError(f"{variable} is not the URL of a registry.", "Correct it, or unset it.") from error
    return (host, "files.pythonhosted.org") if host == "pypi.org" else (host,)


def install_dependencies(plugin: Plugin, settings: Settings, run: Callable[[Job], None]) -> Plugin:
    """`plugin` is a staged copy. `run` runs a job in a sandbox, and has ended that when it returns."""
    declared = declared_dependencies(plugin)
    targets: dict[str, list[Dependencies]] = {}
    for found in declared:
        _check(found, plugin)
        targets.setdefault(packages_folder(found.file), []).append(found)
    for number, (target, group) in enumerate(targets.items()):
        folder, label = plugin.root.with_name(f"packages-{number}"), ", ".join(it.file for it in group)
        folder.mkdir()
        settings.progress(f"Installing the packages in {label}")
        command, made = _prepare(plugin, group, folder)
        kind = group[0].kind
        run(
            Job(
                plugin.name,
                label,
                folder,
                command,
                _variables(kind, folder, settings),
                registry_hosts(kind, settings),
            )
        )
        writer = TreeWriter(plugin.root / target, f"What {label} installs", fold_case=False, bounds=_BOUNDS)
        if (folder / made).is_dir() and not (folder / made).is_symlink():
            FolderCopy(folder / made, folder / made, writer, left_out=frozenset()).run()
    return _with_installed(plugin, declared)


def _with_installed(plugin: Plugin, declared: list[Dependencies]) -> Plugin:
    return replace(plugin, record=replace(plugin.record, dependencies=tuple(it.file for it in declared)))


def _check(found: Dependencies, plugin: Plugin) -> None:
    fix = "Install the plugin without its packages, or ask its author to ship them in it."
    for package in found.packages:
        if not _FROM_REGISTRY[found.kind].fullmatch(package) or "\n" in package:
            raise InputError(f"{found.file}: {package[:200]!r} is not a package in a registry.", fix)
    if os.path.lexists(plugin.root / packages_folder(found.file)):
        raise InputError(f"The plugin already has {packages_folder(found.file)}, where packages go.", fix)


def _prepare(plugin: Plugin, group: list[Dependencies], folder: Path) -> tuple[str, str]:
    """Write the package manager's input. Returns its command, and the folder that this fills."""
    if group[0].kind == "python":
        lines = (f"{package}\n" for found in group for package in found.packages)
        (folder / "requirements.txt").write_text("".join(lines), encoding="utf-8")
        return _PIP, "site"
    manifest, *locks = (plugin.root / name for name in group[0].inputs)
    document = read_json(manifest)
    assert isinstance(document, dict)
    (folder / "package.json").write_text(
        json.dumps({key: document[key] for key in NPM_GROUPS if key in document})
    )
    for lock in locks:
        shutil.copyfile(lock, folder / lock.name)
    return _NPM, "node_modules"


def _variables(kind: str, folder: Path, settings: Settings) -> dict[str, str]:
    names = ("npm_config_registry", "NODE_EXTRA_CA_CERTS") if kind == "npm" else ("PIP_INDEX_URL", "PIP_CERT")
    env = {names[0]: _registry(kind, settings)}
    if kind == "python" and env[names[0]].startswith("http://"):
        env["PIP_TRUSTED_HOST"] = urlsplit(env[names[0]]).hostname or ""
    if certificates := settings.environ.get(names[1]) or settings.environ.get("SSL_CERT_FILE"):
        (folder / "ca.pem").write_bytes(read_bytes(settings.path(certificates)))
        env[names[1]] = f"{JOB_FOLDER}/ca.pem"
    return env


def carry_over(old: Plugin, new: Plugin) -> Plugin:
    """Give a staged copy the installed one's packages, if it declares the very same."""
    declared = declared_dependencies(new)
    if not old.record.dependencies or declared != declared_dependencies(old):
        return new
    locks = (name for found in declared if found.kind == "npm" for name in found.inputs[1:])
    folders = {packages_folder(found.file) for found in declared}
    if any(old.record.files[name] != new.record.files[name] for name in locks) or any(
        os.path.lexists(new.root / folder) for folder in folders
    ):
        return new
    for folder in folders:
        shutil.copytree(old.root / folder, new.root / folder, symlinks=True)
    return _with_installed(new, declared)
