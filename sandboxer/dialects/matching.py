"""Matchers: lists of names, and regular expressions that can neither hang nor fill memory."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from sandboxer.errors import InputError

if TYPE_CHECKING:
    import regex

MATCH_SECONDS = 0.25
MAX_PATTERN_SIZE = 2000
"""Characters, with counted repeats written out: the engine unrolls them as it compiles."""

_NAMES = re.compile(r"[A-Za-z0-9_\- ,|]*")
_TOKEN = re.compile(
    r"""\\. | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]
      | (?P<foreign>\(\?(?![:=!<]|P<|[ims]+[:)])) | \{(?P<count>\d+)(?:,\d*)?\} | .""",
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=4096)
def listed_names(matcher: str) -> frozenset[str] | None:
    """The names in a matcher such as `Edit|Write`, or None if it is a regular expression."""
    if not _NAMES.fullmatch(matcher):
        return None
    return frozenset(name.strip() for name in re.split("[|,]", matcher)) - {""}


def matches_name(matcher: str, subjects: Iterable[str]) -> bool:
    """Claude's rule: a plain list compares whole names, and anything else is searched for."""
    names = listed_names(matcher)
    return search(matcher, subjects) if names is None else not names.isdisjoint(subjects)


def search(pattern: str, subjects: Iterable[str], *, whole: bool = False) -> bool:
    compiled = compile_pattern(pattern)
    find = compiled.fullmatch if whole else compiled.search
    try:
        return any(find(subject, timeout=MATCH_SECONDS) for subject in subjects)
    except (TimeoutError, MemoryError) as error:
        text = f"The matcher {pattern[:80]!r} took more than {MATCH_SECONDS} s."
        raise InputError(text, "Remove its nested repeats.") from error


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    import regex

    pattern_size(pattern)
    try:
        return regex.compile(pattern, regex.ASCII | regex.VERSION0, cache_pattern=False)
    except (OverflowError, RecursionError) as error:
        raise _too_large(pattern) from error
    except (regex.error, ValueError, KeyError) as error:
        raise _invalid(pattern, str(error)) from error


def pattern_size(pattern: str) -> int:
    """What compiling it would cost. Raises `InputError` past the limit."""
    if len(pattern) > MAX_PATTERN_SIZE or (size := _unrolled_size(pattern)) > MAX_PATTERN_SIZE:
        raise _too_large(pattern)
    return max(size, len(pattern))


def _too_large(pattern: str) -> InputError:
    limit = f"the limit is {MAX_PATTERN_SIZE:,} characters, counting repeats"
    return InputError(f"The matcher {pattern[:80]!r} is too large; {limit}.", "Simplify it.")


def _invalid(pattern: str, cause: str) -> InputError:
    fix = 'Write names such as "Edit|Write", or use ".*" for any text.'
    return InputError(f"The matcher {pattern[:80]!r} is not a valid regular expression: {cause}.", fix)


def _unrolled_size(pattern: str) -> int:
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token["foreign"]:
            raise _invalid(pattern, f"unsupported group at position {token.start()}")
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token["count"] or token[0] == "+":
            copies = int(token["count"] or 1)
            groups[-1] += last * copies
            last *= copies + 1
        elif token[0] not in "*?":
            last = 1
            groups[-1] += 1
    return sum(groups)
