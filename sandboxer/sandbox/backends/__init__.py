"""The ways to make a sandbox, and the choice between them."""

import threading

from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends.base import Backend
from sandboxer.settings import CLUSTER_VARIABLES, ENGINE_VARIABLES, Settings

_VARIABLES = {
    "docker": ENGINE_VARIABLES,
    "bubblewrap": ("PATH", "HOME"),
    "kubernetes": (*CLUSTER_VARIABLES, "HOME", "SANDBOXER_IMAGE", "SANDBOXER_RUNTIME"),
}


def create(name: str, settings: Settings) -> Backend:
    if name == "docker":
        from sandboxer.sandbox.backends.docker import Docker

        return Docker(settings)
    if name == "kubernetes":
        try:
            from sandboxer.sandbox.backends.kubernetes.backend import Kubernetes
        except ModuleNotFoundError as error:
            raise SandboxError(
                f"The kubernetes backend needs the package {error.name}.",
                "pip install 'sandboxer[kubernetes]'",
            ) from error
        return Kubernetes(settings)
    from sandboxer.sandbox.backends.bubblewrap import Bubblewrap

    return Bubblewrap(settings)


class Backends:
    """One backend object for each set of settings that callers bring."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, ...], Backend] = {}
        self._lock = threading.Lock()

    def get(self, name: str, settings: Settings) -> Backend:
        key = (name, *map(settings.environ.get, _VARIABLES[name]))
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
