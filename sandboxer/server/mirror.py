"""The server's copy of one member's checkout.

The dispatcher reads it as it would any project, links and all. So nothing that leads out of it may enter:
such a link has a stand-in here, and its true target only in the private copies that sandboxes get.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sandboxer.documents import write_atomically
from sandboxer.errors import InputError, SandboxError
from sandboxer.server.errors import Refusal
from sandboxer.server.ledger import Ledger, Owed
from sandboxer.server.outbox import Outbox
from sandboxer.team.listing import Listing
from sandboxer.team.parcel import Parcel, check_path
from sandboxer.team.wire import Batch, Edit, Losses, decoded, encoded
from sandboxer.text import size
from sandboxer.workspace import sync
from sandboxer.workspace.links import stand_ins_file, stays_inside
from sandboxer.workspace.local_tree import CopyTree
from sandboxer.workspace.paths import fold, lineage, split
from sandboxer.workspace.private_copy import MOST_FILES
from sandboxer.workspace.slot import remove_folder
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.tree import Change, Entry, Stale, contents, is_kind, same

_NO_LOSSES = Losses()
# How long a request may be overtaken for. A member's clock starts again when their machine does.
_OVERTAKING_SECONDS = 20
SMALLER_WORKSPACE = "Have git ignore its large files, or have an administrator raise SANDBOXER_WORKSPACE_MB."


def _check(change: Change) -> None:
    path, _, new = change
    if new is None:
        return
    sized = new.size >= 0 if new.kind == "file" else not new.size
    if new.kind == "special" or not sized or not 0 <= new.modified_ns < 2**63:
        raise InputError(f"{path!r} is not a file, a folder or a link.")
    if new.kind == "link" and not stays_inside(path, new.content):
        raise InputError(f"The link {path!r} leads out of the project.")
    if fold(split(path)[1]) == ".git" and new.kind != "folder":
        raise InputError(f"{path!r} points to a git folder. Send the folder itself.")


class _Tree(CopyTree):
    unentered = frozenset()

    def _apply_bare(self, parent: int, change: Change) -> None:
        if change.new is None and is_kind(change.old, "folder"):
            # It may hold mount points that the member has never heard of.
            trash = self._staging.folder / os.urandom(16).hex()
            os.rename(split(change.path)[1], trash, src_dir_fd=parent)
            remove_folder(trash)
        else:
            super()._apply_bare(parent, change)


class Mirror:
    def __init__(self, folder: Path, most_bytes: int, ledger: Ledger) -> None:
        self.folder, self.top = folder, folder / "tree"
        self._most_bytes = most_bytes
        self._lock = threading.Lock()
        self._tree: _Tree | None = None
        self._agreed = Listing()
        """What the member has sent, or been told of."""
        self._written: dict[str, Entry | None] = {}
        """Where the copy differs from that."""
        self._ledger = ledger
        self._running: dict[str, tuple[str, str]] = {}
        self._losses = ledger.owed.losses.model_copy(deep=True)
        self._losses.unfinished += ledger.owed.running.values()
        self._outbox = Outbox(folder / "outbox", ledger.owed.sent, most_bytes + sync.MOST_BYTES_OUT)
        self._stand_ins: object = None if os.path.exists(stand_ins_file(str(self.top))) else {}
        self._newest, self._newest_until = 0, 0.0
        self._closed = False

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError as error:
                raise SandboxError(
                    f"The server's copy of the workspace can't be updated: {error.strerror}.",
                    "An administrator should check the server's disk.",
                ) from error

    def _catch_up(self) -> _Tree:
        if self._tree:
            for path, _, new in self._tree.changes():
                self._note(path, new)
            return self._tree
        remove_folder(self.folder / "staging")
        for name in ("tree", "staging", "transcripts"):
            (self.folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        # The search for a repository around the project ends here.
        (self.folder / ".git").touch()
        self._staging = Staging(self.folder / "staging")
        self._tree = _Tree(str(self.top), self._staging, self._most_bytes + sync.MOST_BYTES_OUT)
        for path, _, new in self._tree.changes():
            self._agreed.put(path, new)
        self._recover(self._ledger.owed.edits)
        return self._tree

    def _recover(self, edits: list[Edit]) -> None:
        """Only what the ledger vouches for counts as a hook's work: a damaged copy must not pass for it.

        It is all or nothing, since half of a move would cost the member a file.
        """
        changes = list(map(Edit.change, edits))
        if self._agreed and all(same(self._agreed.get(path), new) for path, _, new in changes):
            for path, old, new in changes:
                self._agreed.put(path, old)
                self._written[path] = new
        else:
            self._losses.lost += [edit.path for edit in edits]

    def _save(self) -> None:
        edits, sent = list(map(Edit.of, self._uncollected())), list(self._outbox.batches.values())
        self._ledger.keep(Owed(edits=edits, running=self._running, losses=self._losses, sent=sent))

    def expect_late(self, run_id: str, source: str, event: str) -> None:
        """An `async` hook has started, which may end when no request is there to take its writes."""
        with self._lock:
            self._running[run_id] = source, event
            self._save()

    def keep_late(self, run_id: str, *, finished: bool) -> None:
        with self._lock:
            if (hook := self._running.pop(run_id, None)) and not self._closed:
                self._losses.unfinished += [] if finished else [hook]
                self._catch_up()
                self._save()

    def _note(self, path: str, entry: Entry | None) -> None:
        if same(entry, self._agreed.get(path)):
            self._written.pop(path, None)
            self._agreed.put(path, entry)  # A file that was being written may have come with a wrong size.
        else:
            self._written[path] = entry

    def _held(self, path: str) -> Entry | None:
        return self._written.get(path, self._agreed.get(path))

    def take(self, parcel: Parcel, seen_at: int) -> str:
        """Make the member's changes, which overrule a hook's. Returns the digest of all that is agreed."""
        wanted = parcel.changes()
        for change in wanted:
            _check(change)
        with self._at_work():
            tree = self._catch_up()
            if seen_at < self._newest and time.monotonic() < self._newest_until:
                # It would put back an older version, under the hooks of the request that overtook it.
                return self._agreed.digest
            self._newest, self._newest_until = seen_at, time.monotonic() + _OVERTAKING_SECONDS
            wanted = [it for it in wanted if not same(self._agreed.get(it.path), it.new)]
            self._check_room(wanted)
            self._apply(tree, wanted, parcel)
            if not self._ledger.is_empty:
                self._save()
            return self._agreed.digest

    def take_stand_ins(self, given: dict[str, tuple[str, str]]) -> None:
        with self._lock:
            if given != self._stand_ins:
                links = {decoded(path): list(map(decoded, targets)) for path, targets in given.items()}
                for path, (_, true) in links.items():
                    check_path(path)
                    if not 0 < len(os.fsencode(true)) < 4096 or "\0" in true:
                        raise InputError(f"The target of the link {path!r} is not a path.")
                write_atomically(Path(stand_ins_file(str(self.top))), json.dumps(links).encode())
                self._stand_ins = given

    def _check_room(self, wanted: list[Change]) -> None:
        pairs = [(self._agreed.get(path), new) for path, _, new in wanted]
        count = sum(bool(new) - bool(old) for old, new in pairs)
        growth = sum((new.size if new else 0) - (old.size if old else 0) for old, new in pairs)
        too_many = count > 0 and len(self._agreed) + count > MOST_FILES
        if too_many or (growth > 0 and self._agreed.bytes + growth > self._most_bytes):
            raise Refusal(
                413,
                f"The workspace is over the quota of {MOST_FILES:,} files and {size(self._most_bytes)}.",
                SMALLER_WORKSPACE,
            )

    def _apply(self, tree: _Tree, wanted: list[Change], parcel: Parcel) -> None:
        changes = [Change(path, self._held(path), new) for path, _, new in wanted]
        lost = (it for it in changes if it.path in self._written and not same(it.old, it.new))
        self._losses.overruled += [encoded(it.path) for it in lost if not is_kind(it.old, "folder")]
        for step in sync.steps([change for change in changes if not same(change.old, change.new)]):
            # What was not taken shows in the digest.
            with suppress(Stale):
                tree.apply(step, contents(parcel, step.path, step.new))
                self._note(step.path, step.new)
        for path, _, new in wanted:
            if same(self._held(path), new):
                self._agree(path)

    def _agree(self, path: str) -> None:
        if path in self._written:
            self._agreed.put(path, self._written.pop(path))

    def _uncollected(self) -> list[Change]:
        """A new folder waits until it holds something."""
        added = (path for path in self._written if path not in self._agreed)
        bare = {path for path in added if is_kind(self._written[path], "folder")}
        paths = self._written.keys() - bare
        paths |= bare.intersection(step for path in paths for step in lineage(path))
        return [Change(path, self._agreed.get(path), self._written[path]) for path in sorted(paths)]

    def hand_over(self) -> list[Batch]:
        """All that hooks have written, or lost, for which the member has sent no receipt."""
        with self._at_work():
            tree = self._catch_up()
            for batch in self._outbox.give_up():
                self._losses.lost += [*batch.losses.lost, *(edit.path for edit in batch.edits)]
                self._losses.overruled += batch.losses.overruled
                self._losses.unfinished += batch.losses.unfinished
            if (changes := self._uncollected()) or self._losses != _NO_LOSSES:
                for change in self._outbox.add(changes, tree, self._losses):
                    self._agree(change.path)
                self._losses = Losses()
            if self._outbox.batches or not self._ledger.is_empty:
                self._save()
            return self._outbox.offered()

    def open_batch(self, name: str) -> IO[bytes] | None:
        with self._at_work():
            return self._outbox.open(name)

    def receive(self, name: str) -> None:
        """The member has this batch."""
        with self._at_work():
            if name in self._outbox.batches:
                self._catch_up()
                self._outbox.remove(name)
                self._save()

    def listing(self) -> list[Edit]:
        with self._lock:
            return [Edit.of(Change(path, None, entry)) for path, entry in self._agreed.items()]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._tree:
                self._save()
                self._tree.close()
                self._staging.close()
