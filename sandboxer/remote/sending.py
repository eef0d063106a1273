"""Keeping the server's copy of one checkout in step: only what changed travels, either way."""

import hashlib
import io
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sandboxer.errors import SandboxError
from sandboxer.outcome import Notice
from sandboxer.remote import writeback
from sandboxer.remote.checkout import Checkout
from sandboxer.remote.connection import Connection
from sandboxer.settings import Settings
from sandboxer.team.parcel import Parcel
from sandboxer.team.wire import Batch, Copy, Edit, Workspace, decoded, encoded
from sandboxer.text import size
from sandboxer.workspace.sync import Reasons
from sandboxer.workspace.tree import Change, Stale, is_kind, same

# More than this goes ahead of the request, in uploads.
_INLINE_BYTES, _INLINE_EDITS = 4 * 2**20, 500
_UPLOAD_BYTES, _UPLOAD_EDITS = 32 * 2**20, 2000
_MOST_REMEMBERED = 256


class Sender:
    """Remembers only what is due to the server, which sends a listing if its digest differs."""

    def __init__(self, connection: Connection, root: Path, project: str, settings: Settings) -> None:
        self._connection, self._root, self._project = connection, root, project
        self._machine = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {settings.home}")).hexdigest()[
            :16
        ]
        self._lock = threading.Lock()
        self._checkout: Checkout | None = None
        self._due: set[str] = set()
        self._taken: dict[str, Reasons] = {}
        """The latest batches, each with its refusals. Overlapping answers bring the same ones."""

    @contextmanager
    def _current(self, settings: Settings) -> Iterator[Checkout]:
        with self._lock:
            try:
                if self._checkout and not self._checkout.is_current():
                    self._close()
                if not self._checkout:
                    self._checkout = Checkout(self._root, settings)
                    self._checkout.refresh()  # The server may well have it all already.
                self._due.update(self._checkout.refresh())
                yield self._checkout
            except OSError as error:
                self._close()
                raise SandboxError(f"The workspace {self._root} can't be read: {error}.") from error

    def _describe(self, checkout: Checkout, edits: list[Edit]) -> Workspace:
        place = {"top": encoded(checkout.top), "folder": encoded(checkout.folder)}
        links = {
            encoded(path): (encoded(it.held), encoded(it.true)) for path, it in checkout.stand_ins.items()
        }
        return Workspace(
            machine=self._machine,
            **place,
            digest=checkout.listing.digest,
            edits=edits,
            seen_at=time.monotonic_ns(),
            stand_ins=links,
        )

    def snapshot(self, settings: Settings, contested: Iterable[str] = ()) -> Workspace:
        """For a request. Requests overtake each other, so its edits stay due until they are `delivered`.

        The `contested` paths are sent even if another request has delivered them.
        """
        with self._current(settings) as checkout:
            self._due.update(path for path in contested if not checkout.stays(path))
            listing = checkout.listing
            total = sum(listing[path].size for path in self._due if path in listing)
            if total > _INLINE_BYTES or len(self._due) > _INLINE_EDITS:
                if total > _UPLOAD_BYTES:
                    settings.progress(f"Sending {len(self._due):,} files ({size(total)}) to the server")
                self._upload(checkout)
            data = {path: checkout.freeze(path) for path in self._due if is_kind(listing.get(path), "file")}
            edits = [Edit.of(Change(path, None, listing.get(path)), data.get(path)) for path in self._due]
            return self._describe(checkout, edits)

    def _upload(self, checkout: Checkout) -> None:
        batch: list[Change] = []
        total = 0
        for path in sorted(self._due):
            batch.append(change := Change(path, None, checkout.listing.get(path)))
            total += change.new.size if change.new else 0
            if total >= _UPLOAD_BYTES or len(batch) == min(_UPLOAD_EDITS, len(self._due)):
                workspace = self._describe(checkout, list(map(Edit.of, batch)))
                line = Copy(project=self._project, workspace=workspace).model_dump_json().encode() + b"\n"
                self._connection.upload("/api/uploads", _body(line, batch, checkout), len(line) + total)
                self._due.difference_update(change.path for change in batch)
                batch, total = [], 0

    def delivered(self, workspace: Workspace) -> None:
        with self._lock:
            for path, _, new in map(Edit.change, workspace.edits):
                if self._checkout and same(new, self._checkout.listing.get(path)):
                    self._due.discard(path)

    def compare(self, listing: list[Edit], settings: Settings) -> list[str]:
        """Learn what the server holds. Returns the paths at which that differs."""
        held = {path: new for path, _, new in Parcel(listing).changes()}
        with self._current(settings) as checkout:
            checkout.expect([*((path, None) for path in checkout.listing if path not in held), *held.items()])
            checkout.refresh()
            ours = checkout.listing
            differing = [path for path in {*held, *ours} if not same(held.get(path), ours.get(path))]
            # An ignored file that the server has needs no sending, and must not be sent.
            self._due = {*differing, *(path for path in self._due if not checkout.stays(path))}
            return differing

    def take_writes(self, batch: Batch, granted: tuple[str, ...], settings: Settings) -> tuple[Reasons, bool]:
        """Returns the refusals, and whether the batch is new. The next request undoes those on the server."""
        path = f"/api/batches/{batch.id}"
        with self._current(settings) as checkout:
            copy = Copy(project=self._project, workspace=self._describe(checkout, []))
            if is_new := batch.id not in self._taken:
                with self._contents(batch, f"{path}/contents", copy, checkout.scratch) as spool:
                    self._taken[batch.id] = self._write(checkout, batch, spool, granted)
                if len(self._taken) > _MOST_REMEMBERED:
                    del self._taken[next(iter(self._taken))]
            refused = self._taken[batch.id]
        self._connection.tell(f"{path}/receipt", copy)
        return refused, is_new

    @contextmanager
    def _contents(self, batch: Batch, path: str, copy: Copy, scratch: Path) -> Iterator[IO[bytes]]:
        if batch.contents is not None:
            yield io.BytesIO(batch.contents)
            return
        with tempfile.TemporaryFile(dir=scratch) as spool:
            self._connection.fetch(path, copy, spool)
            spool.seek(0)
            yield spool

    def _write(self, checkout: Checkout, batch: Batch, spool: IO[bytes], granted: tuple[str, ...]) -> Reasons:
        parcel = Parcel(batch.edits, spool)
        written = {path: new for path, _, new in parcel.changes()}
        checkout.expect(written.items())
        self._due.update(checkout.refresh())
        newer = {*self._due, *map(decoded, batch.losses.overruled)}
        refused = writeback.carry_out(checkout, parcel, granted, newer)
        checkout.reconsider(written)
        self._due.update(checkout.refresh())
        for path, new in written.items():
            (self._due.discard if same(new, checkout.listing.get(path)) else self._due.add)(path)
        return refused

    def lacks(self, file: str) -> bool:
        with self._lock:
            return bool(self._checkout and self._checkout.lacks(file))

    def notices(self) -> list[Notice]:
        with self._lock:
            links = sorted(self._checkout.links_out) if self._checkout else []
        text = "is a link out of the project. The server does not have what it leads to, nor any hook there."
        return [Notice(source="project", text=f"{it} {text}", fix="Put a copy in its place.") for it in links]

    def _close(self) -> None:
        if self._checkout:
            self._checkout.close()
        self._checkout, self._due = None, set()

    def close(self) -> None:
        with self._lock:
            self._close()


def _body(line: bytes, changes: list[Change], checkout: Checkout) -> Iterator[bytes]:
    """A file that has changed meanwhile is cut or filled to its listed size, and the server drops it."""
    waiting = bytearray(line)
    for path, _, new in changes:
        left = new.size if new else 0
        with suppress(Stale):
            for chunk in checkout.read(path) if left else ():
                waiting += chunk[:left]
                if not (left := max(0, left - len(chunk))):
                    break
                if len(waiting) > _INLINE_BYTES:
                    yield bytes(waiting)
                    waiting.clear()
        waiting += bytes(left)
    yield bytes(waiting)
