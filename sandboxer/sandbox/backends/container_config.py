"""What Docker or Podman is asked for, to make a sandbox of a container."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandboxer.mount import Mount
from sandboxer.runner.frames import FILTER
from sandboxer.sandbox.backends import seccomp
from sandboxer.sandbox.spec import TEMP, Spec


@dataclass(frozen=True, slots=True)
class Engine:
    info: dict[str, Any]
    is_podman: bool = False
    runtime: str | None = None
    """The one that the user chose, if any."""


def container_config(
    engine: Engine, home: Path, spec: Spec, image: str, command: tuple[str, ...]
) -> dict[str, Any]:
    """Sent as it stands: the SDK's helpers would add the proxy settings of the user's Docker config."""
    limits, mounts = spec.resources, spec.ordered_mounts()
    security = engine.info.get("SecurityOptions") or ()
    # A rootless engine's root is the user who runs it.
    rootless = "name=rootless" in security
    temp = f"rw,exec,nosuid,nodev,mode=1777,size={limits.temp}"
    cover, variables = "size=64k", ["LANG=C.UTF-8"]
    if engine.is_podman:
        # It would fill a tmpfs with a copy of what that is there to hide. Docker refuses this option.
        cover += ",notmpcopyup"
        if system_calls := seccomp.program(engine.info["Architecture"], has_cgroup=True):
            variables.append(f"{FILTER}={system_calls.hex()}")
    labels = {"home": home, "pid": os.getpid(), "project": spec.project, "source": spec.source}
    host: dict[str, Any] = {
        "AutoRemove": True,
        "Init": False,
        "NetworkMode": "none",
        # Under `userns-remap` our uid would become one that can't use its own private folders.
        "UsernsMode": "host" if "name=userns" in security else "",
        "IpcMode": "private",
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        # Under SELinux a mount is unreadable unless the user's files are relabelled, or labels are off.
        "SecurityOpt": ["no-new-privileges", *(["label=disable"] if "name=selinux" in security else [])],
        "LogConfig": {"Type": "none"},
        "Runtime": engine.runtime,
        "Mounts": [_bind(mount) for mount in mounts if mount.source],
        "Tmpfs": {TEMP: temp} | {mount.target: cover for mount in mounts if not mount.source},
        "ShmSize": limits.temp,
        "Memory": limits.memory,
        "MemorySwap": limits.memory,
        "PidsLimit": limits.processes,
    }
    # An engine refuses a CPU limit that it can't enforce. The runner then enforces it.
    if engine.info.get("CpuCfsQuota", True):
        host |= {"CpuPeriod": 100_000, "CpuQuota": int(min(limits.cpus, engine.info["NCPU"]) * 100_000)}
    return {
        "Image": image,
        "Entrypoint": command[:1],
        "Cmd": command[1:],
        "Env": variables,
        "User": "0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
        "Hostname": "sandbox",
        "WorkingDir": "/",
        "Labels": {f"sandboxer.{key}": str(value) for key, value in labels.items()},
        "Healthcheck": {"Test": ["NONE"]},
        # When the stream closes, even by `kill -9` of this process, the runner exits.
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
        "HostConfig": host,
    }


def _bind(mount: Mount) -> dict[str, Any]:
    bind = {
        "Type": "bind",
        "Source": mount.source,
        "Target": mount.target,
        "ReadOnly": not mount.writable,
    }
    # A mount below a read-only one stays writable on older engines and kernels, so those are left out.
    return bind | {"BindOptions": {"NonRecursive": True}}
