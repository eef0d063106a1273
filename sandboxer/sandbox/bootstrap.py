"""What every sandbox is given at its start: the runner's code, support files and base variables."""

import hashlib
import importlib.util
import marshal
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sandboxer import runner
from sandboxer.mount import Mount
from sandboxer.runner import frames
from sandboxer.sandbox.egress import proxy_environment
from sandboxer.sandbox.spec import HOME, TEMP, USER_NAME, Spec

_MODULES = (
    "frames",
    "loop",
    "tunnels",
    "proxy",
    "processes",
    "fence",
    "limits",
    "job",
    "commands",
    "parking",
    "main",
)
_LOADER = """
import sys
magic, modules, config = arguments
same_python = magic == sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
for name in ("sandboxer", "sandboxer.runner"):
    package = sys.modules[name] = type(sys)(name)
for name, source, code in modules:
    module = sys.modules["sandboxer.runner." + name] = type(sys)(name)
    setattr(package, name, module)
    exec(marshal.loads(code) if same_python else compile(source, name, "exec"), vars(module))
del arguments, modules, source, code
module.main(config)
"""
_ENVIRONMENT = {
    "HOME": HOME,
    "TMPDIR": TEMP,
    "USER": USER_NAME,
    "LOGNAME": USER_NAME,
    "NODE_OPTIONS": f"--require={frames.SUPPORT}/fetch-proxy.cjs",
    # npm would look for its own updates, and the refusal would be reported as the hook's.
    "npm_config_update_notifier": "false",
    # A project that is a sub-folder of its repository is a separate mount from the git folder.
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
    # These tools keep a cache in the project, which is read-only. Prettier and Babel read CACHE_DIR.
    "RUFF_CACHE_DIR": f"{HOME}/.cache/ruff",
    "MYPY_CACHE_DIR": f"{HOME}/.cache/mypy",
    "PYTEST_ADDOPTS": f"-o cache_dir={HOME}/.cache/pytest",
    "CACHE_DIR": f"{HOME}/.cache",
    **proxy_environment(frames.PROXY_PORT),
}
CERTIFICATES = "/sandboxer/certificates.pem"
NODE_CERTIFICATES = "/sandboxer/node-certificates.pem"
# The variables that point at each file, in a sandbox that has it.
_POINTERS = {
    CERTIFICATES: ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    NODE_CERTIFICATES: ("NODE_EXTRA_CA_CERTS",),
}


@cache
def _modules() -> list[tuple[str, str, bytes]]:
    """Each module's source, and its compiled code for a sandbox that has the same Python."""
    found = []
    for name in _MODULES:
        spec = importlib.util.find_spec(f"{runner.__name__}.{name}")
        assert spec
        loader: Any = spec.loader
        found.append((name, loader.get_source(spec.name), marshal.dumps(loader.get_code(spec.name))))
    return found


def greeting(spec: Spec) -> bytes:
    """The first bytes on the stream."""
    limits = spec.resources
    config = {"memory": limits.memory, "cpus": limits.cpus, "processes": limits.processes}
    pointers = {name: mount.target for mount in spec.mounts for name in _POINTERS.get(mount.target, ())}
    options = {
        **config,
        "env": _ENVIRONMENT | pointers,
        "background": spec.background,
        "parking": spec.parking,
        "mounted": [mount.target for mount in spec.mounts],
        "first_on_path": spec.first_on_path,
    }
    body = marshal.dumps((_LOADER, importlib.util.MAGIC_NUMBER, _modules(), options), 4)
    return frames.NUMBER.pack(len(body)) + body


@cache
def _support_files() -> dict[str, bytes]:
    folder = Path(runner.__file__).with_name("support")
    shipped = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".cjs", ".mjs"))
    files = {str(path.relative_to(folder)): path.read_bytes() for path in shipped}
    # The second entries serve rootless engines, where the caller appears as root.
    users = [
        f"{USER_NAME}:x:{uid}:{gid}::{HOME}:/bin/sh\n" for uid, gid in ((os.getuid(), os.getgid()), (0, 0))
    ]
    files["etc/passwd"] = "".join(dict.fromkeys(users)).encode()
    files["etc/group"] = "".join(
        f"{USER_NAME}:x:{gid}:\n" for gid in dict.fromkeys((os.getgid(), 0))
    ).encode()
    files["etc/hosts"] = b"127.0.0.1 localhost sandbox\n::1 localhost\n"
    # Without this Docker would show the host's name servers and search domains.
    files["etc/resolv.conf"] = b""
    return files


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """A draft that becomes `folder` once it is complete, unless another process was first."""
    folder.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        yield draft
        with suppress(OSError):
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _stored(home: Path, files: dict[str, bytes]) -> Path:
    """A folder named by its content, so that no mounted file is ever replaced."""
    folder = home / "support" / hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    if not folder.exists():
        with building(folder) as draft:
            for name, content in files.items():
                (draft / name).parent.mkdir(exist_ok=True)
                (draft / name).write_bytes(content)
    return folder


def file_mount(home: Path, target: str, content: bytes) -> Mount:
    return Mount(str(_stored(home, {"file": content}) / "file"), target)


def support_mounts(home: Path) -> list[Mount]:
    """Copied out of the package, which Docker Desktop may not be allowed to mount."""
    files = _support_files()
    folder = _stored(home, files)
    settings = [Mount(str(folder / name), f"/{name}") for name in files if name.startswith("etc/")]
    return [Mount(str(folder), frames.SUPPORT), *settings]
