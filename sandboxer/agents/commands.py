"""The simple commands in a shell script, with their wrappers taken off."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_SHELLS = {"sh", "bash", "zsh", "dash"}
_WRAPPERS = {"sudo", "env", "command", "exec", "nohup", "time", "timeout", "nice", "xargs", "setsid", "uvx"}
_RUNNERS = {"uv", "pipx", "poetry"}
_WRAPPERS_ARGUMENT = re.compile(r"-|\w+=|[\d.]+[smh]?$")
_TAKES_VALUE = {"sudo": "ugDC", "env": "uC", "timeout": "sk", "xargs": "IdaE", "exec": "a"}
_DEEPEST = 4
_MOST_BYTES = 200_000


@dataclass(frozen=True, slots=True)
class Command:
    words: list[str]
    outputs: list[str]
    """The files that its output is redirected to."""
    document: str = ""
    """Its here-document."""

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0]) if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if word and not word.startswith("-")]


class TooIntricate(Exception):
    """Reading on would take time out of all proportion to the script."""


def simple_commands(script: str) -> Iterator[Command]:
    """In the order of the text, including those that it hands to another shell."""
    pending, room = [(_parse(script), 0)], _MOST_BYTES
    while pending:
        node, depth = pending.pop()
        pending += [(child, depth) for child in reversed(node.named_children)]
        if node.type == "file_redirect" and any(">" in child.type for child in node.children):
            parts, is_command = node.children_by_field_name("destination")[:1], False
        elif is_command := node.type == "command":
            parts = _parts(node)
        else:
            continue
        # A word holds the text of every command nested in it.
        if (room := room - sum(part.end_byte - part.start_byte for part in parts)) < 0:
            raise TooIntricate
        words = [_word(part) for part in parts]
        command = Command(_unwrapped(words), [], _document(node)) if is_command else Command([], words)
        yield command
        if depth < _DEEPEST and (inner := _inner_script(command)):
            pending.append((_parse(inner), depth + 1))


def _parse(script: str) -> Node:
    return Parser(_BASH).parse(script.encode(errors="replace")).root_node


def _parts(command: Node) -> list[Node]:
    """The grammar gives the words that follow a redirection to that redirection."""
    parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    redirect = command.next_named_sibling
    while redirect and redirect.type == "file_redirect":
        parts += redirect.children_by_field_name("destination")[1:]
        redirect = redirect.next_named_sibling
    return parts


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node) -> str:
    try:
        return " ".join(shlex.split(_text(node)))
    except ValueError:
        return _text(node)


def _document(command: Node) -> str:
    redirect = command.next_named_sibling
    if not redirect or redirect.type != "heredoc_redirect":
        return ""
    return "".join(_text(child) for child in redirect.children if child.type == "heredoc_body")


def _unwrapped(words: list[str]) -> list[str]:
    start, wrapper = 0, ""
    while start < len(words):
        program, following = os.path.basename(words[start]), words[start + 1 : start + 4]
        if program in _WRAPPERS:
            start, wrapper = start + 1, program
        elif words[start] in (f"-{letter}" for letter in _TAKES_VALUE.get(wrapper, "")):
            start += 2
        elif start and _WRAPPERS_ARGUMENT.match(words[start]):
            start += 1
        elif program in _RUNNERS and following[:1] == ["run"]:
            start += 2
        elif program == "uv" and following[:2] == ["tool", "run"]:
            start += 3
        elif program.startswith("python") and "-m" in following:
            start += following.index("-m") + 2
        else:
            break
    return words[start:]


def _inner_script(command: Command) -> str:
    if command.program == "eval":
        return " ".join(command.words[1:])
    if command.program not in _SHELLS:
        return ""
    inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in command.words[1:])
    return "\n".join(command.operands) if inline else command.document
