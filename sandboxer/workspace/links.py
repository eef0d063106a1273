"""Follow a chain of links step by step, in a tree as it is or as it would be."""

import os
from collections.abc import Callable

_MOST_LINKS = 40


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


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
