"""Checks for container runtimes other than runc and crun, whose mounts are not simply the kernel's."""

from collections.abc import Callable
from pathlib import Path

from sandboxer.errors import SandboxError
from sandboxer.folders import scratch_folder
from sandboxer.mount import Mount
from sandboxer.sandbox.spec import Spec

USUAL = ("runc", "crun")
_PLACE = "/sandboxer/trial"


def check_read_only(runtime: str, home: Path, run: Callable[[Mount, tuple[str, ...]], str]) -> None:
    """gVisor 20240729 refuses `> file` in a read-only mount only after it has emptied the host's file."""
    with scratch_folder(home) as folder:
        (file := folder / "file").write_text("whole")
        said = run(Mount(str(folder), _PLACE), ("/bin/sh", "-c", f"true > {_PLACE}/file"))
        if file.read_text() != "whole":
            raise SandboxError(
                f"The runtime {runtime} lets a hook empty the files of a read-only folder.",
                "For gVisor, add --directfs=false to its `runtimeArgs` in the engine's daemon.json.",
            )
        if "read-only" not in said.lower():
            raise SandboxError(f"A read-only folder could not be tried with the runtime {runtime}: {said}")


def check_masks(runtime: str, spec: Spec) -> None:
    """gVisor fails to start, with no word of why, on a mount over a socket, and hangs on one over a FIFO."""
    for mount in spec.mounts if "runsc" in runtime or "gvisor" in runtime else ():
        if (target := Path(mount.target)).is_socket() or target.is_fifo():
            raise SandboxError(
                f"gVisor can't hide {target}, which is a socket or a FIFO.",
                "Stop the program that made it and delete it, or unset SANDBOXER_RUNTIME.",
            )
