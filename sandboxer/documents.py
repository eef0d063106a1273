"""The one place where bytes become data, and where files are replaced."""

import errno
import json
import os
import re
import stat
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic_core
import rapidjson

from sandboxer.errors import InputError

MAX_FILE_BYTES = 4 * 2**20
MAX_DEPTH = 64

# Escaped backslashes and whole pairs are consumed first, so that only a lone half is left over.
_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
# tomllib's time and memory grow with the square of the parts in a dotted key, so it must not see a long one.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_DEPTH + 1}}}", re.MULTILINE)


class Repeating(dict[str, Any]):
    """A JSON object that has some key twice. As in the agents, the last value counts; `pairs` has all."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def all_pairs(value: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    """An object's members as the file has them, repeated keys included."""
    return value.pairs if isinstance(value, Repeating) else value.items()


class _Decoder(rapidjson.Decoder):
    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        return members if len(members) == len(pairs) else Repeating(pairs)


def decode(data: bytes | bytearray, name: str, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}: line {line} is not {error.encoding.upper()} text.", "Save it as UTF-8."
        ) from error


def parse_json(data: bytes, name: str) -> object:
    """Strict JSON, as programs write it."""
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False)
    except ValueError:
        # JavaScript writes half a surrogate pair whenever it cuts a string inside an emoji.
        text = _SURROGATE.sub(lambda found: found[1] or r"\ufffd", decode(data, name))
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "it nests more than 200 levels deep")
        raise InputError(f"{name} is not valid JSON: {cause}.") from error


def parse_saved_json(text: str, name: str) -> object:
    """JSON as people write it, with comments and trailing commas. A blank text is an empty object."""
    decoder = _Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    if "\0" in text:  # The parser would take it for the end of the text.
        raise _syntax_error(name, text[: text.index("\0")], "There is a NUL character.")
    try:
        return _within_depth(decoder(text), name)
    except RecursionError as error:
        raise _too_deep(name) from error
    except ValueError as error:
        if isinstance(error, InputError):
            raise
        found = re.match(r"Parse error at offset (\d+): (.*)", str(error))
        if not found:
            raise InputError(f"{name} is not valid JSON: {error}") from error
        if found[2] == "The document is empty.":
            return {}
        raise _syntax_error(name, text.encode()[: int(found[1])].decode(errors="ignore"), found[2]) from error


def _syntax_error(name: str, before: str, cause: str) -> InputError:
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    return InputError(
        f"{name} is not valid JSON at line {line}, column {column}: {cause}", "Correct that line."
    )


def _too_deep(name: str) -> InputError:
    return InputError(f"{name} nests more than {MAX_DEPTH} levels deep.")


def _within_depth(document: Any, name: str) -> Any:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return document
        level = []
        for value in containers:
            level += value if isinstance(value, list) else [member for _, member in all_pairs(value)]
    raise _too_deep(name)


def read_bytes(path: Path) -> bytes:
    """A regular file of at most `MAX_FILE_BYTES`. Opening never waits, even on a FIFO."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise InputError(f"{path} is not a regular file.")
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        fix = "Check the path." if error.errno == errno.ENOENT else None
        raise InputError(f"{path} can't be read: {error.strerror}.", fix) from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    return data


def read_text(path: Path) -> str:
    """The file's text, with line ends as they are."""
    return decode(read_bytes(path), str(path))


def read_json(path: Path) -> object:
    return parse_saved_json(read_text(path), str(path))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if _LONG_KEY.search(text):
        raise _too_deep(str(path))
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Correct that line.") from error
    except RecursionError as error:
        raise _too_deep(str(path)) from error
    _within_depth(document, str(path))
    return document


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file, or the one that it links to, so that a reader sees all of the old or all of the new."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb") as file:
            try:
                _copy_access(target, file.fileno())
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}.") from error


def _copy_access(original: Path, descriptor: int) -> None:
    if original.exists():
        status = original.stat()
        if os.geteuid() == 0:
            os.fchown(descriptor, status.st_uid, status.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
