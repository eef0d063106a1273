"""From an origin to a private copy of one plugin."""

import base64
import hashlib
import os
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from sandboxer.cancellation import Cancellation
from sandboxer.documents import parse_json
from sandboxer.errors import InputError
from sandboxer.plugins.fetch import npm
from sandboxer.plugins.fetch.archives import unpack
from sandboxer.plugins.fetch.download import download
from sandboxer.plugins.fetch.folders import FolderCopy
from sandboxer.plugins.fetch.git import Repository
from sandboxer.plugins.fetch.locations import describe, is_archive_url, is_local, last_name, shown
from sandboxer.plugins.fetch.marketplaces import (
    Listed,
    choose_entry,
    is_marketplace,
    marketplace_root,
    read_marketplace,
)
from sandboxer.plugins.fetch.writer import TreeWriter
from sandboxer.plugins.manifests import has_manifest, is_plugin, plugin_around
from sandboxer.plugins.record import Origin, Record
from sandboxer.plugins.tree import inside
from sandboxer.settings import Settings


@dataclass(frozen=True, slots=True)
class _Place:
    """A folder in what was fetched."""

    top: Path
    folder: Path
    name: str
    fetched: str | None = None
    submodules: tuple[Path, ...] = ()

    def below(self, relative: str | None, label: str) -> "_Place":
        if not relative:
            return self
        folder = inside(self.top, f"{self.folder}/{relative}")
        if not folder or relative.startswith("/") or not os.path.isdir(folder):
            raise InputError(f"{relative[:200]!r} is not a folder inside {label}.")
        return self if folder == self.folder else replace(self, folder=folder, name=folder.name)


