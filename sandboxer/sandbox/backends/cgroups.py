"""Kernel limits for a bubblewrap sandbox, by whichever means this host gives its user.

Where there is none, the runner sees that and enforces the limits by watching.
"""

import itertools
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sandboxer.sandbox.backends.base import is_alive
from sandboxer.sandbox.spec import Resources

_ROOT = Path("/sys/fs/cgroup")
_ENTER = str(Path(__file__).with_name("enter-cgroup.sh"))
_CONTROLLERS = ("memory", "pids", "cpu")
_numbers = itertools.count()


@dataclass
class Confinement:
    launcher: list[str] = field(default_factory=list)
    """What to put before the bwrap command."""
    environ: dict[str, str] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    """The version 1 cgroups made for this sandbox, by controller."""

    def release(self) -> None:
        # A cgroup can't be removed until the kernel has finished with its killed processes.
        deadline = time.monotonic() + 2
        for folder in self.folders.values():
            while folder.exists() and time.monotonic() < deadline:
                try:
                    folder.rmdir()
                except OSError:
                    time.sleep(0.002)


class Cgroups:
    def __init__(self, environ: Mapping[str, str]) -> None:
        names = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
        self._bus = {name: environ[name] for name in names if name in environ}

    def confine(self, limits: Resources) -> Confinement:
        if self._own_v1_cgroups:
            return self._make_v1(limits)
        if self._systemd_run:
            return Confinement(_scope(self._systemd_run, limits), self._bus)
        return Confinement()

    @cached_property
    def _own_v1_cgroups(self) -> dict[str, Path]:
        """Ours go below the caller's own, so that limits on the caller still hold."""
        found = {}
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in set(controllers.split(",")) & set(_CONTROLLERS):
                folder = _ROOT / controller / path.lstrip("/")
                if os.access(folder, os.W_OK):
                    found[controller] = folder
                    _remove_abandoned(folder)
        return found

    def _make_v1(self, limits: Resources) -> Confinement:
        name = f"sandboxer-{os.getpid()}-{next(_numbers)}"
        values = {
            "memory": {
                "limit_in_bytes": limits.memory,
                "memsw.limit_in_bytes": limits.memory,
                "swappiness": 0,
            },
            "pids": {"max": limits.processes},
            "cpu": {"cfs_period_us": 100_000, "cfs_quota_us": int(limits.cpus * 100_000)},
        }
        folders = {}
        for controller, parent in self._own_v1_cgroups.items():
            with suppress(OSError):
                (parent / name).mkdir(exist_ok=True)
                folders[controller] = parent / name
            for key, value in values[controller].items():
                with suppress(OSError):  # The runner checks what is in force.
                    (parent / name / f"{controller}.{key}").write_text(str(value))
        return Confinement(["/bin/sh", _ENTER, *map(str, folders.values()), "--"], folders=folders)

    @cached_property
    def _systemd_run(self) -> list[str] | None:
        program = shutil.which("systemd-run", path="/usr/bin:/bin:/run/current-system/sw/bin")
        if not program or not (_ROOT / "cgroup.controllers").exists():
            return None
        plain = [program, *(["--user"] if os.getuid() else []), "--scope", "--quiet", "--collect"]
        # From version 253 systemd stops a whole scope when one process is killed for memory, unless told
        # otherwise; earlier versions don't know the setting.
        for command in ([*plain, "--property=OOMPolicy=continue"], plain):
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(
                    [*command, "/bin/sh", "-c", ":"],
                    env=self._bus,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=5,
                    check=True,
                )
                return command
        return None


def _scope(systemd_run: list[str], limits: Resources) -> list[str]:
    properties = {
        "MemoryMax": limits.memory,
        "MemorySwapMax": 0,
        "TasksMax": limits.processes,
        "CPUQuota": f"{max(1, int(limits.cpus * 100))}%",
    }
    options = [f"--property={key}={value}" for key, value in properties.items()]
    return [*systemd_run, *options, "/bin/sh", _ENTER, "--scope"]


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob("sandboxer-[0-9]*-*"):
        with suppress(OSError, ValueError):
            if not is_alive(int(folder.name.split("-")[1])):
                # A stopped runner has yet to see that its stream has ended.
                members = [int(pid) for pid in (folder / "cgroup.procs").read_text().split()]
                for pid in filter(None, members):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGCONT)
                Confinement(folders={"": folder}).release()
