"""What one hook contributes to an event."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sandboxer.dispatch.plan import Plan
from sandboxer.errors import SandboxerError
from sandboxer.events import Event
from sandboxer.hooks import Hook, Reply
from sandboxer.outcome import Connection, Notice, Run, Status
from sandboxer.policy.commands import allow_command
from sandboxer.policy.hosts import rule_for
from sandboxer.policy.model import Layer, Policy
from sandboxer.sources.source import Source
from sandboxer.store.runs import new_run_id
from sandboxer.text import one_line


@dataclass(slots=True)
class Result:
    source: Source
    hook: Hook
    reply: Reply = field(default_factory=Reply)
    run: Run | None = None
    """None for an instruction, which runs nothing."""
    notices: list[Notice] = field(default_factory=list)
    plan: Plan | None = None
    image: str | None = None
    started_at: float = field(default_factory=time.time)
    id: str | None = None
    """Of its run, if that had to be known before the end."""
    on_output: Callable[[int, bytes], object] | None = None

    def set_run(self, status: Status, **details: object) -> Run:
        values = {
            "id": self.id or new_run_id(),
            "source": self.source.name,
            "hook": self.hook.label,
            "status": status,
        }
        self.run = Run.model_validate(values | details)
        return self.run

    def tell(self, predicate: str, fix: str | None = None) -> None:
        """Add a notice whose subject is this hook."""
        text = f"The {self.hook.event} hook `{one_line(self.hook.label, 60)}` {predicate}"
        self.notices.append(Notice(source=self.source.name, text=text, fix=fix))

    def skip(self, why: str, fix: str | None = None) -> "Result":
        self.set_run("skipped", detail=why)
        self.tell(f"was skipped: {why}", fix)
        return self

    def unavailable(self, event: Event, error: SandboxerError) -> "Result":
        """A guard that could not run has not agreed."""
        run = self.run or self.set_run("unavailable")
        run.status, run.detail = "unavailable", error.message
        self.notices.append(Notice(source=self.source.name, text=error.message, fix=error.fix))
        if event.type.gates and not self.hook.background:
            # The lines after the first quote other programs, and are not for a model.
            cause = error.message.partition("\n")[0]
            self.reply = Reply("block", f"A hook of {self.source.name} could not run. {cause}")
            self.notices.append(WAY_OUT)
        return self

    def report_connections(self, connections: list[Connection]) -> None:
        if self.plan and (refused := refused_connections(connections, self.source.name, self.plan.policy)):
            self.tell(*refused)


def refused_connections(
    connections: list[Connection], source: str, policy: Policy
) -> tuple[str, str | None] | None:
    """What to say of them, after a subject, and the command that would allow them."""
    refused = [connection for connection in connections if not connection.allowed]
    if not refused:
        return None
    rules = tuple(dict.fromkeys(rule_for(connection.host, connection.port) for connection in refused))[:10]
    text = f"was refused a connection to {', '.join(rules)}."
    with suppress(ValueError):  # Not all that a hook asks for can be granted.
        if hosts := tuple(rule for rule in rules if rule not in policy.hosts):
            return text, allow_command(source, Layer(hosts=hosts))
    return f"{text} {refused[0].reason}", None


WAY_OUT = Notice(
    source="sandboxer",
    text="Actions are blocked while their hooks can't run.",
    fix="sandboxer doctor  # or: sandboxer pause",
)
