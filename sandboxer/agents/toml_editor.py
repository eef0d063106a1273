"""Edits to a TOML file that a person keeps. Each is checked against what it was meant to do."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

from sandboxer.editing import Steps
from sandboxer.errors import InputError

_HEADER = re.compile(r"[ \t]*\[\[?[^\[\],]+\]\]?\s*(#.*)?\s*")


class TomlEditor:
    """`JsonEditor`'s methods.

    tomlkit drops the comments that follow a table, and loses an edit to an array of tables that stands in
    several places. So whole tables are removed and added as text, and it is left the rest.
    """

    def __init__(self, text: str, name: str) -> None:
        self.text, self._name = text, name
        self.data: Any = tomllib.loads(text)

    def set(self, steps: Steps, value: object) -> None:
        def change(document: Any) -> None:
            _parent(document, steps)[steps[-1]] = value

        self._apply(change, None)

    def append(self, steps: Steps, value: object) -> None:
        def change(document: Any) -> None:
            parent = _parent(document, steps)
            if steps[-1] in parent:
                parent[steps[-1]].append(value)
            else:
                parent[steps[-1]] = [value]

        import tomlkit

        addition: dict[str, Any] = {}
        change(addition)
        newline = "\r\n" if "\r\n" in self.text else "\n"
        self._apply(change, self.text + f"\n{tomlkit.dumps(addition)}".replace("\n", newline))

    def delete(self, steps: Steps) -> None:
        def change(document: Any) -> None:
            del _parent(document, steps)[steps[-1]]

        self._apply(change, "".join(_lines_outside(self.text, tuple(steps))))

    def _apply(self, change: Callable[[Any], None], as_text: str | None) -> None:
        import tomlkit.exceptions

        def by_tomlkit() -> str:
            change(document := tomlkit.parse(self.text))
            return document.as_string()

        change(meant := deepcopy(self.data))
        attempts: tuple[Callable[[], str | None], ...] = (lambda: as_text, by_tomlkit)
        for attempt in attempts:
            with suppress(tomllib.TOMLDecodeError, tomlkit.exceptions.TOMLKitError):
                if (text := attempt()) is not None and _pruned(data := tomllib.loads(text)) == _pruned(meant):
                    self.text, self.data = text, data
                    return
        raise InputError(f"{self._name} has a layout that sandboxer can't edit safely.", "Edit it by hand.")


def _parent(document: Any, steps: Steps) -> Any:
    for step in steps[:-1]:
        if isinstance(step, str) and step not in document:
            document[step] = {}
        document = document[step]
    return document


def _pruned(document: dict[str, Any]) -> str:
    """A table with no header of its own goes with its last member. As text, `nan` equals itself."""
    return json.dumps({key: it for key, it in document.items() if it != {}}, sort_keys=True, default=str)


def _lines_outside(text: str, steps: tuple[str | int, ...]) -> Iterator[str]:
    """Comments count as outside: the last ones in a table are usually about the next."""
    lengths: Counter[tuple[str | int, ...]] = Counter()
    inside = False
    for line in re.split(r"(?<=\n)", text):
        if _HEADER.fullmatch(line):
            with suppress(tomllib.TOMLDecodeError):
                inside = _place(tomllib.loads(line), lengths)[: len(steps)] == steps
        if not inside or line.lstrip().startswith("#"):
            yield line


def _place(header: Any, lengths: Counter[tuple[str | int, ...]]) -> tuple[str | int, ...]:
    """The steps to a header's table. `lengths` counts the items of the arrays of tables so far."""
    place: tuple[str | int, ...] = ()
    while isinstance(header, dict) and header:
        ((key, header),) = header.items()
        place += (key,)
        lengths[place] += isinstance(header, list)
        if lengths[place]:
            place += (lengths[place] - 1,)
    return place
