"""Finding the files that a hook's command names, without running it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from sandboxer.hooks import Hook

_VARIABLE = re.compile(r"\$\{(\w+)(?::?-[^}]{0,200}+)?\}|\$(\w+)|^(~)(?=/)")
_PROJECT_ROOT = re.compile(r"\$\(git rev-parse --show-toplevel[^)]{0,200}\)")
# Not `shlex`, whose time grows with the square of a word's length. A comment matches as an empty word.
_QUOTING = re.compile(r"""'([^']*+)'|"((?:[^"\\]|\\.)*+)"?|\\(.)""", re.DOTALL)
_WORD = re.compile(r"""\#[^\n]*+|((?:[^\s();<>|&'"\\]++|'[^']*+'|"(?:[^"\\]|\\.)*+"?|\\.)++)""", re.DOTALL)
_LONGEST_PATH = 4096
_TRANSCRIPT = re.compile(rb"transcript[_-]?path", re.IGNORECASE)
_LARGEST_SCANNED = 32 * 2**20


def _unquoted(match: re.Match[str]) -> str:
    return match[1] or match[3] or re.sub(r'\\(["\\])', r"\1", match[2] or "")


def _words(hook: Hook) -> list[str]:
    if hook.args is not None:
        return [hook.command, *hook.args]
    # A command substitution here nearly always finds the project's root.
    command = _PROJECT_ROOT.sub("$CLAUDE_PROJECT_DIR", hook.command).replace("${/}", "/")
    words = [_QUOTING.sub(_unquoted, word) for word in _WORD.findall(command) if word]
    # A word with spaces may be a command itself, as in `bash -c "node x.js"`.
    return words + [part.strip("\"';") for word in words if " " in word for part in word.split()]


def named_files(
    hook: Hook, variables: Mapping[str, str], cwd: Path, find: Callable[[str], Path] = Path
) -> list[Path]:
    """Existing files in a command's words. `~` stands for the variable `HOME`; `find` locates a path."""

    def value(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2] or "HOME", match[0])

    words = (word for word in dict.fromkeys(_words(hook)) if len(word) < _LONGEST_PATH)
    paths = (os.path.normpath(os.path.join(cwd, _VARIABLE.sub(value, word))) for word in words)
    return [path for path in map(find, dict.fromkeys(paths)) if os.path.isfile(path)]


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
