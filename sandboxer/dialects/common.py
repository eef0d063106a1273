"""What the dialects have in common. Each subclass states only where it differs."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sandboxer.dialects import matching, translation
from sandboxer.dialects.reading import Reader
from sandboxer.dialects.shell import fill, fill_command, shell_for
from sandboxer.dialects.syntax import Syntax, switch
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES, Event, encode_payload
from sandboxer.hooks import Hook, HookFile, Invocation, Places, Problem, Reply

MAX_PATTERNS_SIZE = 50_000
"""Of all the regular expressions in one file; compiling takes time and memory for each character."""


class CommonDialect:
    name: str
    syntax: Syntax
    data_per_conversation = False
    sequential = False
    timeout = 600.0
    no_transcript: str | None = ""

    def read(self, document: object, file: Path) -> HookFile:
        found = Reader(self.syntax, file).read(document)
        on = switch(self.switched_on(document))
        hooks, problems, room = [], list(found.problems), MAX_PATTERNS_SIZE
        patterns: set[str] = set()
        for hook in found.hooks:
            hooks.append(hook)
            if hook.event not in EVENT_TYPES:
                continue
            try:
                self.check(hook)
                if pattern := self.pattern(hook):
                    room -= 0 if pattern in patterns else matching.pattern_size(pattern)
                    patterns.add(pattern)
                    if room < 0:
                        hooks.pop()
                        text = f"The file's matchers pass the limit of {MAX_PATTERNS_SIZE:,} characters."
                        raise InputError(text, "Use lists of names.")
                    matching.compile_pattern(pattern)
            except InputError as error:
                problems.append(Problem(file, hook.entry, error.message, error.fix, hook.event))
        return HookFile(tuple(hooks), tuple(problems), found.disables_all if on is None else not on)

    def switched_on(self, document: object) -> object:
        """The value of the dialect's own setting for running hooks at all."""
        return None

    def check(self, hook: Hook) -> None:
        """Raise `InputError` for a hook that can never run as declared."""

    def pattern(self, hook: Hook) -> str | None:
        """The hook's matcher, if it is used as a regular expression."""
        if hook.matcher in (None, "*") or not EVENT_TYPES[hook.event].match_field:
            return None
        return hook.matcher if hook.matcher and matching.listed_names(hook.matcher) is None else None

    def in_order(self, hooks: Sequence[Hook]) -> bool:
        return self.sequential

    def default_timeout(self, hook: Hook) -> float:
        return self.timeout

    def offers_env_file(self, event: Event) -> bool:
        return False

    def invocation(self, hook: Hook, event: Event, places: Places) -> Invocation:
        paths = self.paths(places)
        env = self.variables(hook, event, places, paths)
        if hook.args is None:
            command, needed = fill_command(hook.command, paths)
            argv = self.shell(hook, command)
            env.update(needed)
        else:
            values = {**paths, **{f"user_config.{key}": value for key, value in places.options.items()}}
            argv = tuple(fill(word, values) for word in (hook.command, *hook.args))
        return Invocation(argv, env, self.directory(hook, places), self.stdin(hook, event, places))

    def paths(self, places: Places) -> dict[str, str]:
        """The values of the dialect's `${NAME}` placeholders."""
        raise NotImplementedError

    def variables(self, hook: Hook, event: Event, places: Places, paths: Mapping[str, str]) -> dict[str, str]:
        return dict(paths)

    def shell(self, hook: Hook, command: str) -> tuple[str, ...]:
        return shell_for(hook.command), "-c", command

    def directory(self, hook: Hook, places: Places) -> str:
        return places.cwd

    def stdin(self, hook: Hook, event: Event, places: Places) -> bytes:
        if event.native is None or event.agent != self.name:
            return encode_payload(self.payload(hook, event, places))
        transcript = event.payload["transcript_path"] or self.no_transcript
        return encode_payload({**event.native, "cwd": event.payload["cwd"], "transcript_path": transcript})

    def payload(self, hook: Hook, event: Event, places: Places) -> dict[str, Any]:
        """The event as the dialect's agent would have sent it."""
        native = translation.from_claude(self.name, event.payload)
        return native | {"hook_event_name": hook.native_event}

    def tool(self, event: Event) -> str:
        """The dialect's name for the event's tool."""
        if event.native is not None and event.agent == self.name:
            return str(event.native.get("tool_name", ""))
        return translation.tool_from_claude(self.name, event.payload["tool_name"])

    def claude_input(self, event: Event, arguments: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """A rewritten tool input, under Claude's names."""
        if arguments is None:
            return None
        return translation.input_to_claude(
            self.name, event.payload["tool_name"], arguments, event.payload["cwd"]
        )

    def failure(self, hook: Hook, event: Event, cause: str, *, timed_out: bool) -> Reply:
        if not hook.background and self.fails_closed(hook, event, timed_out=timed_out):
            return Reply("block", cause, error=cause)
        return Reply(error=cause)

    def fails_closed(self, hook: Hook, event: Event, *, timed_out: bool) -> bool:
        return False

    def settle(self, hook: Hook, event: Event, reply: Reply) -> Reply:
        """The last step of reading a result: failures that block, and hooks that nobody waits for."""
        if hook.background:
            late = ["decision"] if reply.decision != "proceed" or reply.stop else []
            return Reply(
                messages=reply.messages,
                instructions=reply.instructions,
                error=reply.error,
                warnings=reply.warnings,
                dropped=reply.dropped + late,
            )
        if reply.error and reply.decision != "block" and self.fails_closed(hook, event, timed_out=False):
            reply.decision, reply.reason = "block", reply.error
        if reply.decision == "block" and not reply.reason:
            reply.reason = f"A {event.name} hook blocked this and gave no reason."
        return reply


def subject(event: Event) -> str | None:
    """The text that Claude's matchers test, on events that have one."""
    if event.type.match_field is None:
        return None
    value: str = event.payload[event.type.match_field]
    return posixpath.basename(value) if event.name == "FileChanged" else value


def plugin_paths(places: Places, *prefixes: str) -> dict[str, str]:
    if places.plugin is None:
        return {}
    folders = (("PLUGIN_ROOT", places.plugin), ("PLUGIN_DATA", places.data))
    return {prefix + name: folder for prefix in prefixes for name, folder in folders}


def declared_variables(hook: Hook, paths: Mapping[str, str]) -> dict[str, str]:
    """The entry's own `env`."""
    declared = hook.fields.get("env", {})
    if not isinstance(declared, dict) or not all(
        re.fullmatch(r"[^=\0]+", name) and isinstance(value, str | int | float)
        for name, value in declared.items()
    ):
        raise InputError('"env" must map names of variables to strings.', 'Write {"NAME": "value"}.')
    return {
        name: fill(value.replace("\0", ""), paths) if isinstance(value, str) else translation.json_text(value)
        for name, value in declared.items()
    }


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_variable(value: object) -> str:
    """A payload's value in a form that can't keep a process, and so a guard, from starting."""
    return str(value)[:4096].replace("\0", "")
