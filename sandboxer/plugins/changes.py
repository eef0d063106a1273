"""What an update changes."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from sandboxer.plugins.parts import Part
from sandboxer.plugins.review import HookReview, OptionReview, Requirement, Review
from sandboxer.plugins.tree import Listing
from sandboxer.sources.scripts import head

_Item = TypeVar("_Item")
_MOST_COMPARED_LINES = 3000


@dataclass(frozen=True)
class Difference(Generic[_Item]):
    added: list[_Item]
    removed: list[_Item]


def _difference(old: Iterable[_Item], new: Iterable[_Item]) -> Difference[_Item]:
    """Repeats count: a hook that is now declared twice runs twice."""
    before, after = Counter(iter(old)), Counter(iter(new))
    return Difference(list((after - before).elements()), list((before - after).elements()))


@dataclass(frozen=True, slots=True)
class Changes:
    files: Difference[str]
    changed_files: list[str]
    changed_scripts: list[str]
    """The new and changed files that a hook launches."""
    hooks: Difference[HookReview]
    requirements: Difference[Requirement]
    options: Difference[OptionReview]
    not_contained: Difference[Part]
    newly_reads_transcript: bool


def changes_between(old: Review | None, old_files: Listing, new: Review, new_files: Listing) -> Changes:
    """With no `old` review, as when the installed copy is damaged, all that is declared counts as new."""
    old = old or replace(new, hooks=[], requirements=[], options=[], not_contained=[], reads_transcript=False)
    scripts = dict.fromkeys(script for hook in new.hooks for script in hook.scripts)
    return Changes(
        _difference(old_files, new_files),
        [name for name, file in new_files.items() if old_files.get(name, file) != file],
        [name for name in scripts if old_files.get(name) != new_files[name]],
        _difference(*([replace(hook, scripts=()) for hook in review.hooks] for review in (old, new))),
        _difference(old.requirements, new.requirements),
        _difference(old.options, new.options),
        _difference(old.not_contained, new.not_contained),
        new.reads_transcript and not old.reads_transcript,
    )


def line_changes(old_root: Path, new_root: Path, names: Iterable[str]) -> Iterator[str]:
    """A unified diff."""
    for name in names:
        texts = [head(root / name) for root in (old_root, new_root)]
        if any(b"\0" in text or text.count(b"\n") > _MOST_COMPARED_LINES for text in texts):
            yield f"{name} is binary, or has more than {_MOST_COMPARED_LINES:,} lines; it is not compared."
        else:
            before, after = (text.decode(errors="backslashreplace").split("\n") for text in texts)
            yield from difflib.unified_diff(before, after, f"old/{name}", f"new/{name}", lineterm="")
