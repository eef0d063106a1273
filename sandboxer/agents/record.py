"""What is remembered of a connection. Each change is noted here before it is made, so it can be undone."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sandboxer.agents.profiles import Agent
from sandboxer.documents import write_atomically
from sandboxer.errors import InputError
from sandboxer.locations import make_private
from sandboxer.settings import Settings

Needs = dict[str, int]
"""The number of entries that each event needs."""


class MovedHook(BaseModel):
    event: str
    group: dict[str, Any]
    """Without its handlers."""
    handler: dict[str, Any]


class Move(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    source: Path
    target: Path
    hooks: list[MovedHook]
    before: bytes = b""
    after: bytes = b""
    """While the source is still this, `before` restores it with its comments and layout."""


class TakenPlugin(BaseModel):
    id: str
    """The agent's name for it."""
    name: str
    installed: bool
    """Whether taking it over installed it in sandboxer."""
    left_out: list[str] = []
    """The files whose front matter had command hooks that could not be passed on."""
    copy_stamp: str = ""
    """Tells whether the user has since changed the agent's copy."""


class Record(BaseModel):
    launcher: str = ""
    """The shell words that start sandboxer."""
    made_file: bool = False
    made_section: bool = False
    projects: dict[str, Needs] = {}
    learned: Needs = {}
    """What events have turned out to need, which no file shows."""
    moves: list[Move] = []
    plugins: list[TakenPlugin] = []


@dataclass(frozen=True)
class Connection:
    """One agent, with one of its configuration folders."""

    agent: Agent
    settings: Settings

    @cached_property
    def file(self) -> Path:
        return self.agent.settings_file(self.settings)

    @cached_property
    def folder(self) -> Path:
        key = hashlib.sha256(os.fsencode(os.path.realpath(self.file.parent))).hexdigest()[:8]
        return self.settings.home / "agents" / f"{self.agent.name}-{key}"

    @property
    def record_file(self) -> Path:
        return self.folder / "record.json"

    def load(self) -> Record | None:
        try:
            return Record.model_validate_json(self.record_file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            fix = f"Delete it, then run `sandboxer connect {self.agent.name}`."
            raise InputError(f"{self.record_file} is damaged.", fix) from error

    def save(self, record: Record) -> None:
        write_atomically(self.record_file, record.model_dump_json(indent=2).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        make_private(self.settings.home)
        make_private(self.folder.parent)
        with open(self.folder.parent / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
