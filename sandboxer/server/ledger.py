"""What a member has yet to get, or to hear, from one copy. It outlasts the process, and the copy too."""

import logging
from pathlib import Path

from pydantic import BaseModel

from sandboxer.documents import write_atomically
from sandboxer.errors import InputError
from sandboxer.team.wire import Batch, Edit, Losses


class Owed(BaseModel):
    edits: list[Edit] = []
    """Hooks' changes, whose contents are in the copy."""
    running: dict[str, tuple[str, str]] = {}
    """The source and event of each `async` hook under way, by its run's id."""
    losses: Losses = Losses()
    sent: list[Batch] = []
    """Those that have no receipt yet. Their contents are in the outbox."""


_NOTHING = Owed()


class Ledger:
    """There is a file only while something is owed, so most events never touch the disk for it."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.owed = _NOTHING
        try:
            self.owed = Owed.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValueError):
            logging.getLogger("sandboxer").error("%s can't be read", file)
            self.owed = Owed(losses=Losses(lost=["."]))

    @property
    def is_empty(self) -> bool:
        return self.owed is _NOTHING

    def keep(self, owed: Owed) -> None:
        if owed == self.owed:
            return
        try:
            if owed == _NOTHING:
                self._file.unlink(missing_ok=True)
                self.owed = _NOTHING
            else:
                write_atomically(self._file, owed.model_dump_json(exclude_defaults=True).encode())
                self.owed = owed.model_copy(deep=True)
        except (OSError, InputError) as error:
            # The writes can still be handed over for as long as this process lasts.
            logging.getLogger("sandboxer").error("Hooks' writes won't outlast a restart: %s", error)
