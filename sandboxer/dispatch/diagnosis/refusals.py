"""Hooks that failed because the sandbox refused a write or a connection."""

import os
import re
from pathlib import Path

from sandboxer.dispatch.diagnosis.scene import Finding, Scene
from sandboxer.errors import InputError
from sandboxer.workspace import normalize_grant, smallest_write_grant

# As Python, Node, coreutils, shells and others say it. The first that matches counts.
_READ_ONLY = (
    r"Read-only file system: '(.+?)'",
    r"EROFS: read-only file system, \w+ '(.+?)'",
    r"[\u2018'\"`]([^\u2018'\"`]+)[\u2019'\"`]: Read-only file",
    r"(?: at| to \w+) ([^\s:]+): Read-only file system \(os error",
    r"(?:: cannot create|:) ((?:(?!: ).)+): Read-only file system",
    r"(/[^\s\"'`:]+)[\"'`]?:? (?:\S+ ){0,3}[Rr]ead-only file system",
)
# How a tool says that it gave up: ruff and uv, Prettier, Node, Python.
_TOOL_ERROR = re.compile(r"\s*(?:error: |\[error\] |Error: EROFS|OSError: |[Cc]aused? ?\w*: )")
_BY_DASH = re.compile(r"\S+: \d+: cannot create ")
_MAKES_FOLDER = re.compile(r"\bmkdir\b|create directory")
_LINKED_GIT = re.compile(r"\.git/(?:worktrees|modules)/")
_PROXY_REFUSAL = re.compile(r"\bE403\b|403 Forbidden|[Ee]rror:? 403\b|tunnel (?:error|failed)")
_UNTRUSTED = re.compile(
    r"CERTIFICATE_VERIFY_FAILED|SELF_SIGNED_CERT_IN_CHAIN|UNABLE_TO_(?:GET_ISSUER_CERT|VERIFY_LEAF)"
    r"|UnknownIssuer|SSL certificate problem"
)
# Caches that no variable moves.
_CACHE_OPTIONS = {".eslintcache": "--cache-location", ".stylelintcache": "--cache-location"}


def read_only(scene: Scene, output: str, code: int) -> Finding | None:
    lines = [line[:1000] for line in output.splitlines() if "ead-only file system" in line]
    if not lines or (code in (0, 2) and scene.quotes("read-only file system")):
        return None
    line, project = lines[0], scene.root
    fatal = _was_fatal(scene, lines, output, code)
    ours = fatal or code not in (0, 2)
    path = _written_path(scene, line)
    if path and _LINKED_GIT.search(str(path)):
        text = "tried to use git, but hooks can't stage or commit in a linked worktree or a submodule."
        return Finding(text, fatal=fatal, ours=ours)
    if not (path and path.is_relative_to(project)):
        name = scene.plan.site.name(path) if path else "a file"
        text = f"tried to write {name}, which is read-only. It can write to $HOME and $TMPDIR."
        return Finding(text, fatal=fatal, ours=ours)
    relative = str(path.relative_to(project))
    # A process id in the name would make each event's notice a new one.
    name = re.sub(r"(?<=\.)\d+$", "*", relative)
    try:
        fix = _way_to_write(scene, relative, folder=bool(_MAKES_FOLDER.search(line)))
    except InputError:
        return Finding(f"tried to write {name}, which is protected.", fatal=fatal, ours=ours)
    return Finding(f"tried to write {name}, but the workspace is read-only.", fix, fatal=fatal, ours=ours)


def _written_path(scene: Scene, line: str) -> Path | None:
    match = next(filter(None, (re.search(pattern, line) for pattern in _READ_ONLY)), None)
    if not match:
        return None
    path = scene.on_host(match[1])
    # Unquoted, a name with spaces looks the same as a sentence that ends with a name.
    is_sentence = " " in match[1].strip() and not ("/" in match[1] and os.path.isdir(path.parent))
    return scene.on_host(match[1].split()[-1]) if is_sentence else path


def _was_fatal(scene: Scene, lines: list[str], output: str, code: int) -> bool:
    """A hook that fails to write its log or its cache may still have blocked, or found something."""
    nothing_else = output.strip().splitlines() == lines
    if code == 2 and nothing_else and _BY_DASH.match(lines[0]):
        return True
    gave_up = any(map(_TOOL_ERROR.match, lines)) or (nothing_else and code != 2)
    return bool(code) and gave_up and not scene.holds_back(code)


def _way_to_write(scene: Scene, relative: str, *, folder: bool) -> str:
    if option := _CACHE_OPTIONS.get(os.path.basename(relative)):
        return f'Add {option} "$HOME/.cache/" to the linter\'s options.'
    project = scene.root
    grants = smallest_write_grant([f"{relative}/file" if folder else relative], project)
    return scene.allow(write=[normalize_grant(project, grant, write=True) for grant in grants])


def no_network(scene: Scene, output: str, code: int) -> Finding | None:
    """A refused host counts only if the output shows it: many tools look for updates, and carry on."""
    connections = scene.process.connections
    if not (code and connections) or scene.holds_back(code):
        return None
    refused = [it.host for it in connections if not it.allowed]
    if refused and (_PROXY_REFUSAL.search(output) or any(host and host in output for host in refused)):
        return Finding("failed without the network.", ours=True)
    if _UNTRUSTED.search(output):
        fix = "Behind a proxy that inspects TLS, set SSL_CERT_FILE to its certificate."
        return Finding("did not trust a server's certificate.", fix)
    return None
