"""Shell text: placeholders in a hook's command, and the assignments in its environment file."""

import re
from collections.abc import Mapping
from functools import lru_cache

from sandboxer.hooks import Reply

_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_PLACEHOLDER = re.compile(r"\$\{([^{}$]+)\}")
_TOKEN = re.compile(
    r"""\$\{(\w+)(?::?-(?:\$\(pwd\)|[\w./$]*))?\}|\$(\w+)|\$\(|<<<|<<|\\.|(?<!\S)\#|['"`()\n]"""
)
_BASH_ONLY = re.compile(
    r"\[\[ |<<<|[<>]\(|&>|\$'|\bpipefail\b|(?<![^\s;&|(])source |\$\{\w+(?:/|:\d|,,|\^\^)"
)

_QUOTED = r"""\\[^\0]|'[^'\0]*+'|"(?:[^"\\$`\0]|\\[^\0])*+\""""
_VALUE = rf"""(?:[^\s'"\\$`;&|<>()~\0]|{_QUOTED})*+"""
_STATEMENT = re.compile(
    rf"[ \t]*+(?:export[ \t]++(?P<name>[A-Za-z_]\w*+)=(?P<value>{_VALUE})[ \t]*+;?)?"
    r"[ \t]*+(?:\#.*)?\r?(?:\n|\Z)|(?P<other>.+\n?)",
    re.ASCII,
)
_MOST_DROPPED_LINES = 20


@lru_cache(maxsize=4096)
def shell_for(command: str) -> str:
    """`/bin/sh`, unless the command was written where that is bash, as on macOS, and relies on it."""
    return "bash" if _BASH_ONLY.search(command) else "/bin/sh"


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replace `${NAME}` in text that no shell will read."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text) if "${" in text else text


def fill_command(command: str, paths: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Replace `${NAME}` in shell text; also returns the variables on which the new text relies.

    A path that the shell would split or interpret never enters the text. It stays in a variable, and
    references to it are quoted, whether or not the hook's author thought of that.
    """
    if "$" not in command:
        return command, {}
    awkward = {name: path for name, path in paths.items() if not _NEEDS_NO_QUOTES.fullmatch(path)}
    if not awkward:
        return fill(command, paths), {}
    plain = {name: path for name, path in paths.items() if name not in awkward}
    return quote_references(fill(command, plain), frozenset(awkward)), awkward


@lru_cache(maxsize=1024)
def quote_references(command: str, names: frozenset[str]) -> str:
    """Make each reference to these variables expand to one word."""
    contexts = ["("]

    def rewrite(token: re.Match[str]) -> str:
        text, inside = token[0], contexts[-1]
        if not (token[1] or token[2]):
            _follow(contexts, text)
        elif inside in "(`" and (token[1] or token[2]) in names:
            return f'"{text}"'
        elif inside == "'" and text[2:-1] in names:  # The agents replace placeholders in single quotes too.
            return f"'\"{text}\"'"
        return text

    return _TOKEN.sub(rewrite, command)


def _follow(contexts: list[str], token: str) -> None:
    """Track which quotes, substitution, comment or here-document the text is in."""
    inside = contexts[-1]
    if inside == "'":
        token = token.removeprefix("\\")
    if token == {"(": ")", "#": "\n", "<<": None}.get(inside, inside):
        if len(contexts) > 1:
            contexts.pop()
    elif inside in "(`" and token in ("'", '"', "`", "(", "#", "<<"):
        contexts.append(token)
    elif inside in ("(", "`", '"') and token in ("$(", "`"):
        contexts.append(token[-1])


def read_env_file(text: str, reply: Reply) -> None:
    """Take the plain `export NAME=value` lines. The agent would run anything else, on the host."""
    others = []
    for statement in _STATEMENT.finditer(text):
        if statement["name"]:
            reply.env[statement["name"]] = re.sub(_QUOTED, _unquote, statement["value"])
        elif statement["other"]:
            others.append(statement.start())
    # Only line numbers are reported, since the lines may hold secrets.
    lines = [text.count("\n", 0, start) + 1 for start in others[:_MOST_DROPPED_LINES]]
    reply.dropped += [f"CLAUDE_ENV_FILE line {line}" for line in lines]
    if others:
        reply.warnings.append(
            f"Dropped {len(others)} line(s) of CLAUDE_ENV_FILE: only a plain `export NAME=value` is read."
        )


def _unquote(found: re.Match[str]) -> str:
    part = found[0]
    if part[0] == "\\":
        return part[1:].strip("\n")
    if part[0] == "'":
        return part[1:-1]
    return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", part[1:-1])
