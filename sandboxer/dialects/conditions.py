"""Claude's `if`: one permission rule, such as `Bash(git *)`. In doubt the hook runs."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from sandboxer.dialects.matching import search
from sandboxer.dialects.patches import full_path
from sandboxer.dialects.translation import EDITORS
from sandboxer.errors import InputError
from sandboxer.events import Event

_RULE = re.compile(r"\s*([\w*.-]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_LONGEST_COMMAND = 20_000
_MOST_PREFIXES = 50
_WORD = re.compile(
    r"""(?P<redirect>(?:\d++|&)?[<>]+[&|]?)
      | (?P<word>(?:[^\s;&|()<>'"\\]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+")++)
      | (?P<end>[;&|()\n]) | (?P<open>['"])""",
    re.VERBOSE | re.DOTALL,
)
# What may stand before a command's name: assignments, keywords, wrappers and their options.
_PREFIX = re.compile(
    r"""\w+(\[.*\])?\+?=.* | [!{] | if | then | elif | else | do | while | until | function | coproc
      | (.*/)?(time | timeout | nice | nohup | env | exec | command | builtin | noglob | xargs | stdbuf
               | setsid | sudo | doas | eval | (ba|z|da)?sh)
      | -.* | [\d.]+\w?""",
    re.VERBOSE | re.DOTALL,
)
_COMPUTED = re.compile(r"\$[\w{]|^\{[^,]*,")
# With any of these, quotes may not pair up, or may hold commands.
_LOOSE_QUOTES = re.compile(r"\$[(']|[`#]|<<|\b(?:eval|(?:ba|z|da)?sh +-[a-z]*c[a-z]*)\s")
_PLAIN_HOST = re.compile(r"https?://([a-z0-9._-]+)(?::\d*)?(?:[/?#].*)?", re.DOTALL)
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def parse_rule(rule: object) -> tuple[str, str]:
    """The tool, and what the rule asks of its input."""
    found = _RULE.fullmatch(rule.strip()) if isinstance(rule, str) and len(rule) <= 500 else None
    if not found:
        raise InputError('"if" is not a permission rule.', 'Write one rule, such as "Bash(git *)".')
    return found[1], (found[2] or "*").strip()


def holds(rule: object, tools: Sequence[str], event: Event, project: str) -> bool:
    """`tools` has the names by which the event's tool goes."""
    tool, pattern = parse_rule(rule)
    if not any(_covers(tool, name) for name in tools):
        return False
    arguments, cwd = event.payload["tool_input"], event.payload["cwd"]
    if pattern == "*":
        return True
    if tool == "Bash":
        return _command_matches(pattern, str(arguments.get("command", "")))
    if tool == "WebFetch" and pattern.startswith("domain:"):
        return _host_matches(pattern.removeprefix("domain:"), str(arguments.get("url", "")))
    if tool in ("Agent", "Task"):
        return _wildcard(pattern).match(str(arguments.get("subagent_type", pattern))) is not None
    path = arguments.get("file_path") or arguments.get("notebook_path")
    if not isinstance(path, str):
        return True
    # The model can change the agent's folder, which must not take a file out of a guard's rule.
    path, bases = full_path(path, cwd), {cwd, project or cwd}
    return any(_path_matches(pattern, path, base, project, event.home) for base in bases)


def _covers(tool: str, name: str) -> bool:
    if tool == "Edit":
        return name in EDITORS
    return fnmatch.fnmatchcase(name, tool) or (tool.startswith("mcp__") and name.startswith(f"{tool}__"))


@lru_cache(maxsize=1024)
def _wildcard(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))


def _host_matches(pattern: str, url: str) -> bool:
    """Parsers differ on any but a plain URL, and Gemini's tool has its URLs somewhere in a prompt."""
    plain = _PLAIN_HOST.fullmatch(url.lower())
    return not plain or _wildcard(pattern.lower()).match(plain[1].rstrip(".")) is not None


def _command_matches(pattern: str, command: str) -> bool:
    pattern = " ".join(pattern.replace('"', "").replace("'", "").split())
    stem = pattern[:-2] if pattern.endswith((":*", " *")) else None
    if len(command) > _LONGEST_COMMAND or (" " in (stem or pattern) and ("$" in command or "`" in command)):
        return True
    tests = [_wildcard(pattern)] if stem is None else [_wildcard(stem), _wildcard(f"{stem} *")]
    return any(part is None or any(test.match(part) for test in tests) for part in _readings(command))


def _readings(command: str) -> Iterator[str | None]:
    """All that a rule may be meant for. None stands for what can't be told."""
    yield command.strip()
    if "\\\n" in command:
        if any("#" in line and line.endswith("\\") for line in command.split("\n")):
            yield None  # A comment's last backslash joins no lines.
        command = re.sub(r"(\\\\)|\\\n", lambda found: found[1] or "", command)
    if _LOOSE_QUOTES.search(command):
        yield from filter(None, _subcommands(command))
        # Cut at every operator, even a quoted one.
        command = re.sub("['\"]", "", command).replace("`", ";")
    yield from _subcommands(command)


def _subcommands(command: str) -> Iterator[str | None]:
    """Each simple command, without its redirections."""
    words: list[str] = []
    redirected = commented = False
    for token in _WORD.finditer(command + " \n"):
        if token["open"]:
            yield None
        elif token["word"] and not redirected:
            if token[0][0] == "#" and words and not commented:
                commented = True
                yield from _unwrapped(words)
            words.append(re.sub(r"""['"\\]""", "", token[0]))
        elif token["end"]:
            yield from _unwrapped(words)
            words, commented = [], False
        redirected = bool(token["redirect"])


def _unwrapped(words: list[str]) -> Iterator[str | None]:
    """The command with and without each of its prefixes, and its program with and without a folder."""
    for start, word in enumerate(words):
        if start == _MOST_PREFIXES:
            yield None
            return
        program = posixpath.basename(word)
        yield from (" ".join([name, *words[start + 1 :]]) for name in {word, program})
        if _PREFIX.fullmatch(word):
            continue
        if _COMPUTED.search(program):
            yield None
        # An option's value, or a function's name, is a prefix too.
        if not (start and (words[start - 1].startswith("-") or words[start - 1] == "function")):
            return


def _path_matches(pattern: str, path: str, cwd: str, project: str, home: str | None) -> bool:
    """As in `.gitignore`; `//` is the root, `~/` the home folder and `/` the project."""
    for prefix, base in (("//", "/"), ("~/", home), ("/", project), ("./", cwd), ("", cwd)):
        if pattern.startswith(prefix):
            glob, folder = (
                pattern.removeprefix(prefix).rstrip("/"),
                str(Path.home()) if base is None else base,
            )
            break
    if (not prefix and "/" not in glob) or (prefix == "~/" and not folder):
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
