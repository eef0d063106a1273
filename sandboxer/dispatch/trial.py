"""Running things in a source's sandbox outside the flow of real events."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.command import directory_in
from sandboxer.dispatch.firing import Call, Firing
from sandboxer.dispatch.plan import Plan
from sandboxer.dispatch.services import Configuration
from sandboxer.dispatch.station import Finished, Station
from sandboxer.events import make_event
from sandboxer.hooks import Invocation
from sandboxer.outcome import Outcome
from sandboxer.sandbox.process import Request
from sandboxer.sources.source import Source
from sandboxer.stamps import Stamps


@dataclass
class Trial:
    """One source at one station. Nothing here is logged, and a pause does not apply."""

    call: Call
    source: Source
    station: Station
    configuration: Configuration
    threads: Executor

    @property
    def plan(self) -> Plan:
        return self.station.plan(self.source, self.configuration, self.call.settings)

    def fire(self, name: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        """Fire at this source alone, and wait for its `async` hooks too."""
        event = make_event(name, payload, cwd=self.plan.project)
        catalog = Catalog((self.source,), self.configuration, Stamps())
        return Firing(self.call, event, catalog, lambda _: self.station, self.threads, None, None).outcome()

    def execute(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
        on_output: Callable[[int, bytes], object] | None = None,
    ) -> Finished:
        """Run one command. Raises `SandboxerError` if the sandbox fails."""
        plan, settings = self.plan, self.call.settings
        places = {"CLAUDE_PROJECT_DIR": plan.project}
        if plan.plugin:
            places |= {"CLAUDE_PLUGIN_ROOT": plan.plugin, "CLAUDE_PLUGIN_DATA": plan.data}
        invocation = Invocation(
            tuple(argv), {**places, **(env or {})}, cwd or directory_in(plan, settings.cwd), stdin
        )
        limits = plan.policy.limits
        seconds = min(timeout or limits.max_timeout, limits.max_timeout)
        request = Request(invocation, seconds, limits.output, plan.variables(settings), None, on_output)
        finished = self.station.run(plan, request, settings, self.call.cancellation)
        self.call.cancellation.check()
        if finished.process.failure:
            raise finished.process.failure
        return finished
