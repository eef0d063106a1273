"""Telling whether a command does nothing but run a script with Python or Node."""

from __future__ import annotations

import os

from sandboxer.runner import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
_HARMLESS_FLAGS = ("-u", "-B", "--no-warnings", "--no-deprecation")


def shell_words(command: str, env: dict[str, str]) -> list[str] | None:
    """The words of a command that has only quotes and plain variables; None if a shell would do more."""
    words: list[str | None] = [None]
    quote, at = "", 0
    while at < len(command):
        text, at = command[at], at + 1
        if text == quote or (not quote and text in "\"'"):
            quote, text = "" if quote else text, ""
        elif quote == "'":
            pass
        elif text == "$":
            name, at = _variable(command, at)
            if not name or name not in env or (not quote and not _is_one_word(env[name])):
                return None
            text = env[name]
        elif text in "\\`" or not (quote or text == " " or _is_one_word(text)):
            return None
        elif text == " " and not quote:
            words.append(None)
            continue
        words[-1] = (words[-1] or "") + text
    return None if quote else [word for word in words if word is not None]


def _variable(command: str, at: int) -> tuple[str, int]:
    braced = command.startswith("{", at)
    start = end = at + braced
    while end < len(command) and command[end] in _PLAIN:
        end += 1
    closed = not braced or command.startswith("}", end)
    return command[start:end] if closed else "", end + braced


def _is_one_word(text: str) -> bool:
    return bool(text) and all(letter in _PLAIN or letter in "/.-+,:@%=" or letter > "\x7f" for letter in text)


def language_of(program: str) -> str | None:
    name = os.path.basename(program)
    return (
        "node" if name in ("node", "nodejs") else "python" if name.rstrip("0123456789.") == "python" else None
    )


def interpreter_of(words: Sequence[str], env: dict[str, str]) -> str | None:
    """The interpreter that these words would run a script with, if that is all they do."""
    if "=" in words[0]:
        return None
    if not language_of(words[0]):
        script = processes.which(words[0], env)
        if not (os.path.isfile(script) and os.access(script, os.X_OK)):
            return None
        with open(script, "rb", buffering=0) as file:
            line = file.read(256).partition(b"\n")[0]
        shebang = os.fsdecode(line[2:]).strip(" ").split(" ") if line.startswith(b"#!") else []
        shebang = shebang[1:] if shebang[:1] == ["/usr/bin/env"] else shebang
        if len(shebang) != 1 or not language_of(shebang[0]):
            return None
        words = [shebang[0], script]
    operands = [word for word in words[1:] if word not in _HARMLESS_FLAGS]
    if not operands or operands[0].startswith("-") or not os.path.isfile(operands[0]):
        return None
    return processes.which(words[0], env)
