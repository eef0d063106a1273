"""Letting one thread call off what others are doing for it."""

import threading
from collections.abc import Callable

from sandboxer.errors import Cancelled


class Cancellation:
    def __init__(self) -> None:
        self.requested = False
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], None]] = []

    def cancel(self) -> None:
        with self._lock:
            self.requested = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_cancel(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if not self.requested:
                self._callbacks.append(callback)
                return
        callback()

    def check(self) -> None:
        if self.requested:
            raise Cancelled
