"""The one interface through which every way in reaches hooks, wherever they run."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Protocol

from sandboxer.dispatch import Call
from sandboxer.dispatch.catalog import Catalog
from sandboxer.events import Event
from sandboxer.outcome import Outcome
from sandboxer.policy.model import Layer
from sandboxer.request.outline import Briefing, Outline
from sandboxer.service.views import Executed, GrantView, NamedPolicy, PolicyView, Proposal, SandboxView
from sandboxer.store.runs import LoggedRun

if TYPE_CHECKING:
    from sandboxer.plugins.installer import Installer
    from sandboxer.plugins.registry import Plugin
    from sandboxer.rehearsal.report import Report
    from sandboxer.rehearsal.samples import Sample

OnOutput = Callable[[int, bytes], object]


class Service(Protocol):
    def fire(self, call: Call, event: Event, *, named: bool = False) -> Outcome:
        """As `Conversations.fire`."""

    def before_request(
        self,
        call: Call,
        session_id: str,
        outline: Outline,
        *,
        agent_id: str | None = None,
        program_age: float | None = None,
    ) -> Briefing:
        """As `Conversations.before_request`."""

    def catalog(self, call: Call, agent: str | None = None) -> Catalog:
        """As `Dispatcher.catalog`."""

    def execute(
        self, call: Call, source: str, argv: Sequence[str], stdin: bytes, on_output: OnOutput
    ) -> Executed:
        """Run one command in a source's sandbox. `on_output` must not block."""

    def project_key(self, call: Call) -> str:
        """What grants and runs know the call's project by."""

    def runs(self, limit: int, **filters: str | None) -> Sequence[LoggedRun]:
        """As `RunLog.recent`."""

    def run(self, prefix: str) -> LoggedRun: ...

    def sandboxes(self) -> list[SandboxView]: ...

    def pause(self, seconds: float | None, *, everyone: bool = False) -> None:
        """With no `seconds`, until `resume`."""

    def resume(self, *, everyone: bool = False) -> None: ...

    def policy(self, call: Call, source: str) -> PolicyView: ...

    def policies(self) -> list[NamedPolicy]: ...

    def propose(
        self, call: Call, source: str, layer: Layer, *, everywhere: bool, requested: bool = False
    ) -> Proposal:
        """Raises `InputError` for what can't be granted."""

    def allow(self, call: Call, source: str, layer: Layer, digest: str, *, everywhere: bool) -> None: ...

    def revoke(
        self, call: Call, source: str, layer: Layer | None, settings: Collection[str], *, everywhere: bool
    ) -> bool:
        """As `Granting.revoke`."""

    def grants(self, source: str, project: str | None = None) -> list[GrantView]:
        """A source's grants, or those that apply in the project of that key."""

    def installer(self, call: Call) -> "Installer": ...

    def with_packages(self, call: Call, plugin: "Plugin") -> "Plugin":
        """A staged plugin that will have its packages once it is installed."""

    def rehearse(
        self,
        call: Call,
        plugin: "Plugin",
        given: "Sequence[Sample] | None" = None,
        only: str | None = None,
        agent: str | None = None,
    ) -> "Report":
        """Fire these events, or else samples, at a throw-away copy of the project."""
