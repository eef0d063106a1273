"""Edits a JSON file that a person keeps, and leaves every other byte of it as it was."""

import fcntl
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tree_sitter_json
from tree_sitter import Language, Node, Parser

from sandboxer.documents import decode, parse_saved_json, read_bytes, write_atomically
from sandboxer.errors import InputError

Steps = Sequence[str | int]

_SKIPPED = rb"//[^\n]*+|/\*.*?\*/"
_TRAILING_COMMA = re.compile(
    rb'"(?:[^"\\]|\\.)*+"|' + _SKIPPED + rb"|(,)(?=(?:\s|" + _SKIPPED + rb")*+[\]}])", re.DOTALL
)
_NEXT_COMMA = re.compile(rb"(?:\s|" + _SKIPPED + rb")*+,", re.DOTALL)
_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


class JsonEditor:
    """Each change is to a span of the text. `data` is what the text now says."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'^([ \t]+)["{]', text, re.MULTILINE)
        self._indent = indented[1] if indented else "  "
        self._load(text.encode())

    @property
    def text(self) -> str:
        return self._source.decode()

    def get(self, steps: Steps) -> Any:
        value = self.data
        for step in steps:
            value = value[step]
        return value

    def has_comments(self, steps: Steps) -> bool:
        pending = [_value(self._find(steps))]
        while pending:
            if (node := pending.pop()).type == "comment":
                return True
            pending += node.named_children
        return False

    def set(self, steps: Steps, value: object) -> None:
        """Replace a value, or add it, with any objects that are missing on the way."""
        node = self._root()
        for depth, step in enumerate(steps):
            item = self._item(node, step)
            if item is None:
                for key in reversed(steps[depth + 1 :]):
                    value = {key: value}
                if isinstance(step, int):
                    raise InputError(f"{self.name} has no item {step} there.")
                self._insert(node, value, f"{json.dumps(step, ensure_ascii=False)}: ")
                return
            node = _value(item)
        indent = self._indent_at(node) if b"\n" in self._source.strip() else None
        self._splice((node.start_byte, node.end_byte, self._render(value, indent)))

    def append(self, steps: Steps, value: object) -> None:
        """Add to the end of a list, which is made if it is missing."""
        node = self._root()
        for step in steps:
            if (item := self._item(node, step)) is None:
                self.set(steps, [value])
                return
            node = _value(item)
        if node.type != "array":
            raise InputError(f"{self.name}: {_path(steps)} is not a list.", "Edit the file by hand.")
        self._insert(node, value, "")

    def delete(self, steps: Steps) -> None:
        if not steps:
            raise InputError(f"{self.name} would be left with nothing.", "Delete the file.")
        item, source = self._find(steps), self._source
        container = _value(self._find(steps[:-1]))
        items, start, end = _items(container), item.start_byte, item.end_byte
        cuts = []
        if comma := _NEXT_COMMA.match(source, end):
            if source[end : comma.end() - 1].strip():
                cuts.append((comma.end() - 1, comma.end(), ""))
            else:
                end = comma.end()
        elif len(items) > 1 and (comma := _NEXT_COMMA.match(source, items[-2].end_byte)):
            cuts.append((comma.end() - 1, comma.end(), ""))
        before, after = source[container.start_byte + 1 : start], source[end : container.end_byte - 1]
        if not before.strip() and not after.strip():
            start, end = container.start_byte + 1, container.end_byte - 1
        elif (line := re.match(rb"[ \t]*\r?\n", after)) and before.rstrip(b" \t").endswith(b"\n"):
            start, end = source.rindex(b"\n", 0, start) + 1, end + line.end()
        elif item == items[-1] and b"\n" not in before[len(before.rstrip()) :]:
            start -= len(before) - len(before.rstrip())
        else:
            end += len(after) - len(after.lstrip(b" \t"))
        self._splice((start, end, ""), *cuts)

    def _load(self, source: bytes) -> None:
        self.data: Any = parse_saved_json(source.decode(), self.name)
        self._source = source
        # The grammar knows comments, but neither trailing commas nor `1e+5`. Masking them keeps positions.
        strict = _TRAILING_COMMA.sub(lambda found: b" " if found[1] else found[0], source)
        strict = re.sub(rb"(?<=\d[eE])\+", b"0", strict)
        self._tree = Parser(Language(tree_sitter_json.language())).parse(strict)
        if self._tree.root_node.has_error:
            raise InputError(f"{self.name} has syntax that sandboxer can't edit safely.", "Edit it by hand.")

    def _root(self) -> Node:
        if not _items(self._tree.root_node):
            gap = self._newline if self._source.strip() and not self._source.endswith(b"\n") else ""
            self._load(self._source + f"{gap}{{}}{self._newline}".encode())
        return _items(self._tree.root_node)[0]

    def _item(self, container: Node, step: str | int) -> Node | None:
        """An element of a list, or a member of an object with its key."""
        if container.type != ("array" if isinstance(step, int) else "object"):
            kind = "list" if isinstance(step, int) else "object"
            line = container.start_point[0] + 1
            raise InputError(f"{self.name}: line {line} should hold a JSON {kind}.", "Edit the file by hand.")
        items = _items(container)
        if isinstance(step, int):
            return items[step] if 0 <= step < len(items) else None
        found = [item for item in items if self._key(item) == step]
        if len(found) > 1:
            line = found[1].start_point[0] + 1
            raise InputError(f'{self.name}: "{step}" appears again on line {line}.', "Merge the two first.")
        return found[0] if found else None

    def _key(self, pair: Node) -> object:
        return json.loads(self._source[pair.start_byte : pair.children[0].end_byte])

    def _find(self, steps: Steps) -> Node:
        node = self._root()
        for step in steps:
            if (item := self._item(_value(node), step)) is None:
                raise InputError(f"{self.name} has no {_path(steps)}.")
            node = item
        return node

    def _indent_at(self, node: Node) -> str:
        line = self._source[self._source.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte]
        return line[: len(line) - len(line.lstrip())].decode()

    def _render(self, value: object, indent: str | None) -> str:
        """On one line, or else laid out as the file is, from a line with this indent."""
        text = json.dumps(
            value, ensure_ascii=False, allow_nan=False, indent=None if indent is None else self._indent
        )
        return text.replace("\n", f"{self._newline}{indent}")

    def _insert(self, container: Node, value: object, label: str) -> None:
        items, close = _items(container), container.end_byte - 1
        end = len(self._source[:close].rstrip())
        if not items:
            outer = self._indent_at(container)
            inner = outer + self._indent
            text = f"{self._newline}{inner}{label}{self._render(value, inner)}{self._newline}{outer}"
            self._splice((end, close, text))
            return
        last = items[-1]
        if (
            b"\n"
            in self._source[container.start_byte : items[0].start_byte] + self._source[last.end_byte : close]
        ):
            indent = self._indent_at(last)
            text = f"{self._newline}{indent}{label}{self._render(value, indent)}"
        else:
            text = f" {label}{self._render(value, None)}"
        if _NEXT_COMMA.match(self._source, last.end_byte):
            self._splice((end, end, f"{text},"))
        else:
            self._splice((last.end_byte, end, f",{self._source[last.end_byte : end].decode()}{text}"))

    def _splice(self, *changes: tuple[int, int, str]) -> None:
        source = self._source
        for start, end, text in sorted(changes, reverse=True):
            source = source[:start] + text.encode() + source[end:]
        self._load(source)


def _items(container: Node) -> list[Node]:
    return [child for child in container.named_children if child.type != "comment"]


def _value(item: Node) -> Node:
    return item.child_by_field_name("value") or item


def _path(steps: Steps) -> str:
    return ".".join(map(str, steps)) or "the document"


@contextmanager
def edit_json(path: Path) -> Iterator[JsonEditor]:
    """Edit a file, which may be missing. It is replaced at the end, if it changed and nothing raised."""
    with _locked(Path(os.path.realpath(path)).parent):
        original = _content(path)
        text = decode(original, str(path))
        editor = JsonEditor(text, str(path))
        yield editor
        if editor.text == text:
            return
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only.", "Make it writable.")
        mark, encoding = next(
            (mark, name)
            for mark in ("", "\ufeff")
            for name in _ENCODINGS
            if (mark + text).encode(name) == original
        )
        if _content(path) != original:  # Other programs know nothing of the lock.
            raise InputError(f"{path} was changed by another program meanwhile.", "Try again.")
        write_atomically(path, (mark + editor.text).encode(encoding))


def _content(path: Path) -> bytes:
    return read_bytes(path) if path.exists() else b""


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since the file is replaced and a lock file would litter the user's tree."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{folder} can't be used as a folder: {error.strerror}.") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
