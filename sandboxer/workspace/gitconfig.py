"""Read git's config files, and take the credentials out of them. See "Syntax" in git-config(1)."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from sandboxer.workspace.paths import read_start, relative

MOST_BYTES = 16 << 20

_TOKEN = re.compile(
    r"""[#;].*
    | \[(?P<section>[\w.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\]
    | (?P<key>[A-Za-z][\w-]*+)[ \t]*(?:=(?P<value>(?:[^"\\\n#;]|\\[\s\S]|"(?:[^"\\\n]|\\[\s\S])*+")*+))?""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
# Over HTTP a lone user name is often a token; over SSH it is only `git`.
_USERINFO = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]+@|(?<=://)[^/\s:]*:[^/\s]*@", re.IGNORECASE)
_SECRET_KEY = re.compile(r"extraheader|cookie|pass(word|wd)?$|token|secret|api-?key")
_SECRET_VALUE = re.compile(r"authorization:|(token|password)=", re.IGNORECASE)


class Setting(NamedTuple):
    section: str
    subsection: str | None
    key: str
    raw: str | None

    @property
    def value(self) -> str:
        text = (self.raw or "").strip()
        return re.sub(r'"|\\([\s\S])', lambda found: _ESCAPES.get(found[1], found[1] or ""), text)


def read_text(path: str) -> str:
    return os.fsdecode(read_start(path, MOST_BYTES))


def parse(text: str) -> Iterator[Setting]:
    section, subsection = "", None
    for token in _TOKEN.finditer(text.replace("\r\n", "\n")):
        if token["section"]:
            section, subsection = token["section"].lower(), token["subsection"]
        elif token["key"]:
            yield Setting(section, subsection, token["key"].lower(), token["value"])


def values(text: str, section: str, key: str) -> list[str]:
    return [setting.value for setting in parse(text) if (setting.section, setting.key) == (section, key)]


def with_includes(path: str, boundary: str | None = None) -> dict[str, str]:
    """The text of a config file and of all that it may include, whatever the conditions, by path.

    With a `boundary`, no file outside that folder is read.
    """
    texts: dict[str, str] = {}
    waiting = [path]
    while waiting and len(texts) < 100:
        path = waiting.pop()
        if path not in texts and (boundary is None or relative(path, boundary)):
            text = texts[path] = read_text(os.path.realpath(path))
            for included in values(text, "include", "path") + values(text, "includeif", "path"):
                waiting.append(locate(included, os.path.dirname(path)))
    return texts


def locate(path: str, base: str) -> str:
    return os.path.normpath(os.path.join(base, os.path.expanduser(path.replace("\0", ""))))


def without_userinfo(text: str) -> str:
    return _USERINFO.sub("", text)


def without_credentials(text: str) -> str:
    """The same text if it holds none. Otherwise comments go too, since old tokens end up in them."""
    settings = list(parse(text))
    kept = [setting for setting in settings if not _is_credential(setting)]
    if kept == settings and not _USERINFO.search(text) and not _SECRET_VALUE.search(text):
        return text
    return _written(kept)


def portable(text: str) -> str:
    """A repository's config for its copy on another machine, where no path in it would mean anything."""
    kept = [
        setting
        for setting in parse(text)
        if not _is_credential(setting)
        and setting.section not in ("include", "includeif")
        and setting.key not in ("worktree", "worktreeconfig", "bare", "fsmonitor", "sshcommand")
    ]
    # The copy has the files' times and sizes, but not their inodes. Git would read them all again each time.
    kept += [Setting("core", None, "checkstat", " minimal"), Setting("core", None, "trustctime", " false")]
    return _written(kept)


def _written(settings: list[Setting]) -> str:
    lines = []
    for section, subsection, key, raw in settings:
        lines.append(f"[{section}]" if subsection is None else f'[{section} "{subsection}"]')
        lines.append(f"\t{key}" if raw is None else f"\t{key} ={raw}")
    return without_userinfo("\n".join([*lines, ""]))


def _is_credential(setting: Setting) -> bool:
    return bool(
        setting.section.partition(".")[0] == "credential"
        or _SECRET_KEY.search(setting.key)
        or _SECRET_VALUE.search(f"{setting.subsection} {setting.value}")
    )
