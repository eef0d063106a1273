"""The ways to make a sandbox, and the choice between them."""

import threading

from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends.base import Backend
from sandboxer.settings import ENGINE_VARIABLES, Settings


def create(name: str, settings: Settings) -> Backend:
    if name == "docker":
        from sandboxer.sandbox.backends.docker import Docker

        return Docker(settings)
    from sandboxer.sandbox.backends.bubblewrap import Bubblewrap

    return Bubblewrap(settings)


class Backends:
    """One backend object for each set of settings that callers bring."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, ...], Backend] = {}
        self._lock = threading.Lock()

    def get(self, name: str, settings: Settings) -> Backend:
        variables = ENGINE_VARIABLES if name == "docker" else ("PATH", "HOME")
        key = (name, *map(settings.environ.get, variables))
        with self._lock:
            if key not in self._known:
                self._known[key] = create(name, settings)
            return self._known[key]

    def first_usable(self, settings: Settings) -> str:
        faults = []
        for name in ("docker", "bubblewrap"):
            try:
                self.get(name, settings).check()
            except SandboxError as fault:
                faults.append(fault)
            else:
                return name
        raise SandboxError(
            "There is no usable backend, so no hook can run. " + " ".join(fault.message for fault in faults),
            " Or: ".join(fault.fix for fault in faults if fault.fix),
        )

    def close(self) -> None:
        for backend in self._known.values():
            backend.close()
