"""A project's ignore rules. They are read here, since git would also obey the repository's config."""

import os
from pathlib import Path

from pathspec import GitIgnoreSpec

from sandboxer.documents import decode, read_bytes
from sandboxer.errors import InputError
from sandboxer.settings import Settings
from sandboxer.workspace.git import repository_around

IGNORE_FILE = ".gitignore"

_Rules = list[tuple[str, GitIgnoreSpec]]


class Ignoring:
    def __init__(self, root: str, settings: Settings) -> None:
        repository = repository_around(root)
        self._top = repository.top if repository else root
        self._settings = settings
        config = settings.environ.get("XDG_CONFIG_HOME") or f"{settings.user_home}/.config"
        files = [f"{config}/git/ignore", *([f"{repository.common}/info/exclude"] if repository else ())]
        self._general = [rule for file in reversed(files) for rule in self._read(file, self._top)]
        self._rules: dict[str, _Rules] = {}

    def covers(self, path: str, *, folder: bool) -> bool:
        """Whether a path in the project is ignored, given that the folder which holds it is not."""
        parent, name = os.path.split(path)
        if name == ".git" or path == str(self._settings.home):
            return True
        for base, spec in self._rules_in(parent):
            verdict = spec.check_file(path[len(base) + 1 :] + "/" * folder).include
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
        if not os.path.isfile(file):
            return []
        try:
            lines = decode(read_bytes(Path(file)), file).splitlines()
        except InputError as error:
            self._settings.progress(f"Not followed: {error.message}")
            return []
        return [(base, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
