"""Reviews and updates of plugins as text. Nothing that a plugin would run is ever left out."""

import posixpath
import shlex
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from sandboxer.plugins.changes import Changes, Difference
from sandboxer.plugins.parts import Part
from sandboxer.plugins.review import HookReview, OptionReview, Requirement, Review
from sandboxer.text import one_line, size

_MOST_LISTED = 12
_LONG_BEGINNING = 300
_WITHHELD = {
    "variable": "not passed on without `allow --env`",
    "folder": "all your conversations; hidden without `allow --read`",
}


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


def _command(hook: HookReview) -> str:
    return hook.command if hook.args is None else shlex.join((hook.command, *hook.args))


def _hook(hook: HookReview, sign: str = "", *, begins: tuple[int, int] | None = None) -> Iterator[str]:
    """`begins` is the number of an earlier hook, and how many characters of its command this one repeats."""
    marks = [hook.dialect]
    marks += [f"{hook.timeout:g} s"] if hook.timeout else []
    marks += ["in the background"] * hook.background + ["switched off"] * (not hook.enabled)
    yield f"  {sign}{_flat(hook.event)} ({', '.join(marks)})"
    command = {hook.type: _command(hook)}
    if begins:
        number, length = begins
        command = {"begins": f"with the first {length:,} characters of hook {number}"}
        command["goes on"] = _command(hook)[length:]
    facts = {
        "matcher": hook.matcher,
        "if": hook.condition,
        **command,
        "with": "\n".join(hook.settings),
        "scripts": ", ".join(hook.launches),
    }
    yield from (field(label, value) for label, value in facts.items() if value)


def _shared_words(first: str, second: str) -> int:
    """The length of the words that both begin with. The last word is never among them."""
    pairs = zip(first.split(" ")[:-1], second.split(" ")[:-1], strict=False)
    return sum(len(word) + 1 for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _hooks(hooks: list[HookReview]) -> Iterator[str]:
    """What hooks repeat is shown once, so that what sets each apart can be seen."""
    whole: deque[tuple[int, str]] = deque(maxlen=_MOST_LISTED)
    for number, hook in enumerate(hooks, 1):
        command = _command(hook)
        shared = {other: _shared_words(text, command) for other, text in whole}
        begins = max(shared.items(), key=lambda item: item[1], default=None)
        if not begins or begins[1] < max(_LONG_BEGINNING, len(command) // 2):
            begins = None
            whole.append((number, command))
        yield from _hook(hook, f"{number}. ", begins=begins)


def _merged(hooks: list[HookReview]) -> list[HookReview]:
    """Agents that share a hook file share its entries. A hook that one agent has twice stays two."""
    seen: Counter[HookReview] = Counter()
    agents: dict[tuple[HookReview, int], list[str]] = {}
    for hook in hooks:
        seen[hook] += 1
        agents.setdefault((replace(hook, dialect=""), seen[hook]), []).append(hook.dialect)
    return [replace(hook, dialect=" and ".join(names)) for (hook, _), names in agents.items()]


def _further_code(hooks: list[HookReview]) -> Iterator[str]:
    launched = {name for hook in hooks for name in hook.launches}
    folders: dict[str, list[str]] = {}
    for name in sorted({name for hook in hooks for name in hook.scripts} - launched):
        folders.setdefault(posixpath.dirname(name), []).append(name)
    return (f"  {', '.join(names)}" for names in folders.values())


def _requirement(requirement: Requirement, sign: str = "") -> Iterator[str]:
    note = requirement.file or _WITHHELD.get(requirement.kind)
    yield field(sign + requirement.kind, requirement.name + (f" ({note})" if note else ""), 2)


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
    merged = _merged(review.hooks)
    hooks = f"Hooks ({len(merged)}{'; an event runs those of one agent' if several else ''})"
    needs = "Requirements" + (" (packages are installed)" if review.dependencies_installed else "")
    lines = (
        *_heading(review),
        *section(hooks, list(_hooks(merged)) or ["  None."]),
        *section("Code that those scripts name", _further_code(merged)),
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
