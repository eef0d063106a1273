"""Members' transcripts, brought up to date by what was added. Only a source that reads one causes this."""

import os
import threading
import time
from pathlib import Path

from sandboxer.dispatch.transcripts import ends
from sandboxer.team.wire import MOST_TRANSCRIPT_BYTES, Transcript

_MOST_KEPT = 16
_KEPT_SECONDS = 86400
_lock = threading.Lock()


def take(copy: Path, sent: Transcript | None) -> tuple[int, str] | None:
    """Returns the size and the ends of the copy, unless it is now current."""
    stamp = copy.with_suffix(".stamp")
    with _lock:
        if not sent:  # The member no longer has it, or no longer offers it.
            _remove(copy)
            return None
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            _prune(copy.parent, _MOST_KEPT - 1)
            stamp.unlink(missing_ok=True)
        with open(copy, "a+b") as file:
            length = file.seek(0, os.SEEK_END)
            if stamp.exists() and stamp.read_text() == sent.stamp:
                return None
            if sent.data is None or sent.offset > length:
                return length, ends(file, length)
            file.truncate(sent.offset)
            file.write(sent.data[: MOST_TRANSCRIPT_BYTES - sent.offset])
        stamp.write_text(sent.stamp)
    return None


def tidy(folder: Path) -> None:
    with _lock:
        _prune(folder, _MOST_KEPT)


def _prune(folder: Path, most: int) -> None:
    copies = sorted(folder.glob("*.jsonl"), key=os.path.getmtime, reverse=True)
    for number, copy in enumerate(copies, 1):
        if number > most or time.time() - copy.stat().st_mtime > _KEPT_SECONDS:
            _remove(copy)


def _remove(copy: Path) -> None:
    copy.unlink(missing_ok=True)
    copy.with_suffix(".stamp").unlink(missing_ok=True)
