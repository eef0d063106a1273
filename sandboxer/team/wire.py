"""The bodies of the requests and answers that pass between a client and a team server."""

import base64
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from sandboxer.outcome import Outcome
from sandboxer.policy.model import Answer as AnswerKind
from sandboxer.policy.model import Layer
from sandboxer.rehearsal.samples import Sample
from sandboxer.request.outline import Briefing, Outline
from sandboxer.service.views import Executed
from sandboxer.store.plugins import PluginRow
from sandboxer.store.tokens import Role
from sandboxer.team.projects import project_name
from sandboxer.workspace.tree import Change, Entry

PATIENCE_SECONDS = 10
"""A request whose hooks take longer is answered with 202, and is to be sent again under the same key."""
MOST_TRANSCRIPT_BYTES = 48 * 2**20
MOST_RUNS = 1000
"""In one page."""
HIDDEN = "[hidden]"
"""Stands for the value of a plugin's sensitive option."""

ProjectName = Annotated[str, AfterValidator(project_name)]
Bytes = Annotated[
    bytes,
    BeforeValidator(lambda value: base64.b64decode(value) if isinstance(value, str) else value),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), return_type=str, when_used="json"),
]
"""Base64 in JSON."""
BatchId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
_Variable = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=2**17)]


class Message(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Asked(Message):
    """A request's body. A mistyped field must not pass for one that was left out."""

    model_config = ConfigDict(extra="forbid")


class Problem(Message):
    message: str
    fix: str | None = None


class Identity(Message):
    name: str
    role: Role
    projects: tuple[str, ...]
    """Those that the token is limited to; none for all."""
    team: bool
    """False under `sandboxer ui`."""
    version: str


def encoded(path: str) -> str:
    """A name may hold bytes that are not UTF-8, which JSON can't carry."""
    return quote(path, errors="surrogateescape")


def decoded(path: str) -> str:
    return unquote(path, errors="surrogateescape")


def _portable(entry: Entry) -> Entry:
    """Archives leave files with dates that not every system can set."""
    return entry._replace(
        content=encoded(entry.content), modified_ns=min(max(entry.modified_ns, 0), 2**63 - 1)
    )


class Edit(Message):
    """A change to one path, which is percent-encoded, as is a link's target."""

    path: str
    new: Entry | None = None
    old: Entry | None = None
    data: Bytes | None = None

    @classmethod
    def of(cls, change: Change, data: bytes | None = None) -> Self:
        old, new = (it and _portable(it) for it in (change.old, change.new))
        return cls(path=encoded(change.path), new=new, old=old, data=data)

    def change(self) -> Change:
        old, new = (it and it._replace(content=decoded(it.content)) for it in (self.old, self.new))
        return Change(decoded(self.path), old, new)


class Workspace(Asked):
    """A member's checkout."""

    machine: str = Field(max_length=100)
    top: str = Field(max_length=3000)
    """The path of the repository on that machine or, with none, of the project."""
    folder: str = Field(default="", max_length=1000)
    """The project's folder in the repository."""
    digest: str = ""
    """Of all that the server's copy must hold once it has the edits."""
    edits: list[Edit] = []
    seen_at: int = 0
    """When it was so, by that machine's monotonic clock. Requests overtake each other."""
    stand_ins: dict[str, tuple[str, str]] = {}
    """For each link that is absolute or may lead out: its target in the copy, and the one that hooks see."""


class Copy(Message):
    """One of the caller's copies on the server."""

    project: ProjectName
    workspace: Workspace


class Transcript(Asked):
    stamp: str = Field(max_length=100)
    """Changes whenever the file does."""
    offset: int = Field(default=0, ge=0, le=MOST_TRANSCRIPT_BYTES)
    data: Bytes | None = None
    """Sent only when the server has asked for it."""


class Visit(Asked):
    """What a request brings from its caller's machine."""

    project: ProjectName | None = None
    workspace: Workspace | None = None
    variables: dict[str, _Variable | None] = {}
    """Those that the server has asked for; null for one that is not set. They are never stored."""
    transcripts: dict[str, Transcript] = {}
    """By the payload's field."""
    home: str = Field(default="", max_length=3000)
    """The member's home folder, for rules such as `Read(~/.ssh/*)`."""
    share: bool = False
    """Whether teammates may see the payload and the hooks' output."""


class FireRequest(Visit):
    event: str
    payload: dict[str, Any] = {}
    agent: str | None = Field(default=None, max_length=20)
    native: dict[str, Any] | None = None
    named: bool = False
    """Whether the default session id was chosen on purpose."""
    skip_native: bool = False
    leave_out: list[tuple[str, str]] = []
    """Hooks that the agent runs itself."""


class BriefingRequest(Visit):
    session_id: str
    outline: Outline
    """Its `content` is sent only when the server has asked for it."""
    agent_id: str | None = None
    program_age: float | None = None


class ExecRequest(Visit):
    source: str
    argv: list[_Variable] = Field(min_length=1)
    cwd: _Variable = ""
    stdin: Bytes = b""


class PolicyRequest(Visit):
    source: str


class GrantRequest(PolicyRequest):
    project: str | None = None
    """Under `sandboxer ui`, its path."""
    everywhere: bool = False
    layer: Layer | None = None
    """A revocation without one takes back all."""
    requested: bool = False
    """For a proposal: add what the project's policy file asks for."""
    digest: str | None = None
    """For a grant: the proposal's. Default: that of the source as it is now."""
    settings: list[str] = []
    """For a revocation: those that go back to the default."""


class Terms(Message):
    """What one source may do to the member's machine."""

    write: tuple[str, ...] = ()
    answers: tuple[AnswerKind, ...] = ()
    installed: tuple[str, ...] = ()
    """The folders that its set-up command names, and fills on the server."""


class Losses(Message):
    """What hooks did on the server that will never reach the member. Paths are percent-encoded."""

    overruled: list[str] = []
    """Paths at which a hook's write gave way to the member's own edit."""
    lost: list[str] = []
    """Paths whose writes went with the server's copy."""
    unfinished: list[tuple[str, str]] = []
    """The source and event of each `async` hook that the server cut short."""


class Batch(Message):
    """What hooks have changed in the server's copy. Every answer has it, until the client sends a receipt."""

    id: BatchId
    edits: list[Edit] = []
    losses: Losses = Field(default_factory=Losses)
    contents: Bytes | None = None
    """Of the edits' files, in order. Large ones are left out, and are to be fetched by the id."""


class Writes(Message):
    batches: list[Batch] = []
    """The oldest first."""
    terms: dict[str, Terms] = {}


class Missing(Problem):
    """Nothing has run. Send the request again with what is named here."""

    listing: list[Edit] | None = None
    """All that the server's copy holds, if it has another digest."""
    variables: list[str] = []
    transcripts: dict[str, tuple[int, str]] = {}
    """The size and the `ends` of what the server holds."""
    content: bool = False
    writes: Writes = Field(default_factory=Writes)


class Answer(Message):
    outcome: Outcome | None = None
    briefing: Briefing | None = None
    executed: Executed | None = None
    problem: Problem | None = None
    cancelled: bool = False
    writes: Writes = Field(default_factory=Writes)
    revision: int = 0
    """Moves on with each change to plugins, shared hooks and grants."""
    request: str = ""
    """A digest of what was asked, by which a repeat is told from another use of its key."""


class Output(Message):
    """A line of the answer to `exec`. The last has `answer`."""

    stream: int = 0
    data: Bytes = b""
    answer: Answer | None = None


class Configuration(Message):
    revision: int
    plugins: list[PluginRow]
    shared_hooks: str | None


class PluginChange(Asked):
    enabled: bool | None = None
    system: bool | None = None
    record: dict[str, Any] | None = None
    """Only its origin and options count."""


class PluginUpload(Asked):
    digest: str
    record: dict[str, Any]
    archive: Bytes
    replacing: float | None = None
    """When the version that the administrator saw as installed was installed."""
    system: bool = False
    keep_grants: bool = False


class RehearsalRequest(Visit):
    name: str
    upload: PluginUpload | None = None
    """Default: the installed plugin of that name."""
    options: dict[str, str] | None = None
    """In place of the installed plugin's."""
    given: list[Sample] | None = None
    only: str | None = None
    agent: str | None = None


class Pause(Asked):
    seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Default: until it is ended."""
    everyone: bool = False


class NewHook(Asked):
    event: str
    type: Literal["command", "prompt"] = "command"
    command: str
    matcher: str | None = None
    timeout: float | None = None
    description: str | None = None


class HookSwitch(Asked):
    enabled: bool


class HookView(Message):
    id: str
    event: str
    type: str
    command: str
    matcher: str | None
    timeout: float | None
    description: str | None
    enabled: bool
    dialect: str
    file: str
    editable: bool


class HookList(Message):
    hooks: list[HookView]
    problems: list[str]
