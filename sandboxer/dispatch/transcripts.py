"""Copies of conversation transcripts, for the sources that may read them.

A copy, because the agent's folder holds every other conversation too. Transcripts only grow, so keeping a
copy current costs what was added.
"""

import fcntl
import hashlib
import os
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from sandboxer.dispatch.mounts import TRANSCRIPTS, conversation_folder
from sandboxer.events import Event
from sandboxer.sites import Site

TRANSCRIPT_FIELDS = ("transcript_path", "agent_transcript_path")
# Where the payloads of PreSend and PostSend hold the whole conversation.
_HISTORY_FIELDS = ("request", "llm_request")
_SAMPLE = 4096
_KEPT_SECONDS = 86400


def _file_name(path: str) -> str:
    """A member's path need not be one that this machine could have."""
    name = os.path.basename(path)
    fit = re.fullmatch(r"(?!\.\.?\Z)[^\0]+", name) and len(os.fsencode(name)) < 256
    return name if fit else "transcript.jsonl"


def members_copy(site: Site, path: str) -> Path:
    """Where a team server keeps the transcript that a member has at this path."""
    name = hashlib.sha256(path.encode(errors="replace")).hexdigest()[:32]
    return Path(site.transcripts, f"{name}.jsonl")


def _readable(site: Site, path: str) -> str | None:
    """A member's path means nothing on the server."""
    if site.owner:
        path = str(members_copy(site, path)) if site.transcripts else ""
    return path if os.path.isfile(path) else None


def share(event: Event, folder: Path, site: Site) -> Event:
    """The event, with its transcripts copied to `folder` and named by their paths in the sandbox."""
    copies = {}
    for key in TRANSCRIPT_FIELDS:
        original = event.payload.get(key)
        if isinstance(original, str) and (readable := _readable(site, original)):
            name = f"{conversation_folder(event.session_id)}/{_file_name(original)}"
            _update(readable, folder / name)
            copies[key] = f"{TRANSCRIPTS}/{name}"
    return replace(event, payload={**event.payload, **copies}) if copies else event


def without_history(event: Event) -> Event:
    """For a source that is denied the transcript. The same object if it holds none."""
    if event.name not in ("PreSend", "PostSend") or not any(map(event.payload.get, _HISTORY_FIELDS)):
        return event
    payload = {key: value for key, value in event.payload.items() if key not in _HISTORY_FIELDS}
    return replace(event, payload=payload, native=None)


def with_host_paths(variables: dict[str, str], shared: Event, original: Event) -> dict[str, str]:
    """For variables that go to the agent, which knows the transcripts by their own paths."""
    paths = {
        shared.payload[key]: original.payload[key]
        for key in TRANSCRIPT_FIELDS
        if isinstance(shared.payload.get(key), str)
    }
    return {name: paths.get(value, value) for name, value in variables.items()}


def forget(event: Event, folder: Path) -> None:
    shutil.rmtree(folder / conversation_folder(event.session_id), ignore_errors=True)


def _update(original: str, copy: Path) -> None:
    if not copy.parent.exists():
        _remove_old(copy.parent.parent)
        copy.parent.mkdir(exist_ok=True)
    with open(original, "rb", buffering=0) as source, open(copy, "a+b") as target:
        fcntl.flock(target, fcntl.LOCK_EX)
        theirs, ours = os.fstat(source.fileno()), os.fstat(target.fileno())
        rewritten = theirs.st_size == ours.st_size and theirs.st_mtime_ns != ours.st_mtime_ns
        if rewritten or ends(source, ours.st_size) != ends(target, ours.st_size):
            target.truncate(0)
        source.seek(target.seek(0, os.SEEK_END))
        shutil.copyfileobj(source, target)
        target.flush()
        os.utime(target.fileno(), ns=(time.time_ns(), theirs.st_mtime_ns))


def ends(file: BinaryIO, length: int) -> str:
    """A digest of both ends of a file's first `length` bytes, which tells whether it has only grown."""
    spans = ((min(_SAMPLE, length), start) for start in (0, max(0, length - _SAMPLE)))
    return hashlib.sha256(b"".join(os.pread(file.fileno(), *span) for span in spans)).hexdigest()


def _remove_old(folder: Path) -> None:
    """Not every conversation ends with a SessionEnd."""
    for conversation in folder.iterdir():
        if all(
            time.time() - path.stat().st_ctime > _KEPT_SECONDS
            for path in (conversation, *conversation.glob("*"))
        ):
            shutil.rmtree(conversation, ignore_errors=True)
