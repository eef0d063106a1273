"""Where sandboxer keeps things. The thin client imports this, so it imports nothing but `os`."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PACKAGE = os.path.dirname(os.path.abspath(__file__))


def user_home(environ: "Mapping[str, str]") -> str:
    return environ.get("HOME") or os.path.expanduser("~")


def state_home(environ: "Mapping[str, str]", cwd: str) -> str:
    if chosen := environ.get("SANDBOXER_HOME"):
        return expand(chosen, environ, cwd)
    # Also on macOS, where "Application Support" would put a space in every plugin's path.
    data = environ.get("XDG_DATA_HOME") or os.path.join(user_home(environ), ".local", "share")
    return os.path.join(cwd, data, "sandboxer")


def expand(path: str, environ: "Mapping[str, str]", cwd: str) -> str:
    """An absolute path, read as the caller's shell would; the daemon's own home and directory differ."""
    if path == "~" or path.startswith("~/"):
        path = user_home(environ) + path[1:]
    return os.path.normpath(os.path.join(cwd, path))


def bundled(folder: str) -> str:
    """`images` or `policies`: inside the package in a wheel, beside it in a checkout."""
    inside = os.path.join(PACKAGE, folder)
    return inside if os.path.isdir(inside) else os.path.join(os.path.dirname(PACKAGE), folder)


def make_private(folder: "str | os.PathLike[str]") -> None:
    """Create a folder that only this user can enter, or see to it that an existing one is so."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.getuid():
        raise PermissionError(1, "It belongs to another user", os.fspath(folder))
    if status.st_mode & 0o077:
        os.chmod(folder, 0o700)
