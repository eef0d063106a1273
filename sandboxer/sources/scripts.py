"""Finding the files that a hook's command names, without running it."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandboxer.hooks import Hook

_VARIABLE = re.compile(r"\$\{(\w+)(?::?-[^}]*)?\}|\$(\w+)|^(~)(?=/)")
_TRANSCRIPT = re.compile(rb"transcript[_-]?path", re.IGNORECASE)
_LARGEST_SCANNED = 32 * 2**20


def _words(hook: Hook) -> list[str]:
    if hook.args is not None:
        return [hook.command, *hook.args]
    # A command substitution here nearly always finds the project's root.
    command = re.sub(r"\$\(git rev-parse --show-toplevel[^)]*\)", "$CLAUDE_PROJECT_DIR", hook.command)
    lexer = shlex.shlex(command.replace("${/}", "/"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    # A word with spaces may be a command itself, as in `bash -c "node x.js"`.
    return words + [part.strip("\"';") for word in words if " " in word for part in word.split()]


def named_files(hook: Hook, variables: Mapping[str, str], cwd: Path) -> list[Path]:
    """Existing files in a command's words. `~` stands for the variable `HOME`."""

    def value(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2] or "HOME", match[0])

    paths = (os.path.normpath(cwd / _VARIABLE.sub(value, word)) for word in _words(hook))
    return [Path(path) for path in dict.fromkeys(paths) if os.path.isfile(path)]


def mentions_transcript(hooks: Iterable[Hook], files: Iterable[Path]) -> bool:
    if any(_TRANSCRIPT.search(hook.label.encode(errors="replace")) for hook in hooks):
        return True
    return any(_TRANSCRIPT.search(head(path)) for path in files)


def head(path: Path) -> bytes:
    """A file's content up to a size that no script passes; nothing if it can't be read."""
    try:
        with path.open("rb") as file:
            return file.read(_LARGEST_SCANNED)
    except OSError:
        return b""
