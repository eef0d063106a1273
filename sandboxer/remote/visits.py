"""One request that runs hooks: giving the server what it needs, and distrusting what comes back."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

from sandboxer.dispatch import Call
from sandboxer.dispatch.transcripts import ends
from sandboxer.documents import read_toml
from sandboxer.errors import SandboxError
from sandboxer.hooks import Reply
from sandboxer.outcome import Notice, Outcome, Refusal
from sandboxer.policy.answers import filter_reply
from sandboxer.policy.ceiling import Ceiling
from sandboxer.policy.model import validate
from sandboxer.remote.connection import Connection, Incomplete
from sandboxer.remote.login import is_on
from sandboxer.remote.sending import Sender
from sandboxer.settings import Settings
from sandboxer.sources.source import PROJECT
from sandboxer.team.projects import project_name
from sandboxer.team.wire import (
    MOST_TRANSCRIPT_BYTES,
    BriefingRequest,
    Losses,
    Missing,
    Transcript,
    Visit,
    Writes,
    decoded,
    encoded,
)
from sandboxer.text import printable, size
from sandboxer.workspace import git, gitconfig
from sandboxer.workspace.paths import Stamp, probe, relative, split

_Reply = TypeVar("_Reply")

OWN_CEILING = "ceiling.toml"
_MOST_ROUNDS = 12
# These don't travel, so each commit by a hook would be reported as a conflict.
_is_git_diary = re.compile(r"(^|/)\.git/(logs/|[A-Z_]+MSG$)").search
_MOST_CONTESTED = 100
_MOST_SENDERS = 32


def project_key(root: Path | None, settings: Settings) -> str | None:
    if not root:
        return None
    if given := settings.environ.get("SANDBOXER_PROJECT", "").strip():
        return project_name(given)
    repository = git.repository_around(str(root))
    if not repository:
        return project_name(root.name)
    config = f"{repository.common}/config"
    name = _configured_name(config, probe(config)) or os.path.basename(repository.top)
    return project_name(f"{name}/{relative(str(root), repository.top)}")


@lru_cache(maxsize=256)
def _configured_name(config: str, stamp: Stamp) -> str | None:
    text = gitconfig.read_text(config)
    urls = {
        it.subsection: it.value for it in gitconfig.parse(text) if (it.section, it.key) == ("remote", "url")
    }
    names = (*gitconfig.values(text, "sandboxer", "project")[-1:], urls.get("origin"), *urls.values())
    return next(map(project_name, filter(None, names)), None)


def own_ceiling(settings: Settings) -> Ceiling:
    """The most that the member lets any server do to their machine."""
    path = settings.home / OWN_CEILING
    return _read_ceiling(path, probe(str(path)))


@lru_cache(maxsize=8)
def _read_ceiling(path: Path, stamp: Stamp) -> Ceiling:
    return validate(Ceiling, read_toml(path), str(path)) if stamp else Ceiling()


def _listed(reasons: Mapping[str, str]) -> str:
    """The first few files, each with its reason if it has one."""
    files = reasons.keys() - {split(path)[0] for path in reasons}
    paths = sorted(path for path in files if not _is_git_diary(path))
    listed = "; ".join(f"{path!r} ({reasons[path]})" if reasons[path] else repr(path) for path in paths[:5])
    return f"{listed}, and {len(paths) - 5:,} more" if len(paths) > 5 else listed


class Visitor:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._senders: dict[tuple[Path, str], Sender] = {}

    def _sender(self, root: Path, project: str, settings: Settings) -> Sender:
        with self._lock:
            sender = self._senders.pop((root, project), None)
            self._senders[root, project] = sender = sender or Sender(
                self._connection, root, project, settings
            )
            oldest = (
                self._senders.pop(next(iter(self._senders))) if len(self._senders) > _MOST_SENDERS else None
            )
        if oldest:
            oldest.close()
        return sender

    def begin(self, call: Call, body: Visit) -> "Trip":
        body.project, body.share = (
            project_key(call.project, call.settings),
            is_on(call.settings, "SANDBOXER_SHARE"),
        )
        body.home = encoded(call.settings.user_home)
        if call.project and body.project:
            return Trip(call, body, self._sender(call.project, body.project, call.settings))
        return Trip(call, body, None)

    def close(self) -> None:
        with self._lock:
            senders, self._senders = self._senders.values(), {}
        for sender in senders:
            sender.close()


class Trip:
    def __init__(self, call: Call, body: Visit, sender: Sender | None) -> None:
        self._call, self._body, self._sender = call, body, sender
        self._ceiling = own_ceiling(call.settings)
        self._transcripts: dict[str, str] = {}
        self._refused: dict[str, str] = {}
        """The writes that came, and were not made."""
        self._overruled: dict[str, str] = {}
        self._installed: tuple[str, ...] = ()
        self._differing: list[str] = []
        self.notices: list[Notice] = []
        self.content: Callable[[], object] = dict

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The server tells of a loss once, so it is passed on even where no outcome carries it."""
        for notice in self.report():
            self._call.settings.progress(printable(notice.text))

    def offer_transcripts(self, paths: Mapping[str, object]) -> None:
        for key, path in paths.items():
            if isinstance(path, str) and os.path.isfile(path) and self._ceiling.transcript:
                self._transcripts[key] = path
                self._body.transcripts[key] = Transcript(stamp=str(probe(path)[1:]))

    def go(self, send: Callable[[], _Reply]) -> _Reply:
        for number in range(_MOST_ROUNDS):
            self._call.cancellation.check()
            # The first difference may be the whole tree, which is due anyway.
            contested = self._differing if number > 1 else ()
            sent = self._sender.snapshot(self._call.settings, contested) if self._sender else None
            self._body.workspace = sent
            try:
                reply = send()
            except Incomplete as incomplete:
                self._supply(incomplete.missing)
                continue
            if self._sender and sent:
                self._sender.delivered(sent)
                self.notices += self._sender.notices()
            return reply
        examples = f", at {', '.join(map(repr, self._differing[:3]))}" if self._differing else ""
        raise SandboxError(
            f"The server's copy of the workspace keeps differing from yours{examples}.",
            "Have git ignore large files that change all the time.",
        )

    def _supply(self, missing: Missing) -> None:
        self.take(missing.writes)
        if self._sender and missing.listing is not None:
            earlier = self._differing[:_MOST_CONTESTED]
            differing = self._sender.compare(missing.listing, self._call.settings)
            self._differing = list(dict.fromkeys((*differing, *earlier)))
        for name in missing.variables:
            ours = name.startswith("SANDBOXER_")
            allowed = not ours and self._ceiling.allows("env", name)
            self._body.variables[name] = self._call.settings.environ.get(name) if allowed else None
            if not allowed:
                why = "it is sandboxer's own" if ours else f"your {OWN_CEILING} does not list it"
                self.notices.append(Notice(source="sandboxer", text=f"${name} was not sent: {why}."))
        for key in missing.transcripts.keys() & self._transcripts.keys():
            self._add_transcript(key, *missing.transcripts[key])
        if missing.content and isinstance(self._body, BriefingRequest):
            self._body.outline.content = self.content()

    def _add_transcript(self, key: str, held: int, held_ends: str) -> None:
        try:
            with open(self._transcripts[key], "rb") as file:
                length = os.fstat(file.fileno()).st_size
                if length > MOST_TRANSCRIPT_BYTES:
                    text = (
                        f"The transcript is over {size(MOST_TRANSCRIPT_BYTES)}, so hooks get only its start."
                    )
                    self.notices.append(Notice(source="sandboxer", text=text))
                offset = file.seek(held if 0 < held < length and ends(file, held) == held_ends else 0)
                data = file.read(max(0, MOST_TRANSCRIPT_BYTES - offset))
        except OSError as error:
            raise SandboxError(f"The transcript can't be read: {error}.") from error
        self._body.transcripts[key] = Transcript(
            stamp=self._body.transcripts[key].stamp, offset=offset, data=data
        )

    def take(self, writes: Writes) -> None:
        self._installed = writes.terms[PROJECT].installed if PROJECT in writes.terms else ()
        if not (self._sender and writes.batches):
            return
        granted = self._ceiling.writable(tuple(path for it in writes.terms.values() for path in it.write))
        for batch in writes.batches:
            try:
                refused, is_new = self._sender.take_writes(batch, granted, self._call.settings)
            except SandboxError as error:  # Later batches build on this one, so they wait too.
                text = f"Hooks' changes wait on the server for your next event. {error.message}"
                self.notices.append(Notice(source="sandboxer", text=text, fix=error.fix))
                return
            self._refused |= refused
            if is_new:
                self._note(batch.losses)

    def _note(self, losses: Losses) -> None:
        self._overruled |= dict.fromkeys(map(decoded, losses.overruled), "conflict: you changed it meanwhile")
        if lost := _listed(dict.fromkeys(map(decoded, losses.lost), "")):
            text = f"Hooks' changes were lost with the server's copy of the workspace: {lost}."
            self.notices.append(Notice(source="sandboxer", text=text))
        for source, event in losses.unfinished:
            text = f"An `async` {event} hook did not finish: the server stopped it. Its work is lost."
            self.notices.append(Notice(source=source, text=text))

    def lacks(self, file: str) -> bool:
        """Whether a file of the project's hooks has stayed here, and no set-up puts one in its place."""
        if any(Path(file).is_relative_to(f"{self._call.project}/{folder}") for folder in self._installed):
            return False
        return bool(self._sender and self._sender.lacks(file))

    def report(self) -> list[Notice]:
        """All that the user has yet to hear of this trip."""
        listed = _listed(self._overruled | self._refused)
        refusals = [Notice(source="sandboxer", text=f"Hooks' changes were not kept here: {listed}.")]
        notices = list(dict.fromkeys(self.notices + refusals * bool(listed)))
        self.notices, self._overruled, self._refused = [], {}, {}
        return notices

    def check(self, outcome: Outcome, writes: Writes) -> None:
        """The answer filter, once more, and the runs' lists of files as they are true of this machine."""
        terms = (writes.terms[run.source] for run in outcome.runs if run.source in writes.terms)
        granted = tuple(kind for it in terms for kind in it.answers if self._ceiling.allows("answers", kind))
        parts = ("decision", "updated_input", "updated_output", "env", "extra")
        reply = Reply(**{part: getattr(outcome, part) for part in parts})
        for notice in filter_reply(reply, "sandboxer", granted, str(self._call.project or "")):
            outcome.notices.append(Notice(source=notice.source, text=f"On this machine: {notice.text}"))
        if reply.decision != outcome.decision and not outcome.stop:
            outcome.reason = None
        for part in parts:
            setattr(outcome, part, getattr(reply, part))
        if not (self._refused or self._overruled):
            return
        # What gave way may have been an earlier hook's write to the same file.
        arrived = {decoded(edit.path) for batch in writes.batches for edit in batch.edits}
        refused = {path: why for path, why in self._overruled.items() if path not in arrived} | self._refused
        for run in outcome.runs:
            run.refused += [Refusal(path=it, reason=refused[it]) for it in run.changed if it in refused]
            run.changed = [path for path in run.changed if path not in refused]
