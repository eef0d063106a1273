"""Warm sandboxes: one for each project and source, replaced when its spec changes."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from sandboxer.cancellation import Cancellation
from sandboxer.errors import SandboxerError, SandboxError, Transient
from sandboxer.sandbox.backends.base import Backend
from sandboxer.sandbox.sandbox import Sandbox
from sandboxer.sandbox.spec import Spec
from sandboxer.settings import Settings


@dataclass(eq=False)
class Lease:
    """A sandbox, started or starting, and the count of those who use it."""

    key: Hashable
    backend: Backend
    spec: Spec
    users: int = 0
    last_used: float = 0.0
    sandbox: Sandbox | None = None
    failure: Exception | None = None
    settled: threading.Event = field(default_factory=threading.Event)
    listeners: list[Callable[[str], None]] = field(default_factory=list)

    def serves(self, backend: Backend, spec: Spec) -> bool:
        broken = self.failure or (self.sandbox and (self.sandbox.failure or self.sandbox.spent))
        return not broken and self.backend is backend and (self.spec is spec or self.spec == spec)

    def report(self, line: str) -> None:
        for listener in tuple(self.listeners):
            listener(line)


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._capacity = int(settings.number("SANDBOXER_MAX_SANDBOXES", 128))
        self._parking_budget = int(settings.number("SANDBOXER_MAX_PARKED", 24, least=0))
        self._lock = threading.Lock()
        self._current: dict[Hashable, Lease] = {}
        # Replaced or evicted, and not yet gone. A busy one finishes its runs first.
        self._leaving: set[Lease] = set()
        self._parking: dict[Lease, int] = {}
        self._closed = False

    @property
    def parks(self) -> bool:
        return self._parking_budget > 0

    def acquire(
        self, key: Hashable, backend: Backend, spec: Spec, settings: Settings, cancellation: Cancellation
    ) -> Lease:
        """A lease whose `sandbox` is ready. Give it back with `release`."""
        lease = self._lease(key, backend, spec, settings)
        if lease.sandbox:
            return lease
        try:
            # The start has a thread of its own, so that an image build outlasts a caller who gives up.
            while not lease.settled.wait(0.05):
                cancellation.check()
            if lease.failure:
                raise lease.failure
        except BaseException:
            self.release(lease)
            raise
        finally:
            if settings.progress in lease.listeners:
                lease.listeners.remove(settings.progress)
        return lease

    def _lease(self, key: Hashable, backend: Backend, spec: Spec, settings: Settings) -> Lease:
        with self._lock:
            if self._closed:
                raise SandboxError("sandboxer is shutting down.")
            lease = self._current.get(key)
            new = not (lease and lease.serves(backend, spec))
            if new or not lease:
                if lease:
                    self._retire(lease)
                self._make_room()
                lease = self._current[key] = Lease(key, backend, spec)
            lease.users += 1
            if not lease.sandbox:
                lease.listeners.append(settings.progress)
            if new:
                lease.users += 1
                threading.Thread(
                    target=self._start, args=(lease, dict(settings.environ)), daemon=True
                ).start()
            return lease

    def _start(self, lease: Lease, environ: dict[str, str]) -> None:
        try:
            lease.backend.prepare(lease.spec.image, lease.report)
            lease.sandbox = _start_with_retries(lease, environ)
        except SandboxerError as error:
            lease.failure = error
        except Exception as error:
            lease.failure = SandboxError(f"The sandbox could not be started: {error!r}.")
            lease.failure.__cause__ = error
        finally:
            self.release(lease)
            lease.settled.set()

    def release(self, lease: Lease) -> None:
        with self._lock:
            lease.users -= 1
            lease.last_used = time.monotonic()
            if lease in self._leaving:
                self._retire(lease)
                return
            if len(self._current) > self._capacity:
                self._make_room(0)
            over_budget = self._count_parked(lease)
        for sandbox in over_budget:
            sandbox.unpark()

    def _count_parked(self, lease: Lease) -> list[Sandbox]:
        """The sandboxes, longest unused first, that must give up their parked interpreters."""
        self._parking.pop(lease, None)
        if not (lease.sandbox and lease.sandbox.parked) or lease in self._leaving:
            return []
        self._parking[lease] = lease.sandbox.parked
        over_budget = []
        while sum(self._parking.values()) > self._parking_budget:
            oldest = next(iter(self._parking))
            del self._parking[oldest]
            over_budget += [oldest.sandbox] if oldest.sandbox else []
        return over_budget

    def _make_room(self, wanted: int = 1) -> None:
        """If every sandbox is busy, the pool runs over its size until some are not."""
        excess = len(self._current) + wanted - self._capacity
        if excess > 0:
            idle = sorted(
                (lease for lease in self._current.values() if not lease.users), key=lambda it: it.last_used
            )
            for lease in idle[:excess]:
                self._retire(lease)

    def _retire(self, lease: Lease) -> None:
        if self._current.get(lease.key) is lease:
            del self._current[lease.key]
        self._parking.pop(lease, None)
        self._leaving = {it for it in self._leaving if it.users or (it.sandbox and not it.sandbox.gone)} | {
            lease
        }
        if lease.sandbox and not lease.users:
            lease.sandbox.stop()

    def leases(self) -> list[Lease]:
        with self._lock:
            return [lease for lease in self._current.values() if lease.sandbox and not lease.sandbox.failure]

    def evict(self, chosen: Callable[[Lease], bool], *, wait: bool = False) -> None:
        """Busy sandboxes among the chosen go when their runs end."""
        with self._lock:
            leaving = [lease for lease in (*self._current.values(), *self._leaving) if chosen(lease)]
            for lease in leaving:
                self._retire(lease)
        for lease in leaving if wait else ():
            if lease.sandbox and not lease.users:
                lease.sandbox.destroy()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            leases = [*self._current.values(), *self._leaving]
        self.evict(lambda lease: True)
        for lease in leases:
            # One that is still building its image has no container yet, and is stopped when it gets one.
            if lease.settled.wait(3) and lease.sandbox:
                lease.sandbox.destroy()


def _start_with_retries(lease: Lease, environ: dict[str, str]) -> Sandbox:
    def start() -> Sandbox:
        return Sandbox(lease.backend, lease.spec, environ, lease.report)

    try:
        return start()
    except Transient:
        # Most starts need no second try, and this import would be a fifth of their time.
        from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

        lease.backend.check()
        again = Retrying(
            retry=retry_if_exception_type(Transient),
            stop=stop_after_attempt(2),
            wait=wait_fixed(0.2),
            reraise=True,
        )
        return again(start)
