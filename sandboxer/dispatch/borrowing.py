"""What hooks need of the user's set-up: the project's Python, a name for git, and trusted certificates."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sandboxer.mount import Mount
from sandboxer.policy.model import Policy
from sandboxer.sandbox.bootstrap import CERTIFICATES, NODE_CERTIFICATES, file_mount
from sandboxer.settings import Settings
from sandboxer.sources.scripts import head
from sandboxer.stamps import Stamps

# Folders that hold nothing but Pythons: a variable that moves one, its usual place, and the rest of the path.
_PYTHON_STORES = (
    ("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", ""),
    ("XDG_DATA_HOME", "~/.local/share", "uv/python"),
    ("PYENV_ROOT", "~/.pyenv", "versions"),
    ("ASDF_DATA_DIR", "~/.asdf", "installs/python"),
    ("MISE_DATA_DIR", "~/.local/share/mise", "installs/python"),
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
# A PEM file may hold a private key too.
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
# Not the caller's PATH, which may have the project's own programs on it.
_GIT_FOLDERS = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"


def borrowed_mounts(
    policy: Policy, project: Path | None, home: Path, settings: Settings, stamps: Stamps
) -> list[Mount]:
    """`project` is None also for a team member's copy: the server's own set-up is not theirs."""
    mounts = list(_certificates(home, settings, stamps)) if policy.hosts else []
    if project and policy.workspace:
        mounts += _git_identity(project, home, settings, stamps)
        if sys.platform == "linux" and not policy.setup:
            mounts += dict.fromkeys(_pythons(project, settings, stamps))
    return mounts


def project_path(project: Path | None, settings: Settings) -> tuple[str, ...]:
    """The project's folders on the caller's PATH, such as an activated environment's."""
    # Another system's programs would only hide the image's.
    folders = settings.environ.get("PATH", "").split(":") if project and sys.platform == "linux" else []
    return tuple(folder for folder in map(os.path.normpath, folders) if folder.startswith(f"{project}/"))


def tool_variables(project: Path, stamps: Stamps) -> dict[str, str]:
    """`uv run` would rebuild the project whenever a file's time differs, and it has no network to do so."""
    stamps.add(project / "uv.lock")
    return {"UV_NO_SYNC": "1"} if os.path.exists(project / "uv.lock") else {}


def _pythons(project: Path, settings: Settings, stamps: Stamps) -> Iterator[Mount]:
    """The project's author chooses its links, so they may only pick among a version manager's Pythons."""
    stores = [
        settings.path(settings.environ.get(name) or usual) / rest for name, usual, rest in _PYTHON_STORES
    ]
    for folder in (project / ".venv/bin", project / "venv/bin", *map(Path, project_path(project, settings))):
        path = folder / "python"
        stamps.add(path)
        for _ in range(4):
            if not os.path.islink(path):
                break
            path = Path(os.path.normpath(path.parent / os.readlink(path)))
            prefix = path.parent.parent
            if prefix.parent in stores and os.path.isfile(path):
                parts = [part for part in (prefix / "bin", prefix / "lib") if part.is_dir()]
                # uv reaches 3.12.4 through a link named for 3.12.
                yield from (
                    Mount(str(it.resolve()), str(name)) for it in parts for name in (it, it.resolve())
                )


def _certificates(home: Path, settings: Settings, stamps: Stamps) -> Iterator[Mount]:
    """Behind a proxy that inspects TLS, no download works without the ones that the host trusts."""
    named = [settings.path(path) for path in map(settings.environ.get, _CERTIFICATE_VARIABLES) if path]
    system = [Path(path) for path in _SYSTEM_BUNDLES]
    stamps.add(*named)
    # Node starts more slowly with any, so it gets only those that the user named.
    for target, files in ((CERTIFICATES, system + named), (NODE_CERTIFICATES, named)):
        found = (
            block for file in files if os.path.isfile(file) for block in _CERTIFICATE.findall(head(file))
        )
        if bundle := b"\n".join(dict.fromkeys(found)):
            yield file_mount(home, target, bundle + b"\n")


def _git_identity(project: Path, home: Path, settings: Settings, stamps: Stamps) -> Iterator[Mount]:
    """As the system's settings, so that the repository's own win. Its reflog shows both values anyway."""
    config_home = settings.path(settings.environ.get("XDG_CONFIG_HOME") or "~/.config")
    files = (settings.path("~/.gitconfig"), config_home / "git/config")
    stamps.add(*files)
    contents = tuple(head(file) for file in files if os.path.isfile(file))
    if contents and (identity := _ask_git(project, settings.user_home, str(config_home), contents)):
        # Docker Desktop and rootless engines can show the workspace under another owner.
        yield file_mount(home, "/etc/gitconfig", b"[safe]\ndirectory = *\n[user]\n" + identity)


@lru_cache(maxsize=64)
def _ask_git(project: Path, user_home: str, config_home: str, contents: object) -> bytes:
    """Git itself follows `includeIf`, with which people keep a second address for work."""
    answer = b""
    if git := shutil.which("git", path=_GIT_FOLDERS):
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run(
                [git, "config", "--global", "--includes", "--null", "--get-regexp", r"^user\.(name|email)$"],
                cwd=project,
                env={"HOME": user_home, "XDG_CONFIG_HOME": config_home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=2,
            ).stdout
    pairs = re.findall(rb"user\.(name|email)\n([^\0\n]*)\0", answer)
    return b"".join(b'%s = "%s"\n' % (key, re.sub(rb'["\\]', rb"\\\g<0>", value)) for key, value in pairs)
