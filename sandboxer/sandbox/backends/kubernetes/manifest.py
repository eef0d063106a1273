"""A sandbox's pod, at the `restricted` level of the Pod Security Standards."""

import os
import secrets
import socket
from typing import Any

from sandboxer.runner import frames
from sandboxer.sandbox.backends.base import RUNNER_ARGUMENTS
from sandboxer.sandbox.backends.kubernetes.files import VOLUME
from sandboxer.sandbox.backends.kubernetes.layout import Place, mount_points
from sandboxer.sandbox.spec import TEMP, Spec

HOOKS, FILES = "hooks", "files"
LABELS = {"app.kubernetes.io/managed-by": "sandboxer", "app.kubernetes.io/component": "sandbox"}
START_SECONDS = 300

# Once attached to, a container ends with its stream. This ends one whose server died before that.
_AWAIT_KEY = f"""
import os, select
select.select([0], [], [], {START_SECONDS})[0] or os._exit(1)
os.environ["{frames.VEIL_KEY}"] = os.read(0, 64).decode()
"""
# A pod spec has no limit on processes. The kernel has one for each uid, and each pod has a uid of its own.
# The two extra are the keeper and the pod's pause process.
_LIMIT_PROCESSES = """
import resource
most = min({0} + 2, resource.getrlimit(resource.RLIMIT_NPROC)[1] % 2**63)
resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
"""
_MAKE_MOUNT_POINTS = f"""
import os, sys
os.chdir("{VOLUME}")
for path in sys.argv[1:]:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    path.endswith("/") or open(path, "x").close()
"""


def unused_uid() -> int:
    """Above the ranges that people and systemd use."""
    return 1_000_000 + secrets.randbelow(1_800_000_000)


def manifest(
    spec: Spec, places: list[Place], uid: int, default_image: str, runtime_class: str | None
) -> dict[str, Any]:
    temporary = {TEMP: spec.resources.temp, "/dev/shm": spec.resources.temp}
    temporary |= {place.mount.target: 2**16 for place in places if not place.mount.source}
    volumes = [
        {"name": f"temp-{number}", "emptyDir": {"medium": "Memory", "sizeLimit": str(size)}}
        for number, size in enumerate(temporary.values())
    ]
    mounts = [{"name": f"temp-{number}", "mountPath": path} for number, path in enumerate(temporary)]
    mounts += [
        _mount(place) for place in places if place.mount.source and place.mount.target not in temporary
    ]
    about = {"project": spec.project, "source": spec.source, "owner": f"{socket.gethostname()}/{os.getpid()}"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"sandboxer-{secrets.token_hex(6)}",
            "labels": LABELS,
            "annotations": {f"sandboxer/{key}": value for key, value in about.items()},
        },
        "spec": {
            "containers": [
                _keeper(places, default_image),
                _runner(spec, spec.image or default_image, mounts),
            ],
            "volumes": [{"name": FILES, "emptyDir": {"sizeLimit": "16Gi"}}, *volumes],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "runtimeClassName": runtime_class,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": uid,
                "runAsGroup": uid,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }


def _mount(place: Place) -> dict[str, Any]:
    return {
        "name": FILES,
        "subPath": str(place.number),
        "mountPath": place.mount.target,
        "readOnly": not place.mount.writable,
    }


def _keeper(places: list[Place], image: str) -> dict[str, Any]:
    # The kubelet starts no further container until this has ended. An init container would cost seconds.
    prepare = ["python3", "-I", "-S", "-c", _MAKE_MOUNT_POINTS, *mount_points(places)]
    return _container(FILES, image, "", 2**30, 1) | {
        "volumeMounts": [{"name": FILES, "mountPath": VOLUME}],
        "lifecycle": {"postStart": {"exec": {"command": prepare}}},
    }


def _runner(spec: Spec, image: str, mounts: list[Any]) -> dict[str, Any]:
    limits = spec.resources
    prelude = _LIMIT_PROCESSES.format(limits.processes)
    return _container(HOOKS, image, prelude, limits.memory, limits.cpus) | {"volumeMounts": mounts}


def _container(name: str, image: str, prelude: str, memory: int, cpus: float) -> dict[str, Any]:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["python3", *RUNNER_ARGUMENTS[:-1], _AWAIT_KEY + prelude + RUNNER_ARGUMENTS[-1]],
        "env": [{"name": "LANG", "value": "C.UTF-8"}],
        "workingDir": "/",
        "stdin": True,
        "stdinOnce": True,
        # A sandbox is idle nearly all the time, so the scheduler is told of what an idle one holds.
        "resources": {
            "requests": {"memory": str(min(memory, 2**25)), "cpu": "5m"},
            "limits": {"memory": str(memory), "cpu": f"{max(10, int(cpus * 1000))}m"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
