"""Run coding agents' lifecycle hooks, unchanged, in per-project containers."""

__version__ = "0.1.0"

# Loaded on first use: the command's thin client imports this package, and must start in a millisecond.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxer.dispatch.handlers import Evaluation, Verdict
    from sandboxer.errors import Blocked, Cancelled, InputError, SandboxerError, SandboxError, StoreError
    from sandboxer.library import AsyncSandboxer, AsyncSession, Sandboxer, Session
    from sandboxer.outcome import Instruction, Notice, Outcome, Run

__all__ = [
    "AsyncSandboxer",
    "AsyncSession",
    "Blocked",
    "Cancelled",
    "Evaluation",
    "InputError",
    "Instruction",
    "Notice",
    "Outcome",
    "Run",
    "SandboxError",
    "Sandboxer",
    "SandboxerError",
    "Session",
    "StoreError",
    "Verdict",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in __all__:
        for module in ("errors", "outcome", "library", "dispatch.handlers"):
            if found := getattr(import_module(f"sandboxer.{module}"), name, None):
                return found
    raise AttributeError(f"module 'sandboxer' has no attribute {name!r}")
