"""The settings that a plugin asks its user for: Claude Code's `userConfig` and Gemini's `settings`."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sandboxer.errors import InputError
from sandboxer.settings import Settings

KEY = re.compile(r"[A-Za-z_][\w-]{0,127}", re.ASCII)
_NUMBER = r"-?[0-9]+(\.[0-9]+)?"
_BOOLEANS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}


@dataclass(frozen=True, slots=True)
class Option:
    key: str
    type: str = "string"
    description: str = ""
    required: bool = False
    sensitive: bool = False
    default: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    multiple: bool = False

    @classmethod
    def declared(cls, key: str, fields: Mapping[str, Any]) -> "Option":
        return cls(
            key,
            str(fields.get("type") or "string").strip().lower(),
            str(fields.get("description") or fields.get("title") or fields.get("name") or ""),
            bool(fields.get("required")),
            bool(fields.get("sensitive")),
            None if fields.get("default") is None else _as_text(fields["default"]),
            _bound(fields.get("min")),
            _bound(fields.get("max")),
            bool(fields.get("multiple")),
        )

    def checked(self, value: str, settings: Settings) -> str:
        """The value as a hook gets it. Errors don't repeat it, since it may be a secret."""
        if "\0" in value:
            raise InputError(f"The option {self.key} can't hold a NUL character.")
        if self.multiple and self.type != "string":
            return ",".join(self._one(item.strip(), settings) for item in value.split(","))
        return self._one(value, settings)

    def paths(self, value: str) -> list[str]:
        if self.type not in ("file", "directory"):
            return []
        return value.split(",") if self.multiple else [value]

    def _one(self, value: str, settings: Settings) -> str:
        if self.type == "boolean":
            if value.lower() not in _BOOLEANS:
                raise InputError(f"The option {self.key} is a switch.", "Give true or false.")
            return _BOOLEANS[value.lower()]
        if self.type == "number":
            self._check_number(value)
        return str(settings.path(value)) if self.type in ("file", "directory") else value

    def _check_number(self, value: str) -> None:
        low = -math.inf if self.minimum is None else self.minimum
        high = math.inf if self.maximum is None else self.maximum
        if not re.fullmatch(_NUMBER, value) or not low <= float(value) <= high:
            ends = (("at least", self.minimum), ("at most", self.maximum))
            bounds = "".join(f", {words} {end}" for words, end in ends if end is not None)
            raise InputError(f"The option {self.key} must be a number{bounds}.")


def _bound(value: object) -> float | None:
    if isinstance(value, str) and re.fullmatch(_NUMBER, value):
        return float(value)
    return value if isinstance(value, int | float) else None


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def check_values(
    given: Mapping[str, str], options: Mapping[str, Option], settings: Settings
) -> dict[str, str]:
    by_folded_key = {key.lower(): option for key, option in options.items()}
    values = {}
    for key, value in given.items():
        if not (option := options.get(key) or by_folded_key.get(key.lower())):
            fix = f"Use one of {', '.join(options)}." if options else "Leave it out: the plugin has none."
            raise InputError(f"The plugin has no option {key!r}.", fix)
        values[option.key] = value and option.checked(value, settings)
    return values


def with_defaults(values: Mapping[str, str], options: Mapping[str, Option]) -> dict[str, str]:
    filled = {key: values.get(key, option.default) for key, option in options.items()}
    return {key: value for key, value in filled.items() if value is not None}
