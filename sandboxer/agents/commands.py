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
_DEEPEST = 4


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


def simple_commands(script: str, depth: int = 0) -> Iterator[Command]:
    """In the order of the text, including those that it hands to another shell."""
    pending = [Parser(_BASH).parse(script.encode(errors="replace")).root_node]
    while pending:
        node = pending.pop()
        pending += reversed(node.named_children)
        if node.type == "file_redirect" and any(">" in child.type for child in node.children):
            yield Command([], [_word(it) for it in node.children_by_field_name("destination")[:1]])
        elif node.type == "command":
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            command = Command(_unwrapped([_word(part) for part in parts]), [], _document(node))
            yield command
            if depth < _DEEPEST and (inner := _inner_script(command)):
                yield from simple_commands(inner, depth + 1)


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
    start = 0
    while start < len(words):
        program, following = os.path.basename(words[start]), words[start + 1 : start + 4]
        if program in _WRAPPERS or (start and _WRAPPERS_ARGUMENT.match(words[start])):
            start += 1
        elif program in _RUNNERS and following[:1] == ["run"]:
            start += 2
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
