"""What is remembered of an installed plugin."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sandboxer.plugins.manifests import Entry
from sandboxer.plugins.tree import File, Listing
from sandboxer.store.plugins import PluginRow

PYTHON_FOLDER = ".sandboxer-python"
"""Inside a copy: the Python packages that were installed for it."""
_TUPLES = ("notes", "front_matter", "dependencies", "sensitive")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where the user said that a plugin comes from."""

    location: str
    """An absolute path or a URL."""
    ref: str | None = None
    subdir: str | None = None
    entry: str | None = None
    """Its name in the marketplace that is at that place."""


@dataclass(frozen=True, slots=True)
class Record:
    origin: Origin
    files: Listing
    entry: Entry | None = None
    fetched: str | None = None
    """What the origin led to, such as a commit."""
    version: str | None = None
    notes: tuple[str, ...] = ()
    """What was left out of the copy, or brought into it."""
    reads_transcript: bool = False
    front_matter: tuple[str, ...] = ()
    """The files that have command hooks in their front matter."""
    folder: str = ""
    """The copy's name in SANDBOXER_HOME/plugins/<plugin>."""
    dependencies: tuple[str, ...] = ()
    """The files whose dependencies are installed in the copy."""
    options: dict[str, str] = field(default_factory=dict)
    sensitive: tuple[str, ...] = ()
    """Options that were sensitive when set, which a later version can't undo."""

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, row: PluginRow) -> "Record":
        saved = row.record
        rebuilt: dict[str, Any] = {
            "origin": Origin(**saved["origin"]),
            "files": {name: File(*file) for name, file in saved["files"].items()},
            "entry": saved["entry"] and Entry(**saved["entry"]),
            **{key: tuple(saved.get(key, ())) for key in _TUPLES},
        }
        return cls(**saved | rebuilt)


def packages_folder(file: str) -> str:
    """Where in a copy the packages go that this file declares."""
    return f"{file.removesuffix('package.json')}node_modules" if file.endswith(".json") else PYTHON_FOLDER


def plugins_folder(home: Path) -> Path:
    return (home / "plugins").resolve()
