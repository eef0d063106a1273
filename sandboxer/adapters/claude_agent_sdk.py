"""Hooks for the Claude Agent SDK. Its program's own hooks are switched off, and callbacks fire ours."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from sandboxer.agents import guard
from sandboxer.agents.context import pack, share_out
from sandboxer.agents.needs import MOST_ENTRIES
from sandboxer.agents.profiles import CLAUDE
from sandboxer.agents.replies import answer
from sandboxer.cancellation import Cancellation
from sandboxer.conversations import CARRIERS
from sandboxer.documents import parse_json, read_json
from sandboxer.errors import InputError
from sandboxer.library import AsyncSandboxer, Sandboxer
from sandboxer.library.asynchronous import in_thread
from sandboxer.outcome import Instruction, Notice, Outcome
from sandboxer.sources.files import agent_folder

try:
    from claude_agent_sdk import ClaudeAgentOptions, HookMatcher
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Install the extra: pip install 'sandboxer[claude-agent-sdk]'") from error

# The program never calls back for these two, so the adapter fires them.
_OURS = frozenset({"SessionStart", "SessionEnd"})
# Called back for even with no hook yet, so that a guard holds from the moment it is added.
_ALWAYS = CARRIERS | {"PreToolUse", "PostCompact", "Stop"}
_GATES = ("PreToolUse", "UserPromptSubmit")

_Reply = dict[str, Any]


@asynccontextmanager
async def sandboxed_hooks(
    box: AsyncSandboxer,
    options: ClaudeAgentOptions | None = None,
    *,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> AsyncIterator[ClaudeAgentOptions]:
    """A copy of the options with which every hook runs once, in its sandbox. Leaving fires SessionEnd.

    `on_outcome` takes each event's outcome. By default its messages and notices go to the box's `progress`.
    """
    bridge = _Bridge(box._box, options or ClaudeAgentOptions(), on_outcome or box._box._show)
    wired = await in_thread(bridge.wire)
    try:
        yield wired
    finally:
        await in_thread(bridge.end)


@dataclass
class _Shared:
    """One event, for which several callbacks are called so that plugins need not share a cap on context."""

    replies: "asyncio.Future[list[_Reply]]"
    taken: set[int] = field(default_factory=set)


class _Bridge:
    def __init__(
        self, box: Sandboxer, options: ClaudeAgentOptions, report: Callable[[Outcome], None]
    ) -> None:
        self._box, self._options, self._report = box, options, report
        self._shared: dict[str, list[_Shared]] = {}
        self._open: dict[str, dict[str, Any]] = {}
        self._waiting: dict[str, list[Instruction]] = {}

    def wire(self, cancellation: Cancellation) -> ClaudeAgentOptions:
        options = self._options
        catalog = self._box._dispatcher.catalog(self._box._call(cancellation), CLAUDE.name)
        counts = {event: sum(len(it) for _, it in found) for event, found in catalog.by_event.items()}
        hooks: dict[Any, list[HookMatcher]] = {it: list(own) for it, own in (options.hooks or {}).items()}
        for event in sorted((_ALWAYS | counts.keys()) & CLAUDE.events - _OURS):
            wanted = counts.get(event, 0) + (counts.get("SessionStart", 0) if event in CARRIERS else 0)
            parts = min(max(wanted, 1), MOST_ENTRIES) if event in CLAUDE.context_events else 1
            callbacks: list[Any] = [partial(self._callback, part, parts) for part in range(parts)]
            matcher = HookMatcher(None, callbacks, CLAUDE.wired_timeout(event))
            matcher.on_failure = "block" if event in _GATES else None
            hooks.setdefault(event, []).append(matcher)
        cwd = Path(options.cwd or self._box.project or ".")
        settings = _settings(options, cwd)
        if notices := list(self._left_out(settings, cwd, {source.name for source in catalog.sources})):
            self._report(Outcome(event="SessionStart", notices=notices))
        inline = json.dumps(settings | {"disableAllHooks": True})
        return replace(
            options, hooks=hooks, cwd=cwd, settings=options.settings if _is_file(options) else inline
        )

    def _left_out(self, settings: dict[str, Any], cwd: Path, installed: set[str]) -> Iterator[Notice]:
        """The hooks that the off switch reaches and that sandboxer does not run."""
        if settings.get("hooks"):
            text = "The hooks in the options' settings do not run."
            yield Notice(source="sandboxer", text=text, fix="Move them to .claude/settings.json.")
        plugins = {Path(it["path"]).name: str(it["path"]) for it in self._options.plugins}
        files = {
            "user": agent_folder(CLAUDE.name, self._box._settings) / "settings.json",
            "project": cwd / ".claude/settings.json",
            "local": cwd / ".claude/settings.local.json",
        }
        chosen = self._options.setting_sources
        for file in (path for name, path in files.items() if chosen is None or name in chosen):
            plugins |= {name.partition("@")[0]: name for name in _enabled_plugins(file)}
        for name in plugins.keys() - installed:
            text = "Any hooks that this plugin has do not run, since it is not installed in sandboxer."
            yield Notice(source=name, text=text, fix=f"sandboxer plugin install {plugins[name]}")

    async def _callback(self, part: int, parts: int, payload: _Reply, call_id: object, _: object) -> _Reply:
        key = json.dumps([call_id, payload])
        waiting = self._shared.setdefault(key, [])
        if not (shared := next((it for it in waiting if part not in it.taken), None)):
            shared = _Shared(asyncio.ensure_future(in_thread(partial(self._answer, payload, parts))))
            waiting.append(shared)
        shared.taken.add(part)
        if len(shared.taken) == parts:
            waiting.remove(shared)
        if not waiting:
            del self._shared[key]
        return (await shared.replies)[part]

    def _answer(self, payload: _Reply, parts: int, cancellation: Cancellation) -> list[_Reply]:
        name, session = payload["hook_event_name"], payload["session_id"]
        if session not in self._open:
            self._open[session] = {key: payload.get(key) for key in ("session_id", "transcript_path", "cwd")}
            resumed = self._options.resume or self._options.continue_conversation
            self._start(
                session, "clear" if len(self._open) > 1 else "resume" if resumed else "startup", cancellation
            )
        event, outcome = self._box._fire_as(CLAUDE.name, name, payload, cancellation)
        main = not payload.get("agent_id")
        if name == "PostCompact" and main:
            self._start(session, "compact", cancellation)
        elif name == "PreToolUse" and outcome.decision != "block":
            final = {**payload, "tool_input": outcome.updated_input or payload["tool_input"]}
            if concern := guard.concern(final, self._box._settings):
                outcome.decision, outcome.reason = "ask", concern
        elif name in CARRIERS and main and outcome.decision != "block":
            outcome.instructions[:0] = self._waiting.pop(session, [])
        self._tell(outcome, placed=name in CLAUDE.context_events)
        texts = pack(outcome.instructions, CLAUDE.context_limit) if name in CLAUDE.context_events else []
        first, *others = [*share_out(texts, parts), *[""] * parts][:parts]
        reply, quiet = answer(CLAUDE, event, outcome, first), Outcome(event=name)
        if reply.code:  # A callback has no exit code.
            reply.fields |= {"decision": "block", "reason": reply.stderr}
        return [it.document(name) for it in (reply, *(answer(CLAUDE, event, quiet, text) for text in others))]

    def _start(self, session: str, source: str, cancellation: Cancellation) -> None:
        payload = {**self._open[session], "source": source}
        _, outcome = self._box._fire_as(CLAUDE.name, "SessionStart", payload, cancellation)
        self._waiting[session] = outcome.instructions
        self._tell(outcome, placed=True)

    def _tell(self, outcome: Outcome, *, placed: bool) -> None:
        lost = {"variables": outcome.env, "instructions": not placed and outcome.instructions}
        for what in filter(lost.get, lost):
            text = f"The Claude Agent SDK takes no {what} from {outcome.event} hooks, so they were dropped."
            outcome.notices.append(Notice(source="sandboxer", text=text))
        self._report(outcome)

    def end(self, cancellation: Cancellation) -> None:
        for payload in self._open.values():
            self._report(self._box._fire_as(CLAUDE.name, "SessionEnd", payload, cancellation)[1])


def _is_file(options: ClaudeAgentOptions) -> bool:
    return bool(options.settings) and not str(options.settings).lstrip().startswith("{")


def _settings(options: ClaudeAgentOptions, cwd: Path) -> dict[str, Any]:
    if "settings" in options.extra_args:
        raise InputError("Settings in extra_args would switch the host's hooks back on.", "Use `settings`.")
    if not _is_file(options):
        return cast(dict[str, Any], parse_json((options.settings or "{}").encode(), "The options' settings"))
    # A file is not rewritten as a string, because the paths in its rules are relative to it.
    settings = read_json(file := cwd / str(options.settings))
    if not isinstance(settings, dict) or settings.get("disableAllHooks") is not True:
        raise InputError(
            f"With {file}, hooks would also run on the host.", 'Add "disableAllHooks": true to it.'
        )
    return settings


def _enabled_plugins(file: Path) -> list[str]:
    try:
        settings = read_json(file)
    except InputError:  # It is missing, or else events report it.
        return []
    plugins = settings.get("enabledPlugins") if isinstance(settings, dict) else None
    return [name for name, enabled in plugins.items() if enabled] if isinstance(plugins, dict) else []
