"""Hook formats. Each dialect reads its files, feeds its hooks and reads their replies."""

from pathlib import Path

from sandboxer.dialects.base import Dialect
from sandboxer.dialects.claude import Claude
from sandboxer.dialects.codex import Codex
from sandboxer.dialects.copilot import Copilot
from sandboxer.dialects.cursor import Cursor
from sandboxer.dialects.detection import detect
from sandboxer.dialects.gemini import Gemini
from sandboxer.dialects.ghast import Ghast
from sandboxer.dialects.lyna import Lyna
from sandboxer.documents import read_json, read_toml
from sandboxer.errors import InputError
from sandboxer.hooks import HookFile

__all__ = ["DIALECTS", "Dialect", "read_hook_file"]

_ALL: tuple[Dialect, ...] = (Lyna(), Claude(), Codex(), Ghast(), Gemini(), Cursor(), Copilot())
DIALECTS = {dialect.name: dialect for dialect in _ALL}


def read_hook_file(path: Path, dialect: str | None = None) -> HookFile:
    """Raises `InputError` only if the file as a whole can't be read."""
    if dialect is not None and dialect.lower() not in DIALECTS:
        raise InputError(f"There is no dialect named {dialect!r}.", f"Use one of {', '.join(DIALECTS)}.")
    document = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path)
    if not isinstance(document, dict | list):
        raise InputError(f"{path} holds a single value, not hooks.", 'Write an object with a "hooks" key.')
    return DIALECTS[(dialect or detect(path, document)).lower()].read(document, path)
