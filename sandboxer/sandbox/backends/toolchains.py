"""The parts of the host that a bubblewrap sandbox borrows: system folders, and the programs on PATH."""

import os
import sys
from functools import lru_cache

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store")
# Not all of /etc: it holds secrets, and a caller who is root could read them.
SYSTEM_SETTINGS = [
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "os-release",
    "protocols",
    "services",
    "mime.types",
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "ca-certificates/extracted",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/tls/openssl.cnf",
    "pki/ca-trust/extracted",
    "crypto-policies",
    "fonts",
]
_SETTINGS_PREFIXES = ("java-", "python3")
_DEFAULT_PATH = ("/usr/local/bin", "/usr/bin", "/bin")

# A version manager's folder on PATH, and the folders beside it that its programs need. Never the
# manager's whole folder, where registry tokens often live.
_MANAGERS = {
    # Without pyenv.d, whose only work here would be to fail at rewriting the shims after `pip install`.
    "pyenv/shims": ("../versions", "../version", "../libexec", "../bin", "../plugins"),
    "rbenv/shims": ("../versions", "../version", "../libexec", "../bin", "../rbenv.d", "../plugins"),
    "nodenv/shims": ("../versions", "../version", "../libexec", "../bin", "../nodenv.d", "../plugins"),
    "asdf/shims": ("../installs", "../plugins", "../bin", "../lib", "../../.tool-versions"),
    "mise/shims": ("../installs",),
    "volta/bin": ("../tools",),
    "cargo/bin": ("../../.rustup/toolchains", "../../.rustup/settings.toml"),
    "bun/bin": ("../install/global",),
}
# What marks a folder as one toolchain's own, so that all of it can be shown.
_PREFIX_MARKS = (
    "pyvenv.cfg",
    "conda-meta",
    "lib/node_modules",
    "include/node",
    "pkg/tool",
    "Cellar",
    "jmods",
)
_PREFIX_PARTS = (
    "bin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "ssl",
    "pkg",
    "src",
    "conf",
    "Cellar",
    "opt",
)


def python() -> str:
    """The interpreter that runs the runner: this one, without its virtual environment."""
    return os.path.realpath(sys.executable)


def system_settings() -> list[str]:
    versioned = [name for name in os.listdir("/etc") if name.startswith(_SETTINGS_PREFIXES)]
    return [f"/etc/{name}" for name in (*SYSTEM_SETTINGS, *versioned)]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _is_system(path: str) -> bool:
    return any(within(path, folder) for folder in SYSTEM_FOLDERS)


def _installation(program: str) -> list[str]:
    """What a program that was reached by a link needs around it."""
    if "/node_modules/" in program:
        return [program.partition("/node_modules/")[0] + "/node_modules"]
    prefix = os.path.dirname(os.path.dirname(program))
    return _prefix_parts(prefix) or [program]


def _prefix_parts(prefix: str) -> list[str]:
    marks = (*_PREFIX_MARKS, *(f"lib/python3.{minor}/os.py" for minor in range(6, 20)))
    if not any(os.access(f"{prefix}/{mark}", os.F_OK) for mark in marks):
        return []
    # ~/.local can be an npm prefix, and its `share` is the user's data.
    names = ("bin", "lib") if prefix.endswith("/.local") else (*_PREFIX_PARTS, "pyvenv.cfg")
    parts = [f"{prefix}/{name}" for name in names]
    interpreter = os.path.realpath(f"{prefix}/bin/python")
    if os.path.exists(f"{prefix}/pyvenv.cfg") and not within(interpreter, prefix):
        parts += needs_of_link(f"{prefix}/bin/python")
    return parts


def needs_of_link(link: str) -> list[str]:
    """The installations along a chain of links to a program, such as a virtual environment's `python`."""
    needs: list[str] = []
    for _ in range(8):
        if not os.path.islink(link):
            break
        following = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        if os.path.dirname(following) != os.path.dirname(link) and not _is_system(following):
            if not (os.path.isfile(following) and os.access(following, os.X_OK)):
                break
            needs += _installation(following)
        link = following
    return needs


def _needs_of_folder(folder: str) -> list[str]:
    needs = [folder, *_prefix_parts(os.path.dirname(folder))]
    for ending, extras in _MANAGERS.items():
        if folder.endswith(ending):
            needs += [os.path.normpath(f"{folder}/{extra}") for extra in extras]
    with os.scandir(folder) as entries:
        return needs + [need for entry in entries if entry.is_symlink() for need in needs_of_link(entry.path)]


def borrowed(search_path: str, home: str, project: str) -> tuple[str, tuple[str, ...]]:
    """A sandbox's PATH, and the host paths to show it besides the system's."""
    changed = tuple(os.path.isdir(it) and os.stat(it).st_mtime_ns for it in search_path.split(":"))
    return _borrowed(search_path, home, project, changed)


@lru_cache(maxsize=64)
def _borrowed(search_path: str, home: str, project: str, changed: object) -> tuple[str, tuple[str, ...]]:
    on_path, needs = [], _prefix_parts(os.path.dirname(os.path.dirname(python())))
    needs += [python(), os.path.dirname(os.path.realpath(os.__file__))]
    for folder in dict.fromkeys((*search_path.split(":"), *_DEFAULT_PATH)):
        folder = os.path.normpath(folder)
        if not (os.path.isabs(folder) and os.access(folder, os.R_OK | os.X_OK) and os.path.isdir(folder)):
            continue
        on_path.append(folder)
        # Links in the project are its author's to choose, so they never decide what is shown of the host.
        if project and within(folder, project):
            continue
        if not _is_system(folder) or folder.startswith("/usr/local/"):
            needs += _needs_of_folder(folder)
    shown: list[str] = []
    for path in sorted(set(needs)):
        real = os.path.realpath(path)
        too_wide = (
            within(os.path.realpath(home), real) or real == "/tmp" or (project and within(project, real))
        )
        covered = _is_system(path) or any(within(path, folder) for folder in shown)
        if os.path.exists(path) and not too_wide and not covered:
            shown.append(path)
    return ":".join(on_path), tuple(shown)
