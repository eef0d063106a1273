"""The errors that sandboxer raises on purpose. Each message names its cause; `fix` says what to do.

SandboxerError
├── InputError      a file, payload, name or option is wrong
├── SandboxError    no sandbox could be started, or one broke
│   └── Transient   another try may work
├── StoreError      the state database can't be used
├── Cancelled       the caller gave up on an event
└── Blocked         a hook refused a model request
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandboxer.outcome import Outcome


class SandboxerError(Exception):
    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message} Fix: {self.fix}" if self.fix else self.message


class InputError(SandboxerError, ValueError):
    pass


class SandboxError(SandboxerError):
    pass


class Transient(SandboxError):
    pass


class StoreError(SandboxerError):
    pass


class Cancelled(SandboxerError):
    def __init__(self, outcome: Outcome | None = None) -> None:
        super().__init__("The event was cancelled.")
        self.outcome = outcome
        """What the hooks had done by then. It is no answer."""


class Blocked(SandboxerError):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.reason or f"A {outcome.event} hook blocked the request.")
        self.outcome = outcome
        self.reason = self.message
