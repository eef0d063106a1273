"""Tells a hook's JSON reply from plain text and from a broken reply, and takes it apart by field."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sandboxer.documents import parse_json
from sandboxer.errors import InputError
from sandboxer.hooks import Exit, Reply
from sandboxer.outcome import Decision

T = TypeVar("T")

_RANK = {"proceed": 0, "allow": 1, "ask": 2, "block": 3}
_VERDICTS: dict[str, Decision] = {
    "allow": "allow",
    "approve": "allow",
    "ask": "ask",
    "deny": "block",
    "block": "block",
}
_TYPE_NAMES = {str: "a string", dict: "an object", list: "an array", bool: "true or false"}
_REPLY_FIELD = re.compile(
    r'"(?:hookSpecificOutput|decision|continue|systemMessage|permissionDecision|permission|behavior)"\s*:'
)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 50
_MOST_DROPPED = 50


@dataclass(frozen=True, slots=True)
class Output:
    text: str = ""
    """Plain text, if that is what it is."""
    document: dict[str, Any] | None = None
    malformed: str | None = None
    strays: tuple[dict[str, Any], ...] = ()
    """Replies that begin or end the output, with other text beside them."""
    mixed: bool = False
    """Whether a reply's fields appear among other text."""


_NOTHING = Output()


def read_output(stdout: str) -> Output:
    text = stdout.lstrip("\ufeff").strip()
    if not text:
        return _NOTHING
    cause = None
    if text[0] == "{" and (text[-1] == "}" or text[1:].lstrip()[:1] in "\"'"):
        try:
            document = parse_json(text.encode(errors="replace"), "it")
            assert isinstance(document, dict)
            return Output(document=document)
        except InputError as error:
            cause = f"Malformed output: {error.message}"
    mixed = _REPLY_FIELD.search(text) is not None
    if not (mixed or cause):
        return Output(text)
    spans = list(_objects(text))
    if not mixed and spans and spans[0][0] == 0 and spans[-1][1] == len(text):
        return Output(text)  # A log in JSON lines.
    edges = [text[start:end] for start, end in spans if mixed and (start == 0 or end == len(text))]
    strays = tuple(document for edge in edges if (document := _parse_object(edge)) is not None)
    return Output("" if cause else text, None, cause, strays, mixed)


def _parse_object(text: str) -> dict[str, Any] | None:
    try:
        document = parse_json(text.encode(errors="replace"), "it")
    except InputError:
        return None
    return document if isinstance(document, dict) else None


def _objects(text: str) -> Iterator[tuple[int, int]]:
    """Where whole JSON objects stand in a text."""
    decoder, position, false_starts = json.JSONDecoder(), 0, 0
    while found := _OBJECT_START.search(text, position):
        try:
            position = decoder.raw_decode(text, found.start())[1]
            yield found.start(), position
        except (ValueError, RecursionError):
            false_starts += 1
            position = found.end()
            if false_starts == _MOST_FALSE_STARTS:  # Each costs a pass, so try only the last line from here.
                position = max(position, text.rfind("\n{"))
            elif false_starts > _MOST_FALSE_STARTS:
                return


class Fields:
    """A reply's members. What is never taken is reported as dropped."""

    def __init__(self, members: Mapping[str, Any], reply: Reply, prefix: str = "") -> None:
        self.members = members
        self.left = {key: value for key, value in members.items() if value is not None}
        self.reply = reply
        self.prefix = prefix
        self.nested: list[Fields] = []

    def take(self, key: str, kind: type[T]) -> T | None:
        value = self.left.pop(key, None)
        if value is None or isinstance(value, kind):
            return value
        self.reject(key, _TYPE_NAMES[kind])
        return None

    def text(self, key: str) -> list[str]:
        """The member as a list of one text, or of none if it is blank."""
        value = self.take(key, str)
        return [value] if value and not value.isspace() else []

    def verdict(self, key: str) -> Decision:
        word = self.take(key, str)
        if word and word.lower() not in _VERDICTS:
            self.reject(key, "allow, ask, deny or block")
        return _VERDICTS.get((word or "").lower(), "proceed")

    def inner(self, key: str) -> "Fields":
        self.nested.append(Fields(self.take(key, dict) or {}, self.reply, f"{self.prefix}{key}."))
        return self.nested[-1]

    def reject(self, key: str, expected: str) -> None:
        self.reply.error = self.reply.error or f"Malformed output: {self.prefix}{key} must be {expected}."
        self.reply.dropped.append(self.prefix + key)

    def drop_rest(self) -> None:
        self.reply.dropped += [self.prefix + key[:80] for key in list(self.left)[:_MOST_DROPPED]]
        for fields in self.nested:
            fields.drop_rest()


def decide(reply: Reply, decision: Decision, reason: str | None = None) -> None:
    """Record a verdict, unless a stricter one is there."""
    if _RANK[decision] > _RANK[reply.decision]:
        reply.decision, reply.reason = decision, reason or None
    elif decision == reply.decision != "proceed":
        reply.reason = reply.reason or reason or None


def read_reply(output: Output, apply: Callable[[Fields], None]) -> Reply:
    """Apply a dialect's rules to the output. Of a reply that came with other text, only a refusal counts."""
    reply = Reply(error=output.malformed)
    if output.document is not None:
        fields = Fields(output.document, reply)
        apply(fields)
        fields.drop_rest()
    for document in output.strays:
        stray = Reply()
        apply(Fields(document, stray))
        if stray.decision in ("block", "ask"):
            decide(reply, stray.decision, stray.reason)
        if stray.stop:
            reply.stop, reply.reason = True, reply.reason or stray.reason
    if reply.decision != "proceed" or reply.stop:
        if output.strays:
            reply.error = None
            reply.warnings.append(
                "The hook printed other text beside its JSON reply. Its refusal counts all the same."
            )
    elif output.mixed and not output.malformed:
        reply.warnings.append(
            "The hook printed other text beside its JSON reply, so the reply was not applied."
        )
    return reply


def exit_error(result: Exit) -> str:
    lines = result.stderr.strip().split("\n")
    line = lines[-1 if lines[0].startswith("Traceback (") else 0].strip()[:300]
    return f"Exited with status {result.code}{f': {line}' if line else '.'}"
