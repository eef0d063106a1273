"""Members' transcripts, brought up to date by what was added. Only a source that reads one causes this."""

import os
import threading
import time
from pathlib import Path

from sandboxer.team.wire import MOST_TRANSCRIPT_BYTES, Transcript, ends

_MOST_KEPT = 16
_KEPT_SECONDS = 86400
_lock = threading.Lock()


def take(copy: Path, sent: Transcript) -> tuple[int, str] | None:
    """Returns the size and the ends of the copy, unless it is now current."""
    stamp = copy.with_suffix(".stamp")
    with _lock:
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            _make_room(copy.parent)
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


def _make_room(folder: Path) -> None:
    copies = sorted(folder.glob("*.jsonl"), key=os.path.getmtime, reverse=True)
    for number, copy in enumerate(copies, 1):
        if number >= _MOST_KEPT or time.time() - copy.stat().st_mtime > _KEPT_SECONDS:
            copy.unlink()
            copy.with_suffix(".stamp").unlink(missing_ok=True)
