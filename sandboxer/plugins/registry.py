"""The installed plugins as sources of hooks."""

from dataclasses import dataclass
from pathlib import Path

from sandboxer.errors import InputError
from sandboxer.hooks import Hook, Problem
from sandboxer.plugins.contents import Contents, read_contents
from sandboxer.plugins.front_matter import front_matter_hooks
from sandboxer.plugins.options import with_defaults
from sandboxer.plugins.record import PYTHON_FOLDER, Record, packages_folder, plugins_folder
from sandboxer.plugins.tree import first_damaged
from sandboxer.sources.source import Package, Source
from sandboxer.store import Store
from sandboxer.store.plugins import PluginRow, PluginTable


@dataclass(frozen=True)
class Plugin:
    """A complete copy of a plugin: an installed one, or one that has only been fetched."""

    name: str
    digest: str
    record: Record
    contents: Contents

    @property
    def root(self) -> Path:
        return self.contents.root

    @property
    def options(self) -> dict[str, str]:
        return with_defaults(self.record.options, self.contents.options)

    @property
    def relayed_hooks(self) -> list[Hook]:
        return front_matter_hooks(self.root, self.record.front_matter)

    def is_sensitive(self, key: str) -> bool:
        return key in self.record.sensitive or self.contents.options[key].sensitive

    def source(self, agent: str | None = None) -> Source:
        dialects, options = self.contents.chosen(agent), self.options
        files = [self.contents.dialects[dialect] for dialect in dialects]
        # Gemini hands each setting to its hooks as the variable of that name.
        env = dict(options) if "gemini" in dialects else {}
        if PYTHON_FOLDER in map(packages_folder, self.record.dependencies):
            env["PYTHONPATH"] = str(self.root / PYTHON_FOLDER)
        secrets = tuple(value for key, value in options.items() if value and self.is_sensitive(key))
        declared = self.contents.options
        paths = tuple((key, path) for key, value in options.items() for path in declared[key].paths(value))
        relayed = self.relayed_hooks if agent == "claude" else []
        return Source(
            self.name,
            (*(hook for file in files for hook in file.hooks), *relayed),
            (*(problem for file in files for problem in file.problems), *self.problems),
            Package(self.root, self.digest, self.record.reads_transcript, options, secrets, env, paths),
        )

    @property
    def problems(self) -> list[Problem]:
        """Those that concern every dialect."""
        options = self.options
        unset = [
            Problem(
                self.root,
                f"option {key}",
                "is required, and has no value.",
                f"sandboxer plugin configure {self.name} {key}=VALUE",
                lost=False,
            )
            for key, option in self.contents.options.items()
            if option.required and not options.get(key)
        ]
        return [*self.contents.problems, *unset]


class Plugins:
    def __init__(self, store: Store) -> None:
        self.table = PluginTable(store.database)
        self.folder = plugins_folder(store.home)

    def sources(self, agent: str | None) -> tuple[Source, ...]:
        """The enabled plugins, by name."""
        return tuple(self._source(row, agent) for row in self.table.all() if row.enabled)

    def source(self, name: str, agent: str | None = None) -> Source:
        return self._source(self.table.get(name), agent)

    def root(self, row: PluginRow) -> Path:
        return self.folder / row.name / str(row.record["folder"])

    def load(self, row: PluginRow) -> Plugin:
        """Raises `InputError` if the copy is not what was installed."""
        record, root = Record.of(row), self.root(row)
        gone = (name for name in map(packages_folder, record.dependencies) if not (root / name).is_dir())
        if name := first_damaged(root, record.files, row.installed_at) or next(gone, None):
            cause = f"{name} is missing or has changed" if root.is_dir() else "its folder is gone"
            raise InputError(
                f"The installed copy of {row.name} is damaged ({cause}), so none of its hooks run.",
                f"sandboxer plugin update {row.name}",
            )
        return Plugin(row.name, row.digest, record, read_contents(root, record.entry))

    def _source(self, row: PluginRow, agent: str | None) -> Source:
        try:
            return self.load(row).source(agent)
        except InputError as error:
            problem = Problem(self.root(row), "", error.message, error.fix)
        except OSError as error:
            problem = Problem(self.root(row), "", f"can't be read: {error.strerror}.")
        return Source(row.name, (), (problem,), Package(self.root(row), row.digest))
