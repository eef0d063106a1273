"""Reading where a plugin is said to be."""

import os
import re
from dataclasses import replace
from urllib.parse import urlsplit

from sandboxer.errors import InputError
from sandboxer.plugins.record import Origin
from sandboxer.policy.hosts import is_loopback
from sandboxer.settings import Settings

_URL = re.compile(r"[a-z][a-z0-9+.-]*://")
_SSH = re.compile(r"\w[\w.-]*@\w[\w.-]*:(?!//)[\w~/.][^\s]*")
_GITHUB = re.compile(r"[A-Za-z0-9][\w-]*/(?!\.\.?$)[\w.-]+", re.ASCII)
_GITHUB_TREE = re.compile(r"(https://github\.com/[^/]+/[^/]+)/tree/([^/]+)(?:/(.*))?")
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_FORMS = "Give a folder, an archive, a git URL, OWNER/REPO on GitHub, or NAME@MARKETPLACE."


def parse_origin(text: str, settings: Settings) -> Origin:
    if origin := _plain_origin(text, settings):
        return origin
    name, at, rest = text.partition("@")
    if at and "/" not in name and (origin := _plain_origin(rest, settings)):
        return replace(origin, entry=name)
    raise InputError(f"There is no folder or file {shown(text)!r}, and it is not a URL.", _FORMS)


def _plain_origin(text: str, settings: Settings) -> Origin | None:
    if not text or "\0" in text:
        return None
    if os.path.exists(path := settings.path(text)):
        return Origin(os.path.realpath(path))
    if tree := _GITHUB_TREE.fullmatch(text):
        return Origin(tree[1], tree[2], tree[3] or None)
    address, _, ref = text.partition("#")
    if _URL.match(address) or _SSH.fullmatch(address):
        return Origin(address, ref or None)
    # A mistyped `plugins/guard` must not install a stranger's repository of that name.
    if _GITHUB.fullmatch(address) and not _ARCHIVE.search(address) and not path.parent.exists():
        return Origin(github_url(address), ref or None)
    return None


def github_url(repository: str) -> str:
    if not _GITHUB.fullmatch(repository):
        raise InputError(f"{repository[:200]!r} is not a GitHub repository.", "Write OWNER/REPO.")
    return f"https://github.com/{repository.removesuffix('.git')}.git"


def _host(url: str) -> str:
    try:
        return urlsplit(f"//{url.partition(':')[0]}" if _SSH.fullmatch(url) else url).hostname or ""
    except ValueError:
        return ""


def is_local(location: str) -> bool:
    return location.startswith(("/", "file://")) or is_loopback(_host(location))


def is_archive_url(location: str) -> bool:
    return location.startswith(("https://", "http://")) and bool(_ARCHIVE.search(location.partition("?")[0]))


def check_transport(location: str, *, git: bool) -> None:
    """Code must not come by a way that others can tamper with, or one that runs a helper program."""
    secure = location.startswith("https://") or (location.startswith("http://") and is_local(location))
    if git and not secure:
        secure = location.startswith(("/", "file://", "ssh://")) or bool(_SSH.fullmatch(location))
    if not secure or _host(location).startswith("-") or re.search(r"[\x00-\x1f]", location):
        ways = "https://, ssh:// or file://" if git else "https://"
        raise InputError(f"A plugin can't be fetched from {shown(location)!r}.", f"Use {ways}.")


def shown(text: str) -> str:
    """The text without the passwords and tokens that its URLs may hold."""
    return re.sub(r"(https?://)(?:[^/\s]*@)?([^?\s]*)(\?\S*)?", r"\1\2", text)


def describe(origin: Origin) -> str:
    details = (("ref", origin.ref), ("folder", origin.subdir), ("entry", origin.entry))
    return ", ".join([shown(origin.location), *(f"{word} {value}" for word, value in details if value)])


def last_name(location: str) -> str:
    """What a plugin with no manifest is called after."""
    name = re.split("[/:]", shown(location).rstrip("/"))[-1]
    return _ARCHIVE.sub("", name).removesuffix(".git")
