"""Each member's share of this process, so that one can't starve the rest."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import Dispatcher
from sandboxer.server.errors import Refusal
from sandboxer.server.options import Options

# Agents fire in bursts, so several times the quota may wait for a turn.
_WAITING_PER_TURN = 4


class Quotas:
    def __init__(self, dispatcher: Dispatcher, options: Options) -> None:
        self._dispatcher, self._options = dispatcher, options
        self._changed = threading.Condition()
        self._running: Counter[str] = Counter()
        self._waiting: Counter[str] = Counter()

    @contextmanager
    def turn(self, member: str, cancellation: Cancellation) -> Iterator[None]:
        most = self._options.member_events
        with self._changed:
            if self._waiting[member] >= most * _WAITING_PER_TURN:
                raise Refusal(
                    429,
                    f"{member} has {most} events under way, which is the quota, and too many waiting.",
                    "Fire fewer at once, or have an administrator raise SANDBOXER_MEMBER_EVENTS.",
                )
            self._waiting[member] += 1
            try:
                while not self._changed.wait_for(lambda: self._running[member] < most, 0.1):
                    cancellation.check()
            finally:
                self._waiting[member] -= 1
            self._running[member] += 1
        try:
            yield
        finally:
            with self._changed:
                self._running[member] -= 1
                self._changed.notify_all()
            self._trim_sandboxes(member)

    def _trim_sandboxes(self, member: str) -> None:
        """A member's own idle sandboxes go before the pool has to end anyone else's."""
        own = [lease for site, lease in self._dispatcher.leases() if site.owner == member]
        if (excess := len(own) - self._options.member_sandboxes) > 0:
            idle = sorted((lease for lease in own if not lease.users), key=lambda lease: lease.last_used)
            self._dispatcher.services.pool.evict(set(idle[:excess]).__contains__)
