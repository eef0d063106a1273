"""Which events an agent must hand over, and through how many entries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from pathlib import Path

from sandboxer.agents.context import LABEL_ROOM, length
from sandboxer.agents.profiles import CLAUDE, Agent
from sandboxer.agents.record import Connection, Needs, Record
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Hook
from sandboxer.outcome import Notice
from sandboxer.sources.code import project_variables
from sandboxer.sources.scripts import head, named_files
from sandboxer.sources.source import Source
from sandboxer.text import one_line

# The start of a conversation shows a project's needs. The gates must hold from the moment a hook is added,
# and PreToolUse also guards sandboxer's own settings.
ALWAYS = ("SessionStart", "UserPromptSubmit", "PreToolUse")
MOST_ENTRIES = 16
# An entry costs a process each time. These events are rare enough to give every hook one in advance;
# on the others, a hook gets one if its code shows that it adds context.
_RARE = ("SessionStart", "UserPromptSubmit", "SubagentStart")
_CONTEXT = "additionalContext"
_ROOTS = ("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath")


def needs_of(connection: Connection, sources: Iterable[Source], project: Path | None) -> Needs:
    agent, shares = connection.agent, defaultdict[str, float](float)
    for source in sources:
        root = source.package.root if source.package else project or connection.file.parent
        variables = project_variables(project, connection.settings) | dict.fromkeys(_ROOTS, str(root))
        for hook in source.hooks:
            if hook.enabled and hook.event in agent.events and not hook.relay:
                shares[hook.event] += _share(agent, hook, named_files(hook, variables, root))
    return {event: ceil(share) for event, share in shares.items()}


def _share(agent: Agent, hook: Hook, scripts: Iterable[Path]) -> float:
    """How many entries' room for context is set aside for the hook."""
    if not agent.context_limit or hook.event not in agent.context_events:
        return 0
    if hook.kind == "instruction":
        # Texts are not split to fill a gap, so an entry may stay half empty.
        filled = (length(hook.command) + LABEL_ROOM) / agent.context_limit
        return 2 if filled > 1 else min(2 * filled, 1)
    return (
        hook.event in _RARE or _CONTEXT in hook.label or any(_CONTEXT.encode() in head(it) for it in scripts)
    )


def all_needs(record: Record, everywhere: Needs) -> Needs:
    """The wiring serves all projects: the user's and the plugins' hooks, plus the neediest project's."""
    projects = record.projects.values()
    events = {*ALWAYS, *everywhere, *(event for needs in projects for event in needs)}
    needs = {}
    for event in filter(events.__contains__, EVENT_TYPES):
        count = everywhere.get(event, 0) + max((it.get(event, 0) for it in projects), default=0)
        needs[event] = min(max(count, record.learned.get(event, 1)), MOST_ENTRIES)
    return needs


def watched_names(hooks: Iterable[Hook]) -> list[str]:
    """Claude Code reports changes only to files that it was told to watch."""
    matchers = (
        hook.matcher for hook in hooks if hook.enabled and hook.event == "FileChanged" and not hook.relay
    )
    return [name for matcher in matchers if matcher and matcher != "*" for name in matcher.split("|")]


def never_fired(agent: Agent, sources: Sequence[Source]) -> Iterator[Notice]:
    for source in sources:
        for event, hooks in source.by_event.items():
            if event in agent.events:
                unwatched = agent is CLAUDE and event == "FileChanged"
                hooks = [
                    it for it in hooks if unwatched and it.dialect != "claude" and not watched_names([it])
                ]
            if hooks and event in EVENT_TYPES:
                listed = ", ".join(f"`{one_line(hook.label, 40)}`" for hook in hooks[:5])
                more = f" and {len(hooks) - 5} more" if len(hooks) > 5 else ""
                yield Notice(
                    source=source.name,
                    text=f"{agent.title} never fires these {event} hooks: {listed}{more}.",
                    fix="sandboxer watch" if event == "FileChanged" else None,
                )
