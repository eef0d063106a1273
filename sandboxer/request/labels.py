"""The label round each instruction. Its seal tells it from text that only looks like it."""

import hmac
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from sandboxer.outcome import Instruction

OPENING = "<hook-instruction "
SEPARATOR = "\n\n"

_LABEL = re.compile(
    r'(?:\n\n)?<hook-instruction source="([^"<\n]*+)" seal="([0-9a-f]{16})">'
    r"([^<]*+(?:<(?!/?hook-instruction)[^<]*+)*+)</hook-instruction>"
)
_BRACKETS = "<\uff1c\ufe64\u2039\u2329\u3008\u27e8\u02c2\u1438\u276c\u276e\u2770"
_BRACKET = re.compile(f"[{_BRACKETS}]")
# Our own tag, and those by which models know a harness's words and its tools.
_RESERVED = re.compile(r"hookinstruction|systemreminder|(antml)?function(s|calls|results)")
_FILLER = re.compile(r"[\W_]+")
# It ends at the next bracket, so no text is read twice.
_NAME = re.compile(f"[^>{_BRACKETS}]*")


def _seal(key: str, source: str, body: str) -> str:
    return hmac.digest(key.encode(), f"{source}\0{body}".encode(errors="replace"), "sha256")[:8].hex()


def _defused(bracket: re.Match[str]) -> str:
    found = _NAME.match(bracket.string, bracket.end())
    name = unicodedata.normalize("NFKC", found[0] if found else "")
    # `<|` opens the special tokens of chat templates.
    reserved = name.startswith("|") or _RESERVED.match(_FILLER.sub("", name).casefold())
    return "&lt;" if reserved else bracket[0]


@lru_cache(maxsize=512)
def _label(key: str, source: str, text: str) -> str:
    source, body = re.sub(r'["<>\n]', "_", source), f"\n{_BRACKET.sub(_defused, text)}\n"
    return f'{OPENING}source="{source}" seal="{_seal(key, source, body)}">{body}</hook-instruction>'


def labelled(key: str, instructions: Iterable[Instruction]) -> str:
    return SEPARATOR.join(_label(key, it.source, it.text) for it in instructions)


def without_labels(key: str, text: str) -> str:
    """The text with every genuine label taken out. An imitation stays."""
    if OPENING not in text:
        return text
    return _LABEL.sub(lambda found: "" if found[2] == _seal(key, found[1], found[3]) else found[0], text)


def is_labelled(key: str, text: object) -> bool:
    """Whether the text is genuine labels and nothing else."""
    return isinstance(text, str) and text.startswith(OPENING) and not without_labels(key, text)


def with_labels(key: str, text: str, labels: str) -> str:
    """The text with these labels at its end, in place of any earlier ones."""
    return SEPARATOR.join(filter(None, (without_labels(key, text), labels)))
