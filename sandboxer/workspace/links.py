"""Follow a chain of links step by step, in a tree as it is or as it would be."""

import os
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

_MOST_LINKS = 40


class StandIn(NamedTuple):
    """A link that is not safe to follow. A copy of another machine's tree has one that is in its place."""

    held: str
    """The target in that copy."""
    true: str
    """The target that hooks see."""


def stand_ins_file(top: str) -> str:
    """Beside such a copy: a JSON object with a `StandIn` for each of those paths in it."""
    return f"{top}.links"


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def stays_inside(path: str, target: str) -> bool:
    """Whether a link at this path in a tree can't lead out of it, provided that no other link there can."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = sum(1 for _ in takewhile("..".__eq__, names))
    plain = bool(target) and target[0] != "/" and "\0" not in target and len(os.fsencode(target)) < 4096
    return plain and climbs <= path.count("/") and ".." not in names[climbs:]


def follow(path: str, target_of: Callable[[str], str | None] = read_link) -> tuple[str, list[str]]:
    """Where an absolute path ends up ("" for a loop), and the links on the way."""
    here = ""
    links: list[str] = []
    ahead = path.split("/")[::-1]
    while ahead:
        name = ahead.pop()
        if name == "..":
            here = here.rpartition("/")[0]
        elif name not in ("", "."):
            target = target_of(f"{here}/{name}")
            if target is None:
                here = f"{here}/{name}"
                continue
            links.append(f"{here}/{name}")
            if len(links) > _MOST_LINKS:
                return "", links
            here = "" if target.startswith("/") else here
            ahead += target.split("/")[::-1]
    return here, links
