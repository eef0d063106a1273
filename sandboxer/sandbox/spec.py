"""Everything that a backend needs to start a sandbox. Two equal specs can share one."""

from dataclasses import dataclass

from sandboxer.mount import Mount

HOME = "/sandboxer/home"
TEMP = "/tmp"
USER_NAME = "sandbox"


@dataclass(frozen=True, slots=True)
class Resources:
    memory: int
    cpus: float
    processes: int
    temp: int


@dataclass(frozen=True, slots=True)
class Spec:
    project: str
    source: str
    mounts: tuple[Mount, ...]
    """In any order: backends mount parents first, and of two on one target the later."""
    resources: Resources
    policy: str = ""
    """Any change of policy needs a new sandbox: processes in the old one may hold what was revoked."""
    hosts: tuple[str, ...] = ()
    background: bool = False
    parking: bool = True
    image: str | None = None
    first_on_path: tuple[str, ...] = ()
    search_path: str = ""
    """The caller's PATH, for a backend that borrows the host's programs."""

    def ordered_mounts(self) -> list[Mount]:
        by_target = {mount.target: mount for mount in self.mounts}
        return sorted(by_target.values(), key=lambda mount: mount.target.count("/"))
