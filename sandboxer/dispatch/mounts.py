"""What a source's sandbox shows of the host, besides the workspace."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sandboxer.mount import Mount
from sandboxer.sandbox.spec import HOME

NO_PROJECT = "/sandboxer/workspace"
TRANSCRIPTS = "/sandboxer/transcripts"


def plain_path(real: Path, stand_in: str) -> str:
    """The real path, unless a hook that leaves it unquoted would break on it."""
    return str(real) if re.fullmatch(r"[\w/.@+-]+", str(real)) else stand_in


def conversation_folder(session_id: str) -> str:
    """The name of a conversation's own folder. A session id is any text, and so is no name itself."""
    return hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:16]


def stamp(path: str | Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino


def show(given: Path, real: Path, user_home: str, private_home: Path) -> list[Mount]:
    """Mount a host path under each name by which a hook may know it, `~/...` included."""
    targets = {str(given), str(real)}
    if given.is_relative_to(user_home) and given != Path(user_home):
        relative = given.relative_to(user_home)
        _make_mount_point(private_home, relative, folder=real.is_dir())
        targets.add(f"{HOME}/{relative}")
    return [Mount(str(real), target, stamp=stamp(real)) for target in sorted(targets)]


def _make_mount_point(top: Path, relative: Path, *, folder: bool) -> None:
    """The private home is the hook's to change, so a link in the way is removed and never followed."""
    handle = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for depth, name in enumerate(relative.parts, 1):
            is_file = depth == len(relative.parts) and not folder
            with suppress(FileNotFoundError):
                mode = os.lstat(name, dir_fd=handle).st_mode
                if not (stat.S_ISDIR(mode) or (is_file and stat.S_ISREG(mode))):
                    os.unlink(name, dir_fd=handle)
            with suppress(FileExistsError):
                if is_file:
                    os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=handle))
                else:
                    os.mkdir(name, 0o700, dir_fd=handle)
            if not is_file:
                parent, handle = (
                    handle,
                    os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=handle),
                )
                os.close(parent)
    finally:
        os.close(handle)


def cover(mounts: Iterable[Mount], folder: Path) -> list[Mount]:
    """Hide a folder wherever a mount of one above it would show it."""
    wider = (mount for mount in mounts if mount.source and str(folder).startswith(f"{mount.source}/"))
    return [Mount(None, mount.target + str(folder).removeprefix(str(mount.source))) for mount in wider]
