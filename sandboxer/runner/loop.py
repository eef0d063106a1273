"""A minimal event loop. asyncio would add 50 ms and 8 MB to every sandbox."""

from __future__ import annotations

import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Callback = Callable[[], None]

_TROUBLE = select.POLLHUP | select.POLLERR


class Loop:
    """A callback may be called when its descriptor is not ready after all, so descriptors must not block."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers: dict[Callback, float] = {}

    def on_readable(self, fd: int, callback: Callback | None) -> None:
        self._set(self._readers, fd, callback)

    def on_writable(self, fd: int, callback: Callback | None) -> None:
        self._set(self._writers, fd, callback)

    def _set(self, callbacks: dict[int, Callback], fd: int, callback: Callback | None) -> None:
        if callback:
            callbacks[fd] = callback
        elif not callbacks.pop(fd, None):
            return
        mask = (select.POLLIN if fd in self._readers else 0) | (select.POLLOUT if fd in self._writers else 0)
        if mask:
            self._poll.register(fd, mask)
        else:
            self._poll.unregister(fd)

    def after(self, seconds: float, callback: Callback) -> None:
        """Call once. A callback that is already waiting keeps its time."""
        self._timers.setdefault(callback, time.monotonic() + seconds)

    def forget(self, *callbacks: Callback) -> None:
        for callback in callbacks:
            self._timers.pop(callback, None)

    def step(self) -> None:
        timers = self._timers
        wait = max(0.0, min(timers.values()) - time.monotonic()) * 1000 if timers else None
        for fd, events in self._poll.poll(wait):
            if events & (select.POLLIN | _TROUBLE) and fd in self._readers:
                self._readers[fd]()
            if events & (select.POLLOUT | _TROUBLE) and fd in self._writers:
                self._writers[fd]()
        now = time.monotonic()
        if not timers or min(timers.values()) > now:
            return
        for callback in [callback for callback, due in timers.items() if due <= now]:
            if timers.pop(callback, None) is not None:
                callback()
