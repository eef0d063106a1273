"""What one caller's environment says: the daemon serves callers whose settings differ."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sandboxer import locations
from sandboxer.errors import InputError

BACKENDS = ("auto", "docker", "bubblewrap")


def _quiet(line: str) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Settings:
    environ: Mapping[str, str]
    cwd: str
    progress: Callable[[str], None] = _quiet
    """Takes a line at a time from slow set-up, such as an image build."""

    @classmethod
    def of_this_process(cls) -> "Settings":
        return cls(os.environ, os.getcwd())

    @cached_property
    def home(self) -> Path:
        return Path(os.path.realpath(locations.state_home(self.environ, self.cwd)))

    @cached_property
    def user_home(self) -> str:
        return locations.user_home(self.environ)

    @cached_property
    def backend(self) -> str:
        name = self.environ.get("SANDBOXER_BACKEND", "").strip().lower() or "auto"
        if name not in BACKENDS:
            raise InputError(f"SANDBOXER_BACKEND is {name!r}.", f"Set it to one of {', '.join(BACKENDS)}.")
        return name

    @cached_property
    def image(self) -> str | None:
        return self.environ.get("SANDBOXER_IMAGE") or None

    def path(self, given: str | os.PathLike[str]) -> Path:
        return Path(locations.expand(os.fspath(given), self.environ, self.cwd))

    def number(self, variable: str, default: float) -> float:
        text = self.environ.get(variable) or str(default)
        if not text.replace(".", "", 1).isdecimal() or float(text) <= 0:
            raise InputError(f"{variable} is {text!r}.", "Set it to a number above 0.")
        return float(text)
