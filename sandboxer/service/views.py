"""What a service tells its callers. All of it can travel as JSON."""

from pydantic import BaseModel

from sandboxer.outcome import Notice
from sandboxer.policy.model import Layer, Policy


class _View(BaseModel, defer_build=True):
    pass


class Executed(_View):
    """How a command ended. The code is the one that `sandboxer exec` exits with."""

    code: int
    error: str | None = None
    notices: list[Notice] = []


class SandboxView(_View):
    project: str
    source: str
    backend: str
    name: str
    image: str | None
    state: str
    runs: int
    parked: int
    age_seconds: int
    owner: str | None = None


class PolicyView(_View):
    project: str | None
    policy: Policy
    reads_transcript: bool
    requested: Layer
    notices: list[Notice]


class NamedPolicy(_View):
    name: str
    description: str


class Proposal(_View):
    """A grant as it would be stored, for the user to agree to."""

    place: str
    layer: Layer
    digest: str
    risks: list[str]


class GrantView(_View):
    source: str
    project: str
    digest: str | None
    layer: Layer
    options: list[str]
    """The layer as the options of `sandboxer allow`."""
