"""A project's ignore rules. They are read here, since git would also obey the repository's config."""

import os
from pathlib import Path

from pathspec import GitIgnoreSpec

from sandboxer import locations
from sandboxer.documents import decode, read_bytes
from sandboxer.errors import InputError
from sandboxer.settings import Settings
from sandboxer.workspace import gitconfig
from sandboxer.workspace.git import repository_around
from sandboxer.workspace.paths import Stamp, probe, relative

IGNORE_FILE = ".gitignore"

_Rules = list[tuple[str, GitIgnoreSpec]]


class Ignoring:
    def __init__(self, root: str, settings: Settings) -> None:
        repository = repository_around(root)
        self._top = repository.top if repository else root
        self._settings = settings
        config = settings.environ.get("XDG_CONFIG_HOME") or f"{settings.user_home}/.config"
        configs = [f"{config}/git/config", f"{settings.user_home}/.gitconfig"]
        configs += [f"{repository.common}/config"] if repository else []
        texts = {path: text for it in configs for path, text in gitconfig.with_includes(it).items()}
        named = [
            (path, locations.expand(file, settings.environ, self._top))
            for path, text in texts.items()
            for file in filter(None, gitconfig.values(text, "core", "excludesfile"))
        ]
        # An include's condition may not hold, so its file only adds to the usual one.
        files = [f"{config}/git/ignore", *(file for path, file in named if path in configs)][-1:]
        files += [file for path, file in named if path not in configs]
        cases = [it.lower() for text in texts.values() for it in gitconfig.values(text, "core", "ignorecase")]
        self._fold = str.lower if cases and cases[-1] in ("true", "yes", "on", "1", "") else str
        files += [f"{repository.common}/info/exclude"] if repository else []
        above = (
            f"{folder}/{IGNORE_FILE}" for folder in Path(root).parents if folder.is_relative_to(self._top)
        )
        self._outer = {path: probe(path) for path in (*configs, *files, *above)}
        self._stamps: dict[str, Stamp] = {}
        self._general = [rule for file in reversed(files) for rule in self._read(file, self._top)]
        self._rules: dict[str, _Rules] = {}

    def is_current(self, file: str | None = None) -> bool:
        """Whether this ignore file in the project is as it was read or, with none, all those outside it."""
        if file is None:
            return all(probe(path) == stamp for path, stamp in self._outer.items())
        return file not in self._stamps or self._stamps[file] == probe(file)

    def forget(self, top: str) -> None:
        """Have the rules of a folder, and of all below it, read again."""
        for folder in [folder for folder in self._rules if relative(folder, top) is not None]:
            del self._rules[folder], self._stamps[f"{folder}/{IGNORE_FILE}"]

    def covers(self, path: str, *, folder: bool) -> bool:
        """Whether a path in the project is ignored, given that the folder which holds it is not."""
        parent, name = os.path.split(path)
        if name == ".git" or path == str(self._settings.home):
            return True
        for base, spec in self._rules_in(parent):
            verdict = spec.check_file(self._fold(path[len(base) + 1 :]) + "/" * folder).include
            if verdict is not None:
                return verdict
        return False

    def _rules_in(self, folder: str) -> _Rules:
        """The nearest first, as those win."""
        if folder not in self._rules:
            outer = self._general if folder == self._top else self._rules_in(os.path.dirname(folder))
            self._rules[folder] = self._read(f"{folder}/{IGNORE_FILE}", folder) + outer
        return self._rules[folder]

    def _read(self, file: str, base: str) -> _Rules:
        self._stamps[file] = probe(file)
        if not os.path.isfile(file):
            return []
        try:
            # To git these are bytes, so a comment in Latin-1 must not void the rules.
            lines = decode(read_bytes(Path(file)), file, "surrogateescape").splitlines()
        except InputError as error:
            self._settings.progress(f"Not followed: {error.message}")
            return []
        return [(base, GitIgnoreSpec.from_lines(filter(_is_pattern, map(self._fold, lines))))]


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
