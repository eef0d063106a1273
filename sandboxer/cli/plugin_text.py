"""Reviews and updates of plugins as text. Nothing that a plugin would run is ever shortened."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sandboxer.plugins.changes import Changes, Difference
from sandboxer.plugins.parts import Part
from sandboxer.plugins.review import HookReview, OptionReview, Requirement, Review
from sandboxer.text import one_line, size

_MOST_LISTED = 12


def field(label: str, value: object, indent: int = 4) -> str:
    """Further lines of a value are marked, so that a plugin's text can't pass for sandboxer's."""
    margin = " " * indent
    return f"{margin}{label:<12} " + str(value).replace("\n", f"\n{margin}{'|':>12} ")


def section(title: str, lines: Iterable[str]) -> Iterator[str]:
    if body := list(lines):
        yield f"\n{title}"
        yield from body


def _flat(text: str) -> str:
    return " ".join(text.split())


def some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_LISTED:,} more (see --json)" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _heading(review: Review) -> Iterator[str]:
    yield f"{review.name} {one_line(review.version or '(no version)')}"
    facts = {
        "about": one_line(review.description or "", 400),
        "author": one_line(review.author or "not given", 200),
        "source": review.source,
        "fetched": review.fetched,
        "digest": f"{review.digest[:12]} ({review.files:,} files, {size(review.bytes)})",
        "status": review.status + (", system plugin" if review.system else ""),
        "transcript": "read: its hooks get a copy of the conversation"
        if review.reads_transcript
        else "not read",
    }
    yield from (field(label, value, 2) for label, value in facts.items() if value)


def _hook(hook: HookReview, sign: str = "") -> Iterator[str]:
    marks = [hook.dialect]
    marks += [f"{hook.timeout:g} s"] if hook.timeout else []
    marks += ["in the background"] * hook.background + ["switched off"] * (not hook.enabled)
    yield f"  {sign}{_flat(hook.event)} ({', '.join(marks)})"
    facts = {
        "matcher": hook.matcher,
        "if": hook.condition,
        hook.type: hook.command if hook.args is None else shlex.join((hook.command, *hook.args)),
        "with": "\n".join(hook.settings),
        "scripts": some(list(hook.scripts)),
    }
    yield from (field(label, value) for label, value in facts.items() if value)


def _requirement(requirement: Requirement, sign: str = "") -> Iterator[str]:
    where = f" ({requirement.file})" if requirement.file else ""
    yield field(sign + requirement.kind, requirement.name + where, 2)


def _option(option: OptionReview, sign: str = "") -> Iterator[str]:
    marks = [_flat(option.type), *["required"] * option.required, *["sensitive"] * option.sensitive]
    value = "not set" if not option.is_set else "set" if option.value is None else f"= {option.value!r}"
    about = f": {one_line(option.description, 200)}" if option.description else ""
    yield f"  {sign}{option.key} {value} ({', '.join(marks)}){about}"


def _part(part: Part, sign: str = "") -> Iterator[str]:
    yield f"  {sign}{part.kind}: {_flat(part.name)}"
    if part.detail:
        yield field("runs", part.detail)


def _parts(parts: list[Part]) -> Iterator[str]:
    plain: dict[str, list[str]] = {}
    for part in parts:
        if part.detail:
            yield from _part(part)
        else:
            plain.setdefault(part.kind, []).append(_flat(part.name))
    yield from (f"  {kind}: {some(names)}" for kind, names in plain.items())


def _problems(review: Review) -> Iterator[str]:
    return section("Problems", (f"  {_flat(problem)}" for problem in review.problems))


def review_text(review: Review) -> str:
    several = len({hook.dialect for hook in review.hooks} - {"lyna"}) > 1
    hooks = f"Hooks ({len(review.hooks)}{'; an event runs those of one agent' if several else ''})"
    needs = "Requirements" + (" (packages are installed)" if review.dependencies_installed else "")
    lines = (
        *_heading(review),
        *section(hooks, [line for hook in review.hooks for line in _hook(hook)] or ["  None."]),
        *section(needs, (line for need in review.requirements for line in _requirement(need))),
        *section("Options", (line for option in review.options for line in _option(option))),
        *section(
            "Not contained: sandboxer doesn't run these. If an agent loads them, they act with your account",
            _parts(review.not_contained),
        ),
        *_problems(review),
    )
    return "\n".join(lines)


def _signed(difference: Difference[Any], show: Callable[[Any, str], Iterable[str]]) -> Iterator[str]:
    for sign, items in (("- ", difference.removed), ("+ ", difference.added)):
        for item in items:
            yield from show(item, sign)


def changes_text(review: Review, changes: Changes, before: str) -> str:
    files = {"added": changes.files.added, "changed": changes.changed_files, "removed": changes.files.removed}
    lines = (
        *_heading(review),
        field("replaces", one_line(before), 2),
        *section(
            "Transcript",
            ["  This version reads it; the installed one does not."] * changes.newly_reads_transcript,
        ),
        *section("Hooks", _signed(changes.hooks, _hook)),
        *section("Scripts that changed", (f"  {name}" for name in changes.changed_scripts)),
        *section("Files", (field(label, some(names), 2) for label, names in files.items() if names)),
        *section("Requirements", _signed(changes.requirements, _requirement)),
        *section("Options", _signed(changes.options, _option)),
        *section("Not contained", _signed(changes.not_contained, _part)),
        *_problems(review),
    )
    return "\n".join(lines)
