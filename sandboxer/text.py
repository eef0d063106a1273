"""Making untrusted text safe to show."""

import json
import re
from collections.abc import Iterable
from typing import Any

# A shorter value is a switch rather than a secret, and hiding it would garble the text.
_SHORTEST_SECRET = 4
_REDACTED = "[redacted]"
# Controls, and the invisible and direction-changing characters that can disguise text.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u00ad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def printable(text: str) -> str:
    """The text with each character that a terminal would obey, or hide, spelled as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def redacted(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value with the secrets taken out of its strings. A hook can still encode one to get it past."""
    long_enough = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    forms = sorted(
        {*long_enough, *(json.dumps(secret)[1:-1] for secret in long_enough)}, key=len, reverse=True
    )
    pattern = re.compile("|".join(map(re.escape, forms)), re.IGNORECASE)

    def clean(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: clean(item) for key, item in part.items()}
        if isinstance(part, list):
            return [clean(item) for item in part]
        return _without_cut_secret(pattern.sub(_REDACTED, part), forms) if isinstance(part, str) else part

    return clean(value) if forms else value


def _without_cut_secret(text: str, secrets: list[str]) -> str:
    """A text that was cut short may end in the first part of a secret."""
    for secret in secrets:
        start = text.find(secret[:_SHORTEST_SECRET], max(0, len(text) - len(secret)))
        while start >= 0:
            if secret.startswith(text[start:]):
                return text[:start] + _REDACTED
            start = text.find(secret[:_SHORTEST_SECRET], start + 1)
    return text
