"""What sets each agent apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandboxer.dialects.replies import CLAUDE_ANSWERS
from sandboxer.dialects.translation import EVENTS, event_from_claude
from sandboxer.errors import InputError
from sandboxer.settings import Settings
from sandboxer.sources.files import agent_folder

# The longest that a hook may take, and time to start its sandbox.
_WIRED_SECONDS = 660


@dataclass(frozen=True, eq=False)
class Agent:
    name: str
    title: str
    file: str
    """The user-level file that holds the wiring."""
    events: frozenset[str]
    """Those that it can hand to sandboxer. Like all event names here, they are Claude's."""
    context_events: frozenset[str]
    """Those on which an answer can add text for the model."""
    context_limit: int | None = None
    """For each entry, in UTF-16 code units."""
    default_seconds: float = 600
    shorter_defaults: Mapping[str, float] = field(default_factory=dict)
    most_seconds: Mapping[str, int] = field(default_factory=dict)
    reloading: str | None = None
    """What the user must do before changed wiring counts."""

    def settings_file(self, settings: Settings) -> Path:
        return agent_folder(self.name, settings) / self.file

    def native_event(self, event: str) -> str:
        return event_from_claude(self.name, event)

    def default_timeout(self, event: str) -> float:
        """How long the agent waits for an entry that declares no timeout."""
        return self.shorter_defaults.get(event, self.default_seconds)

    def wired_timeout(self, event: str) -> int:
        return self.most_seconds.get(event, _WIRED_SECONDS)


# A WorktreeCreate entry replaces git's worktrees in every project, so those hooks stay with Claude Code.
_NOT_FROM_CLAUDE = {"PreSend", "PostSend", "WorktreeCreate", "WorktreeRemove"}
_CLAUDE_EVENTS = frozenset(CLAUDE_ANSWERS.keys() - _NOT_FROM_CLAUDE)
_CODEX_CONTEXT = frozenset({"SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "SubagentStart"})

CLAUDE = Agent(
    "claude",
    "Claude Code",
    "settings.json",
    _CLAUDE_EVENTS,
    frozenset(event for event in _CLAUDE_EVENTS if CLAUDE_ANSWERS[event].context) - {"Setup"},
    context_limit=10_000,
    shorter_defaults={
        **dict.fromkeys(("UserPromptSubmit", "PreModelSwitch", "PostModelSwitch"), 30),
        "MessageDisplay": 10,
        "SessionEnd": 1.5,
    },
    most_seconds={"SessionEnd": 60, "MessageDisplay": 10},
)
CODEX = Agent(
    "codex",
    "Codex",
    "hooks.json",
    _CODEX_CONTEXT
    | {"SessionEnd", "PermissionRequest", "PreCompact", "PostCompact", "SubagentStop", "Stop", "Interrupt"},
    _CODEX_CONTEXT,
    shorter_defaults={"SessionEnd": 1, "Interrupt": 1},
    most_seconds={"SessionEnd": 3, "Interrupt": 3},
    reloading="Start Codex and approve the new entries under /hooks; until then it skips them.",
)
GEMINI = Agent(
    "gemini",
    "Gemini CLI",
    "settings.json",
    frozenset(filter(None, EVENTS["gemini"].values())) | {"SessionStart", "SessionEnd", "Notification"},
    frozenset({"SessionStart", "UserPromptSubmit", "PostToolUse"}),
    default_seconds=60,
    reloading="Restart Gemini CLI, which reads its hooks only when it starts.",
)
AGENTS = {agent.name: agent for agent in (CLAUDE, CODEX, GEMINI)}


def find_agent(name: str) -> Agent:
    if agent := AGENTS.get(name.lower()):
        return agent
    raise InputError(f"There is no agent named {name[:80]!r}.", f"Use one of {', '.join(AGENTS)}.")
