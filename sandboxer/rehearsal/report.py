"""What a rehearsal found."""

from pydantic import BaseModel

from sandboxer.outcome import Decision, Notice, Refusal, Status


class HookReport(BaseModel):
    """One hook on one event."""

    event: str
    subject: str = ""
    """What the event was about, such as the tool and its command."""
    hook: str
    status: Status
    decision: Decision = "proceed"
    reason: str | None = None
    exit_code: int | None = None
    duration_ms: float = 0.0
    stdout: str = ""
    stderr: str = ""
    instructions: list[str] = []
    messages: list[str] = []
    wrote: list[str] = []
    refused: list[Refusal] = []
    """Writes that no grant would let through."""
    hosts: list[str] = []
    answers: list[str] = []
    """The kinds of answer that it gave and that need a grant."""
    left_processes: bool = False
    missing_programs: list[str] = []
    notices: list[Notice] = []

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "blocked", "skipped")


class Proposal(BaseModel):
    """The smallest grant under which all that was seen would have worked."""

    write: list[str]
    hosts: list[str]
    answers: list[str]
    background: bool
    command: str
    warnings: list[str]


class Report(BaseModel):
    plugin: str
    project: str | None
    """None if an empty folder stood in for one."""
    hooks: list[HookReport]
    home_files: list[str] = []
    """What the hooks left in their private home, where the plugin's skills and commands won't find it."""
    problems: list[str]
    grant: Proposal | None
