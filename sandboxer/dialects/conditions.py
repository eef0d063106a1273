"""Claude's `if`: one permission rule, such as `Bash(git *)`. In doubt the hook runs."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sandboxer.dialects.matching import search
from sandboxer.dialects.translation import EDITORS
from sandboxer.errors import InputError

_RULE = re.compile(r"\s*([\w*.-]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_LONGEST_COMMAND = 20_000
_WORD = re.compile(
    r"""(?P<word>(?:[^\s;&|()<>'"\\]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+")++)
      | (?P<end>[;&|()\n]) | (?P<redirect>[<>]+&?) | (?P<open>['"])""",
    re.VERBOSE | re.DOTALL,
)
# What may stand before a command's name: assignments, keywords, wrappers and their options.
_PREFIX = re.compile(
    r"\w+=.*|[!{]|if|then|elif|else|do|while|until|time|timeout|nice|nohup|env|exec|command|xargs|-.*|[\d.]+\w?",
    re.DOTALL,
)
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def parse_rule(rule: object) -> tuple[str, str]:
    """The tool, and what the rule asks of its input."""
    found = _RULE.fullmatch(rule.strip()) if isinstance(rule, str) and len(rule) <= 500 else None
    if not found:
        raise InputError('"if" is not a permission rule.', 'Write one rule, such as "Bash(git *)".')
    return found[1], (found[2] or "*").strip()


def holds(rule: object, tools: Sequence[str], payload: Mapping[str, Any], project: str) -> bool:
    """`tools` has the names by which the event's tool goes."""
    tool, pattern = parse_rule(rule)
    if not any(_covers(tool, name) for name in tools):
        return False
    arguments = payload["tool_input"]
    if pattern == "*":
        return True
    if tool == "Bash":
        return _command_matches(pattern, str(arguments.get("command", "")))
    if tool == "WebFetch" and pattern.startswith("domain:"):
        return _host_matches(pattern.removeprefix("domain:"), str(arguments.get("url", "")))
    if tool in ("Agent", "Task"):
        return _wildcard(pattern).match(str(arguments.get("subagent_type", pattern))) is not None
    path = arguments.get("file_path") or arguments.get("notebook_path")
    return _path_matches(pattern, path, payload["cwd"], project) if isinstance(path, str) else True


def _covers(tool: str, name: str) -> bool:
    if tool == "Edit":
        return name in EDITORS
    return fnmatch.fnmatchcase(name, tool) or (tool.startswith("mcp__") and name.startswith(f"{tool}__"))


@lru_cache(maxsize=1024)
def _wildcard(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))


def _host_matches(pattern: str, url: str) -> bool:
    try:
        return _wildcard(pattern.lower()).match((urlsplit(url).hostname or "").rstrip(".")) is not None
    except ValueError:
        return True


def _command_matches(pattern: str, command: str) -> bool:
    pattern = " ".join(pattern.replace('"', "").replace("'", "").split())
    stem = pattern[:-2] if pattern.endswith((":*", " *")) else None
    substitutes = "$(" in command or "`" in command
    if len(command) > _LONGEST_COMMAND or (" " in (stem or pattern) and (substitutes or "$" in command)):
        return True
    if substitutes or "<<" in command or "#" in command:
        # Quotes can't be trusted to pair up here, so cut at every operator, even a quoted one.
        command = re.sub("['\"]", "", command).replace("`", ";")
    tests = [_wildcard(pattern)] if stem is None else [_wildcard(stem), _wildcard(f"{stem} *")]
    return any(part is None or any(test.match(part) for test in tests) for part in _subcommands(command))


def _subcommands(command: str) -> Iterator[str | None]:
    """Each simple command, with and without its prefixes; None where the text can't be parsed."""
    words: list[str] = []
    for token in _WORD.finditer(command.replace("\\\n", "") + "\n"):
        if token["open"]:
            yield None
        elif token["word"]:
            words.append(re.sub(r"""['"\\]""", "", token[0]))
        elif token["end"]:
            for start, word in enumerate(words[:50]):
                yield " ".join(words[start:])
                if not _PREFIX.fullmatch(word):
                    break
            words = []


def _path_matches(pattern: str, path: str, cwd: str, project: str) -> bool:
    """As in `.gitignore`; `//` is the root, `~/` the home folder and `/` the project."""
    path = posixpath.normpath(posixpath.join(cwd, path))
    for prefix, base in (("//", "/"), ("~/", None), ("/", project), ("./", cwd), ("", cwd)):
        if pattern.startswith(prefix):
            glob, folder = (
                pattern.removeprefix(prefix).rstrip("/"),
                str(Path.home()) if base is None else base,
            )
            break
    if not prefix and "/" not in glob:
        glob, folder = f"**/{glob}", "/"
    folder = folder.rstrip("/") + "/"
    return path.startswith(folder) and search(_glob_pattern(glob), [path.removeprefix(folder)], whole=True)


@lru_cache(maxsize=1024)
def _glob_pattern(glob: str) -> str:
    def translate(found: re.Match[str]) -> str:
        part = found[0]
        if len(part) > 2 and part[0] == "{":
            return f"(?:{'|'.join(map(re.escape, part[1:-1].split(',')))})"
        if len(part) > 2 and part[0] == "[":
            return part.replace("[!", "[^", 1)
        return _GLOB_PARTS.get(part) or re.escape(part)

    return "(?s)" + re.sub(r"\*\*/|\*\*|\{[\w.,-]+\}|\[!?[\w.-]+\]|.", translate, glob) + "(?:/.*)?"
