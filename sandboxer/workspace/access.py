"""One source's view of a workspace."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from sandboxer.errors import SandboxError
from sandboxer.mount import Mount
from sandboxer.outcome import Refusal
from sandboxer.workspace.layout import Layout
from sandboxer.workspace.paths import relative, within

MOST_MASKS = 1000


@dataclass(slots=True)
class RunResult:
    """What became of a run's writes. Paths are relative to the root."""

    discard: bool = False
    changed: list[str] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)


class Access:
    """The read-only view: the live tree, with masks over its secrets."""

    def __init__(self, root: str, layout: Callable[[], Layout], reveal: tuple[str, ...]) -> None:
        self._root = root
        self._current_layout = layout
        self._reveal = frozenset("" if path == "." else path for path in reveal)
        self._lock = threading.Condition(threading.Lock())
        self._layout: Layout | None = None
        self._mounts: tuple[Mount, ...] = ()

    def mounts(self) -> tuple[Mount, ...]:
        """What to mount for the next run. A sandbox that was built from other mounts must not be used."""
        with self._lock:
            layout = self._current_layout()
            if layout is not self._layout:
                self._publish(layout, [*layout.mounts, *self._masks(layout)])
            return self._mounts

    def reserve(self, mounts: Iterable[Mount]) -> None:
        """These will be mounted inside the workspace, along with the next `mounts`."""

    def run(self, discard: bool = False) -> AbstractContextManager[RunResult]:
        """Wrap one run of a hook. The result is filled in when the block ends."""
        return nullcontext(RunResult(discard))

    def close(self) -> None:
        """Let go of the private copy, if there is one. End the sandbox first."""

    def _publish(self, layout: Layout, mounts: list[Mount]) -> None:
        self._layout = layout
        if tuple(mounts) != self._mounts:
            self._mounts = tuple(mounts)

    def _masks(self, layout: Layout) -> list[Mount]:
        masks = [
            mask
            for path, mask in sorted(layout.masks.items())
            if path in layout.special
            or not any(map(self._is_revealed, [path, *layout.aliases.get(path, ())]))
        ]
        if len(masks) > MOST_MASKS:
            raise SandboxError(
                f"{self._root} has {len(masks)} secrets and sockets to hide, such as "
                f"{masks[len(masks) // 2].target!r}, and the limit is {MOST_MASKS}.",
                "Move them out of the project, commit those that are no secret, "
                "or show a folder with `sandboxer allow SOURCE --reveal FOLDER`.",
            )
        return masks

    def _is_revealed(self, path: str) -> bool:
        return within(relative(path, self._root) or "", self._reveal)