class Fetcher:
    def __init__(self, scratch: Path, settings: Settings, cancellation: Cancellation) -> None:
        self._paths = (scratch / f"fetch-{number}" for number in count())
        self._settings = settings
        self._cancellation = cancellation

    def fetch(self, origin: Origin, target: Path) -> tuple[Record, str]:
        """Copy the plugin to `target`. Also returns a name for it, in case it has none."""
        label = describe(replace(origin, entry=None))
        place = self._get(origin).below(origin.subdir, shown(origin.location))
        listed = None
        if origin.entry or (is_marketplace(place.folder) and not has_manifest(place.folder)):
            listed = choose_entry(read_marketplace(place.folder), origin.entry, label)
            origin = replace(origin, entry=listed.name)
            place = self._follow(listed, place, local=is_local(origin.location))
        elif not is_plugin(place.folder):
            raise InputError(
                f"{label} holds no plugin: it has no manifest, hooks/hooks.json or marketplace.json.",
                "Name the plugin's folder, with --subdir if it is inside a repository or an archive.",
            )
        writer = TreeWriter(target, label)
        notes = FolderCopy(place.folder, place.top, writer, skip=self._own_folder(place)).run()
        notes += [
            f"{path.relative_to(place.folder)} is empty: submodules are not fetched."
            for path in place.submodules
            if path.is_relative_to(place.folder)
        ]
        entry = listed.entry if listed else None
        return Record(origin, writer.files, entry, place.fetched, notes=tuple(notes)), place.name

    def _own_folder(self, place: _Place) -> Path | None:
        """sandboxer's state, if it lies inside the user's folder."""
        return self._settings.home if self._settings.home.is_relative_to(place.top) else None

    def _get(self, origin: Origin) -> _Place:
        location, path = origin.location, Path(origin.location)
        if not path.is_absolute():
            is_archive = is_archive_url(location)
        elif not path.exists():
            raise InputError(f"{path} no longer exists.", "Name the plugin's source again.")
        elif (root := plugin_around(path)) and not (origin.subdir or (path / ".claude-plugin").exists()):
            raise InputError(f"{path} is only a part of a plugin.", f"Name the plugin's folder: {root}")
        elif path.is_dir() and not origin.ref and not _is_bare_repository(path):
            return _Place(path, path, path.name)
        else:
            is_archive = not path.is_dir()
        if not is_archive:
            return self._git(location, origin.ref)
        if origin.ref:
            raise InputError(f"{shown(location)} is not a repository, so it has no ref.", "Leave out --ref.")
        if not path.is_absolute():
            return self._archive(self._download(location), location, origin.subdir)
        if root := marketplace_root(path):
            return _Place(root, root, root.name)
        if not path.is_file():
            raise InputError(f"{path} is neither a folder nor an archive.")
        return self._archive(path, location, origin.subdir)

    def _git(self, url: str, ref: str | None) -> _Place:
        self._settings.progress(f"Fetching {shown(url)}")
        repository = Repository(next(self._paths), self._settings, self._cancellation)
        commit = repository.fetch(url, ref)
        # Only the plugin's own files need names that work everywhere.
        writer = TreeWriter(next(self._paths), shown(url), fold_case=False)
        submodules = tuple(writer.root / name for name in repository.export(commit, writer))
        return _Place(writer.root, writer.root, last_name(url), f"commit {commit}", submodules)

    def _download(self, url: str, accept: str = "*/*") -> Path:
        self._settings.progress(f"Downloading {shown(url)}")
        path = next(self._paths)
        download(url, path, self._settings, self._cancellation, accept)
        return path

    def _archive(self, path: Path, location: str, subdir: str | None = None) -> _Place:
        writer = TreeWriter(next(self._paths), shown(location))
        unpack(path, writer)
        top = writer.root
        # Most archives wrap everything in one folder, and Finder adds its own files beside that.
        names = [name for name in os.listdir(top) if not name.startswith(("__MACOSX", "._", ".DS_Store"))]
        wrapper = top / names[0] if len(names) == 1 else top
        named = subdir is not None and os.path.isdir(top / subdir)
        if wrapper.is_dir() and not (named or wrapper.is_symlink() or is_plugin(top) or is_marketplace(top)):
            top = wrapper
        return _Place(top, top, last_name(location), f"archive sha256:{_hash(path, 'sha256').hex()}")

    def _follow(self, listed: Listed, marketplace: _Place, *, local: bool) -> _Place:
        if listed.folder is not None:
            return marketplace.below(listed.folder, f"the marketplace, as {listed.entry.file} has it")
        fields = listed.remote_source()
        kind, url = fields["source"], fields["url"]
        if is_local(url) and not local:
            raise listed.refusal("points at this machine, though its marketplace is elsewhere")
        if kind == "npm":
            url = npm.package_url(url or npm.npm_registry(self._settings.environ), fields["package"])
            return self._npm(url, fields["package"], fields.get("version") or "latest")
        if kind == "archive":
            path = self._download(url)
            if "sha256" in fields and _hash(path, "sha256").hex() != fields["sha256"].lower():
                raise listed.refusal(f"gives a sha256 that {shown(url)} does not have")
            place = self._archive(path, url)
        else:
            place = self._git(url, fields.get("sha") or fields.get("ref"))
            if not f"{place.fetched}".startswith(f"commit {fields.get('sha', '').lower()}"):
                raise listed.refusal(f"pins the commit {fields['sha']}, but the server gave another")
        return replace(place.below(fields.get("path"), shown(url)), fetched=f"{shown(url)}, {place.fetched}")

    def _npm(self, url: str, package: str, wanted: str) -> _Place:
        listing = parse_json(self._download(url, npm.ABBREVIATED).read_bytes(), shown(url))
        version, archive, integrity = npm.choose_release(listing, package, wanted)
        if is_local(archive) and not is_local(url):
            raise InputError(f"{shown(url)} points at this machine, which is refused.")
        path = self._download(archive)
        actual = f"sha512-{base64.b64encode(_hash(path, 'sha512')).decode()}"
        if "sha512-" in str(integrity) and actual not in str(integrity).split():
            raise InputError(f"{shown(archive)} does not have the hash that its registry gives.")
        return replace(self._archive(path, archive), fetched=f"{shown(url)}, version {version}")


def _is_bare_repository(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def _hash(path: Path, algorithm: str) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).digest()
