"""Recording whose each run is and what its event was, and showing its output while it runs."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from sandboxer.dispatch.result import Result
from sandboxer.errors import StoreError
from sandboxer.events import Event
from sandboxer.server.metrics import Metrics
from sandboxer.server.mirror import Mirror
from sandboxer.sites import Site
from sandboxer.store.history import History, KeptEvent, TeamRun
from sandboxer.store.runs import KEPT_OUTPUT, new_run_id, storable
from sandboxer.text import redacted

MOST_KEPT_PAYLOAD = 2**20
# Most runs have ended by then, and cost the database nothing more.
_SHOWN_AFTER_SECONDS = 0.2
_RENEWED_SECONDS = 2.0
_MOST_UNOWNED = 1000


@dataclass(eq=False)
class _Running:
    recorder: "Recorder"
    result: Result
    event: Event
    secrets: list[str]
    output: dict[int, bytearray] = field(default_factory=lambda: {1: bytearray(), 2: bytearray()})
    grown: bool = True
    shown_at: float = 0.0

    def take(self, stream: int, data: bytes) -> None:
        self.output[stream] += data
        self.grown = True

    def text(self, stream: int) -> str:
        """The latest output. A secret may be cut at either end, so those parts are held back."""
        margin = 6 * max(map(len, self.secrets), default=0)
        text = redacted(self.output[stream][-KEPT_OUTPUT - margin :].decode(errors="replace"), self.secrets)
        if len(self.output[stream]) > KEPT_OUTPUT + margin:
            text = text[margin:]
        starts = (it[:end] for it in self.secrets for end in range(1, min(len(it), KEPT_OUTPUT)))
        return str(text.removesuffix(max(filter(text.endswith, starts), key=len, default="")))

    def view(self) -> TeamRun:
        result, site, plan = self.result, self.recorder.site, self.result.plan
        assert result.id and plan
        return TeamRun(
            id=result.id,
            source=result.source.name,
            hook=result.hook.label,
            status="running",
            stdout=self.text(1),
            stderr=self.text(2),
            duration_ms=round((time.time() - result.started_at) * 1000),
            backend=plan.backend.name,
            started_at=datetime.fromtimestamp(result.started_at, UTC),
            project=site.key,
            session_id=storable(self.event.session_id),
            event=self.event.name,
            file=storable(site.show(str(result.hook.file))),
            digest=plan.digest,
            image=plan.image,
            policy=json.loads(plan.policy.as_json),
            owner=site.owner,
        )


class Board:
    """The runs under way in this process. Readers find them in the database, whichever replica they ask."""

    def __init__(self, history: History, metrics: Metrics) -> None:
        self.history, self.metrics = history, metrics
        self.running: dict[str, _Running] = {}
        self._shown: set[str] = set()
        self.unowned: deque[Callable[[], None]] = deque(maxlen=_MOST_UNOWNED)
        """For each run that ended while the database was away, what records its owner."""

    def publish(self) -> None:
        while self.unowned:
            own = self.unowned.popleft()
            try:
                own()
            except StoreError:
                self.unowned.appendleft(own)
                raise
        now = time.time()
        for run_id, run in self.running.copy().items():
            due = run.grown or now - run.shown_at > _RENEWED_SECONDS
            if due and now - run.result.started_at > _SHOWN_AFTER_SECONDS:
                if run_id not in self._shown:
                    run.recorder.own(run_id, run.event)
                run.grown, run.shown_at = False, now
                self._shown.add(run_id)
                self.history.show_running(run.view())
        # A run's row is left to lapse: the log hides it, and may not have the run yet.
        self._shown &= self.running.copy().keys()


class Recorder:
    """The `Observer` of one request."""

    def __init__(
        self, board: Board, site: Site, mirror: Mirror | None, share: bool, secrets: list[str]
    ) -> None:
        self.site, self._mirror = site, mirror
        self._board, self._share, self._secrets = board, share, secrets
        self._lock = threading.Lock()
        self._kept: list[tuple[Event, str]] = []

    def started(self, result: Result, event: Event, secrets: list[str]) -> Callable[[int, bytes], None]:
        result.id = result.id or new_run_id()
        if self._mirror and result.hook.background:
            self._mirror.expect_late(result.id, result.source.name, event.name)
        running = self._board.running[result.id] = _Running(self, result, event, secrets)
        return running.take

    def ended(self, result: Result, event: Event) -> None:
        assert result.run
        if self._mirror and result.hook.background:
            cancelled = (result.run.detail or "").endswith("was cancelled.")
            self._mirror.keep_late(result.run.id, finished=not cancelled)
        self._board.running.pop(result.id or "", None)
        self._board.metrics.count_run(event.name, result.run)
        # The hook's answer must not be lost with the database. A run with no owner is for administrators.
        try:
            self.own(result.run.id, event)
        except StoreError:
            self._board.unowned.append(partial(self.own, result.run.id, event))

    def own(self, run_id: str, event: Event) -> None:
        assert self.site.owner
        self._board.history.add_owner(run_id, self.site.owner, self._share, self._keep(event))

    def _keep(self, event: Event) -> str:
        with self._lock:
            if known := next((name for kept, name in self._kept if kept is event), None):
                return known
            name = new_run_id()
            if len(event.json) <= MOST_KEPT_PAYLOAD:
                payload, native = redacted([dict(event.payload), event.native], self._secrets)
                folder = storable(self.site.shown) or None
                kept = KeptEvent(
                    name=event.name, payload=payload, agent=event.agent, native=native, folder=folder
                )
                self._board.history.add_event(name, kept)
            self._kept.append((event, name))
            return name
