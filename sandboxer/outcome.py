"""What firing an event gives back."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

Decision = Literal["proceed", "allow", "ask", "block"]
Scope = Literal["session", "turn", "subagent"]
Status = Literal["ok", "blocked", "error", "timeout", "out_of_memory", "unavailable", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Instruction(BaseModel, frozen=True):
    """Text for the model."""

    text: str
    source: str
    scope: Scope


class Notice(BaseModel, frozen=True):
    """sandboxer's own word to the user. It never goes to a model, which would act on `fix`."""

    source: str
    text: str
    fix: str | None = None


class Refusal(BaseModel, frozen=True):
    """A change to a file that was kept out of the user's tree."""

    path: str
    reason: str


class Connection(BaseModel, frozen=True):
    """One attempt to reach a host through the proxy."""

    host: str
    port: int
    allowed: bool
    reason: str | None = None


class Run(BaseModel):
    """One hook's part in an event."""

    id: str
    source: str
    hook: str
    status: Status
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    duration_ms: float = 0.0
    backend: str | None = None
    detail: str | None = Field(default=None, description="Why the status is not `ok`.")
    background: bool = Field(default=False, description="An `async` hook, still running; see the run log.")
    parked: bool = Field(default=False, description="Whether its interpreter was started ahead.")
    instructions: list[str] = Field(default_factory=list, description="What it had for the model.")
    changed: list[str] = Field(default_factory=list, description="Files written to the workspace.")
    refused: list[Refusal] = Field(default_factory=list)
    connections: list[Connection] = Field(default_factory=list)
    dropped: list[str] = Field(
        default_factory=list, description="Parts of the reply that were not passed on."
    )


class Outcome(BaseModel):
    """The merged answer of every hook that matched an event."""

    event: str
    decision: Decision = "proceed"
    reason: str | None = None
    stop: bool = False
    updated_input: dict[str, Any] | None = None
    updated_output: Any = None
    env: dict[str, str] = Field(default_factory=dict)
    messages: list[str] = Field(default_factory=list)
    instructions: list[Instruction] = Field(default_factory=list)
    notices: list[Notice] = Field(default_factory=list)
    runs: list[Run] = Field(default_factory=list)
    extra: dict[str, Any] = Field(
        default_factory=dict, description="Answers that only one event has, under Claude's field names."
    )
