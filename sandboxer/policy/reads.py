"""Which host paths a read grant may name."""

import os
from pathlib import Path

from sandboxer.errors import InputError

# A read-only mount doesn't stop a hook from connecting to a socket in it, such as the Docker engine's.
_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/var/run", "/private/var/run", "/sandboxer")
_SANDBOX_OWNS = ("/tmp", "/private/tmp", "/etc", "/usr")


def real_read_path(path: str, project: Path | None, home: Path) -> Path:
    """What a read grant mounts. Raises `InputError` if it can't be mounted safely."""
    real = Path(os.path.realpath(path))
    narrower = "Name only the files or folders that the hook needs."
    if any(real.is_relative_to(folder) or Path(folder).is_relative_to(real) for folder in _SYSTEM):
        raise InputError(f"{path} holds the system's devices or sockets, which no hook may reach.", narrower)
    if str(real) in _SANDBOX_OWNS:
        raise InputError(f"{path} would cover the sandbox's own folder of that name.", narrower)
    if real.is_relative_to(home):
        raise InputError(f"{path} is sandboxer's own state, which no hook may read.")
    if project and (real.is_relative_to(project) or Path(path).is_relative_to(project)):
        raise InputError(
            f"{path} is in the project, which hooks read already.",
            "Use --reveal for a hidden file. For a link that leads out, grant its target.",
        )
    if not (real.is_file() or real.is_dir()):
        raise InputError(f"{path} is not a file or a folder." if real.exists() else f"{path} does not exist.")
    return real
