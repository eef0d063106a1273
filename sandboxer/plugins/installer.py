"""Fetching plugins into a staging folder, and making a reviewed one the installed one."""

import fcntl
import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from sandboxer.cancellation import Cancellation
from sandboxer.errors import InputError
from sandboxer.folders import remove_tree, scratch_folder
from sandboxer.plugins.code import Code
from sandboxer.plugins.contents import read_contents
from sandboxer.plugins.fetch.fetcher import Fetcher
from sandboxer.plugins.front_matter import front_matter_hooks
from sandboxer.plugins.options import check_values
from sandboxer.plugins.record import Origin, Record
from sandboxer.plugins.registry import Plugin, Plugins
from sandboxer.plugins.tree import digest_of
from sandboxer.settings import Settings
from sandboxer.sources.source import PROJECT, USER
from sandboxer.store import Store
from sandboxer.store.plugins import PluginRow

KEPT_SECONDS = 24 * 3600
"""How long a replaced copy stays, for runs under way and for conversations that were told its path."""

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


def checked_name(name: str) -> str:
    """Names go into paths, labels and commands. They are in lower case, since a Mac's paths have no case."""
    fix = "Give it another with --name."
    if not name.isascii() or not _NAME.fullmatch(name.lower()):
        rule = "a name has up to 64 letters, digits, dots, hyphens and underscores, and starts with no sign"
        raise InputError(f"A plugin can't be named {name[:100]!r}: {rule}.", fix)
    if name.lower() in (PROJECT, USER):
        raise InputError(f"A plugin can't be named {name!r}, which stands for your own hooks.", fix)
    return name.lower()


def _name_from(folder: str) -> str:
    plain = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.]+", "-", plain).strip("-._")[:64] or folder


class Installer:
    def __init__(self, store: Store, settings: Settings, cancellation: Cancellation | None = None) -> None:
        self.plugins = Plugins(store)
        self._table = self.plugins.table
        self._settings = settings
        self._cancellation = cancellation or Cancellation()

    @contextmanager
    def staged(self, origin: Origin, name: str | None = None) -> Iterator[Plugin]:
        """A private copy of the plugin. This copy is reviewed, and `install` moves it into place."""
        self.plugins.folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(self.plugins.folder.parent) as scratch:
            try:
                plugin = self._stage(origin, name, scratch)
            except InputError as error:
                message = re.sub(rf"{re.escape(str(scratch))}/[\w-]+/", "", error.message)
                raise InputError(message, error.fix) from error
            yield plugin

    def _stage(self, origin: Origin, name: str | None, scratch: Path) -> Plugin:
        root = scratch / "plugin"
        record, folder = Fetcher(scratch, self._settings, self._cancellation).fetch(origin, root)
        contents = read_contents(root, record.entry)
        name = checked_name(name or record.origin.entry or str(contents.field("name") or _name_from(folder)))
        in_skills = front_matter_hooks(root, record.files)
        record = replace(
            record,
            version=str(contents.field("version") or "") or None,
            reads_transcript=Code(root, record.files).reads_transcript([*contents.hooks, *in_skills]),
            front_matter=tuple(dict.fromkeys(str(hook.file.relative_to(root)) for hook in in_skills)),
        )
        return Plugin(
            name, digest_of(record.files, record.entry and record.entry.definition), record, contents
        )

    def with_options(self, plugin: Plugin, given: Mapping[str, str], before: Record | None = None) -> Plugin:
        """The plugin with the options of the record `before`, and then those given. A blank value unsets."""
        before, declared = before or plugin.record, plugin.contents.options
        values = before.options | check_values(given, declared, self._settings)
        values = {key: value for key, value in values.items() if value and key in declared}
        sensitive = tuple(key for key in values if key in before.sensitive or declared[key].sensitive)
        return replace(plugin, record=replace(plugin.record, options=values, sensitive=sensitive))

    def install(
        self, plugin: Plugin, replacing: PluginRow | None, *, system: bool = False, keep_grants: bool = False
    ) -> None:
        """`replacing` is what the user saw as installed. The plugin stays enabled or disabled as that was."""
        with self._locked():
            self._expect(plugin.name, replacing)
            if not replacing:
                self._delete_private_folders(plugin.name)
            record = replace(plugin.record, folder=self._move_in(plugin))
            enabled, system = (replacing.enabled, system or replacing.system) if replacing else (True, system)
            row = PluginRow(plugin.name, plugin.digest, enabled, system, time.time(), record.as_json())
            self._retire(replacing)
            self._table.put(plugin.name, row, keep_grants=keep_grants)

    def reconfigure(self, plugin: Plugin, row: PluginRow, *, system: bool = False) -> None:
        """Keep the installed copy, and take the origin and options of a staged one with the same digest."""
        kept = {key: row.record[key] for key in ("folder", "dependencies")}
        new = replace(row, system=system or row.system, record=plugin.record.as_json() | kept)
        with self._locked():
            self._expect(row.name, row)
            self._table.put(row.name, new)

    def _expect(self, name: str, row: PluginRow | None) -> None:
        if self._table.find(name) != row:
            raise InputError(f"Another command changed {name} meanwhile.", "Run this one again.")

    def _move_in(self, plugin: Plugin) -> str:
        """A copy is never changed in place: a warm sandbox may have it mounted."""
        parent = self.plugins.folder / plugin.name
        parent.mkdir(exist_ok=True)
        names = (plugin.digest[:12] + (f"-{number}" if number > 1 else "") for number in count(1))
        target = next(parent / name for name in names if not os.path.lexists(parent / name))
        plugin.root.chmod(0o755)
        plugin.root.rename(target)
        return target.name

    def edit(self, name: str, change: Callable[[PluginRow], PluginRow]) -> None:
        with self._locked():
            row = change(self._table.get(name))
            self._table.put(row.name, row)

    def configure(self, name: str, given: Mapping[str, str]) -> None:
        def change(row: PluginRow) -> PluginRow:
            return replace(row, record=self.with_options(self.plugins.load(row), given).record.as_json())

        self.edit(name, change)

    def removable(self, name: str) -> PluginRow:
        row = self._table.get(name)
        if row.system:
            raise InputError(
                f"{row.name} is a system plugin, which can't be removed.",
                "Ask whoever set up this machine. `sandboxer plugin disable` stops its hooks.",
            )
        return row

    def remove(self, name: str) -> None:
        with self._locked():
            row = self.removable(name)
            self._retire(row)
            self._table.put(row.name, None)
            self._delete_private_folders(row.name)

    def _retire(self, row: PluginRow | None) -> None:
        """A copy's age counts from when it was last in use."""
        if row:
            with suppress(FileNotFoundError):
                os.utime(self.plugins.root(row))

    def _delete_private_folders(self, name: str) -> None:
        for project in (self._settings.home / "sandboxes").glob("*"):
            if project.is_dir() and not project.is_symlink():
                remove_tree(project / name)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """One change at a time, each followed by the collection of old copies."""
        self.plugins.folder.mkdir(exist_ok=True)
        with open(self.plugins.folder / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
            self._collect()

    def _collect(self) -> None:
        in_use = {self.plugins.root(row) for row in self._table.all()}
        for copy in list(self.plugins.folder.glob("*/*")):
            with suppress(OSError):
                if copy not in in_use and time.time() - copy.lstat().st_mtime > KEPT_SECONDS:
                    remove_tree(copy)
                    copy.parent.rmdir()
