"""Finds the hooks in a parsed file. One walk serves every dialect, since users mix their shapes."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandboxer.dialects.syntax import Syntax, known_key, member, switch
from sandboxer.documents import Repeating, all_pairs
from sandboxer.errors import InputError
from sandboxer.events import fold, nearest_event_name
from sandboxer.hooks import Hook, HookFile, Kind, Problem

MAX_ENTRIES = 1000
"""Hooks and problems in one file."""
MAX_COMMAND_BYTES = 128 * 1024 - 1  # Linux's limit on one argument.

Location = tuple[str | int, ...]

_INHERITED = ("event", "matcher", "enabled", "description", "sequential")
_TEXT_KEYS = {
    "instruction": ("command", "prompt"),
    "prompt": ("prompt",),
    "agent": ("prompt",),
    "http": ("url",),
    "mcp_tool": ("tool",),
}


def describe(location: Location) -> str:
    return "".join(
        f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in location
    ).removeprefix(".")


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _holds(value: object, *keys: str) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and item.keys() & keys for item in value)


class _TooManyEntries(Exception):
    pass


class Reader:
    def __init__(self, syntax: Syntax, file: Path) -> None:
        self.syntax = syntax
        self.file = file
        self.hooks: list[Hook] = []
        self.problems: list[Problem] = []

    def read(self, document: object) -> HookFile:
        try:
            self._document(document)
        except _TooManyEntries:
            text = f"The file has more than {MAX_ENTRIES:,} entries; the rest were not read."
            self.problems.append(Problem(self.file, "", text, "Merge hooks into scripts."))
        off = switch(member(document, "disableAllHooks"))
        return HookFile(tuple(self.hooks), tuple(self.problems), off)

    def _report(
        self, at: Location, text: str, fix: str | None, event: object = None, *, lost: bool = True
    ) -> None:
        self._count()
        names = self.syntax.event(event) if isinstance(event, str) else None
        self.problems.append(Problem(self.file, describe(at), text, fix, names[0] if names else None, lost))

    def _count(self) -> None:
        if max(len(self.hooks), len(self.problems)) >= MAX_ENTRIES:
            raise _TooManyEntries

    def _document(self, document: object) -> None:
        if not isinstance(document, dict):
            self._section(document, ())
            return
        self._repeats(document, (), None)
        wrapped = any(known_key(key) == "hooks" for key in document)
        if not wrapped and {"event", "command"} <= {known_key(key) for key in document}:
            self._entry(document, (), {})
            return
        for key, value in all_pairs(document):
            bare = not wrapped and _holds(value, "hooks", "command") and not _holds(value, "event")
            if known_key(key) == "hooks":
                self._section(value, (key,))
            elif isinstance(value, dict | list | str) and (bare or self.syntax.event(key)):
                self._entries(value, (key,), {"event": key})
            elif _holds(value, "hooks", "event") or self._is_event_map(value):
                self._report((key,), "This looks like hooks, but is not read.", 'Move them under "hooks".')

    def _is_event_map(self, value: object) -> bool:
        return isinstance(value, dict) and any(_holds(entries, "hooks") for entries in value.values())

    def _section(self, section: object, at: Location) -> None:
        """The value of `hooks`: a map of events, or a flat list of entries that name their own."""
        if not isinstance(section, dict) or "event" in section:
            self._entries(section, at, {})
            return
        self._repeats(section, at, None)
        for key, value in all_pairs(section):
            if key == "hooks":
                self._section(value, (*at, key))
            elif key in self.syntax.settings:
                continue
            elif isinstance(value, dict | list) or self.syntax.event(key):
                self._entries(value, (*at, key), {"event": key})
            elif isinstance(value, str) and key[:1].isalpha() and key != "description":
                self._report(
                    (*at, key), "This is not an event with a list of hooks.", "Remove or correct it."
                )

    def _entries(self, entries: object, at: Location, inherited: dict[str, Any]) -> None:
        if isinstance(entries, list):
            for index, entry in enumerate(entries):
                self._entries(entry, (*at, index), inherited)
        elif isinstance(entries, dict):
            self._entry(entries, at, inherited)
        elif entries is not None:
            fix = 'Write {"type": "command", "command": "..."}.'
            self._report(at, f"A hook must be an object, not {_shown(entries)}.", fix, inherited.get("event"))

    def _entry(self, entry: dict[str, Any], at: Location, inherited: dict[str, Any]) -> None:
        """A group of handlers, a handler, or both at once."""
        fields = inherited | {known_key(key): value for key, value in entry.items() if value is not None}
        if "event" in inherited:
            fields["event"] = inherited["event"]
        self._repeats(entry, at, fields.get("event"))
        members = [(key, value) for key, value in all_pairs(entry) if known_key(key) == "hooks"]
        for key, value in members:
            self._entries(value, (*at, key), {name: fields[name] for name in _INHERITED if name in fields})
        is_comment = bool(entry) and not any(key[:1].isalpha() for key in entry)
        if "command" in fields or not (members or is_comment):
            self._count()
            try:
                self.hooks.append(self._hook(fields, at))
            except InputError as error:
                self._report(at, error.message, error.fix, fields.get("event"))

    def _repeats(self, value: dict[str, Any], at: Location, event: object) -> None:
        """Repeated lists of hooks are all read. Of any other repeated key, one value is lost."""
        if not isinstance(value, Repeating):
            return
        for key, earlier in value.pairs:
            if earlier is value[key] or not key[:1].isalpha():
                continue
            if known_key(key) == "hooks" or self.syntax.event(key):
                text = f'"{key}" appears twice. Both are read here, but other tools read only the last.'
                self._report(at, text, "Merge the two.", event or key, lost=False)
            elif earlier != value[key] and (at or key == "disableAllHooks"):
                text = f'"{key}" appears twice, so {_shown(earlier)} is ignored.'
                self._report(at, text, "Keep one of them.", event, lost=key in self.syntax.command_keys)

    def _hook(self, fields: dict[str, Any], at: Location) -> Hook:
        kind = self._kind(fields)
        command, args, matcher = self._text(fields, kind), _args(fields), _matcher(fields)
        enabled = switch(fields.get("enabled", True))
        if enabled is None:
            raise InputError(f'"enabled" is {_shown(fields["enabled"])}.', "Write true or false.")
        event, native_event = self._event(fields, at)
        if kind == "command" and "\u00a0" in command.partition(" ")[0]:
            text = "The command has a no-break space, which the shell takes as part of a program's name."
            self._report(at, text, "Type a plain space there.", event, lost=False)
        description = fields.get("description")
        return Hook(
            dialect=self.syntax.dialect,
            file=self.file,
            entry=describe(at),
            event=event,
            kind=kind,
            command=command,
            args=args if kind == "command" else None,
            matcher=matcher,
            timeout=self._timeout(fields, at),
            enabled=enabled,
            background=any(switch(fields.get(key)) for key in self.syntax.background_keys),
            description=description if isinstance(description, str) else None,
            native_event=native_event,
            fields=fields,
            location=at,
        )

    def _event(self, fields: dict[str, Any], at: Location) -> tuple[str, str]:
        written = fields.get("event")
        if not isinstance(written, str) or not written.strip():
            raise InputError("The hook names no event.", 'Add one, such as "event": "PostToolUse".')
        names = self.syntax.event(written)
        if names and names[0]:
            return names[0], names[1]
        if names:
            self._report(at, f"sandboxer has no equivalent of the event {written}, so it never fires.", None)
        else:
            nearest = nearest_event_name(written)
            fix = f"Did you mean {nearest}?" if nearest else "Check the event's name."
            self._report(
                at, f"There is no event named {_shown(written)}, so this hook never runs.", fix, nearest
            )
        return written, written

    def _kind(self, fields: dict[str, Any]) -> Kind:
        written = fields.get("type", "command")
        for name, kind in self.syntax.kinds.items():
            if isinstance(written, str) and fold(written) == fold(name):
                return kind
        raise InputError(
            f"There is no hook type {_shown(written)}.", f"Use {' or '.join(self.syntax.kinds)}."
        )

    def _text(self, fields: dict[str, Any], kind: Kind) -> str:
        keys = _TEXT_KEYS.get(kind, self.syntax.command_keys)
        key = next((key for key in keys if key in fields), keys[0])
        text = fields.get(key, "")
        if not isinstance(text, str):
            raise InputError(f'"{key}" must be a string, not {_shown(text)}.', "Write it as one string.")
        if not text.strip():
            raise InputError(f'The hook has no "{key}".', "Add one, or remove the entry.")
        if kind == "command":
            _check_argument(text)
        return text

    def _timeout(self, fields: dict[str, Any], at: Location) -> float | None:
        written = next((fields[key] for key in self.syntax.timeout_keys if key in fields), None)
        if written is None:
            return None
        seconds, ticks = math.nan, self.syntax.ticks_per_second
        with suppress(TypeError, ValueError, OverflowError):
            seconds = math.nan if isinstance(written, bool) else float(written) / ticks
        unit = "seconds" if ticks == 1 else "milliseconds"
        if not 0 < seconds < math.inf:
            text = f"The timeout {_shown(written)} is not a positive number, so the default applies."
            self._report(at, text, f"Write a number of {unit}.", fields["event"], lost=False)
            return None
        if seconds >= 1000 if ticks == 1 else seconds <= 0.12:
            meant = seconds / 1000 if ticks == 1 else seconds * ticks * ticks
            text = f"The timeout {_shown(written)} counts as {unit} in a {self.syntax.dialect} file."
            other = "milliseconds" if ticks == 1 else "seconds"
            self._report(at, text, f"If you meant {other}, write {meant:g}.", fields["event"], lost=False)
        return seconds


def _check_argument(text: str) -> None:
    if "\0" in text:
        raise InputError("The command contains a NUL character.", "Remove it.")
    if len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise InputError("The command is longer than the limit of 128 KiB.", "Move it into a script.")


def _args(fields: dict[str, Any]) -> tuple[str, ...] | None:
    args = fields.get("args")
    if args is None:
        return None
    if not isinstance(args, list) or not all(type(arg) in (str, int, float) for arg in args):
        raise InputError(f'"args" is {_shown(args)}.', "Write a list of strings.")
    for arg in args:
        _check_argument(str(arg))
    return tuple(map(str, args))


def _matcher(fields: dict[str, Any]) -> str | None:
    matcher = fields.get("matcher", "")
    if isinstance(matcher, list) and all(isinstance(name, str) for name in matcher):
        matcher = "|".join(matcher)
    if not isinstance(matcher, str):
        raise InputError(f"The matcher {_shown(matcher)} is not a string.", 'Write one such as "Edit|Write".')
    return matcher.strip() or None
