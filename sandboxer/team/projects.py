"""The name by which a team knows a project."""

import posixpath
import re

from sandboxer.errors import InputError

_REMOTE = re.compile(
    r"[a-z][a-z0-9+.-]*://(?:[^/]*@)?(?P<host>[^/]*?)(?::\d*)?(?P<path>/[^?#]*).*"
    r"|(?:[^/]*@)?(?P<ssh_host>[^/:]+):(?P<ssh_path>.+)",
    re.IGNORECASE,
)
_LONGEST = 300


def project_name(text: str) -> str:
    """A given name, or a git remote without what differs between clones: protocol, user, port and case."""
    name = text.strip()
    if remote := _REMOTE.fullmatch(name):
        path = remote["path"] or remote["ssh_path"]
        name = f"{remote['host'] or remote['ssh_host'] or ''}/{path.lstrip('/')}"
    name = (name and posixpath.normpath(name)).strip("/").lower().removesuffix(".git").strip("/")
    if not name or name == "*" or len(name) > _LONGEST or not name.isprintable():
        raise InputError(
            f"{name[:80]!r} can't be a project's name.",
            f"Set SANDBOXER_PROJECT to a name of up to {_LONGEST} printable characters.",
        )
    return name
