"""The dispatcher: what every way in calls to fire an event. One serves any number of projects and threads."""

import logging
import shlex
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import transcripts
from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.firing import Call, Firing
from sandboxer.dispatch.mounts import NO_PROJECT
from sandboxer.dispatch.plan import Plan
from sandboxer.dispatch.project import Project
from sandboxer.dispatch.result import WAY_OUT
from sandboxer.dispatch.services import Configuration, Services
from sandboxer.dispatch.station import Override, Station
from sandboxer.dispatch.trial import Trial
from sandboxer.errors import SandboxerError, StoreError
from sandboxer.events import Event, make_event
from sandboxer.folders import remove_abandoned_scratch, scratch_folder
from sandboxer.mount import Mount
from sandboxer.outcome import Notice, Outcome
from sandboxer.policy.model import Layer
from sandboxer.sandbox.pool import Lease
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.sources.files import find_project
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.store import Store

# How long closing waits for `async` hooks before it ends them.
_CLOSING_SECONDS = 5.0


class Dispatcher:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.services = Services(store, settings)
        self.idle_seconds = settings.number("SANDBOXER_IDLE_SECONDS", 900)
        self._lock = threading.Lock()
        self._projects: dict[Site, Project] = {}
        self._threads = ThreadPoolExecutor(1024, "hook")
        self._detached: dict[Future[None], tuple[Project, Cancellation, bool]] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._evict_idle, name="evictor", daemon=True).start()

    def event(self, call: Call, name: str, payload: Mapping[str, Any] | None = None) -> Event:
        """An event from a caller that is no agent."""
        return make_event(name, payload, cwd=call.site.shown or NO_PROJECT)

    def fire(self, call: Call, event: Event) -> Outcome:
        """Raises `InputError` for a payload that can't be sent, and `Cancelled`."""
        project = self._hold(call.site)
        try:
            try:
                catalog = project.catalog(call.settings, event.agent, call.skip_native)
            except StoreError as error:
                return unanswered(event, error)
            event, detach = project.loops.before(event), partial(self._detach, project)
            outcome = Firing(
                call, event, catalog, project.station, self._threads, self.store.runs, detach
            ).outcome()
            project.loops.after(event, outcome)
            if outcome.notices and not call.member_site:
                _name_project_in_fixes(outcome, call)
            if event.name == "SessionStart":
                self._detach(project, partial(_warm, project, catalog, call.settings), matters=False)
            elif event.name == "SessionEnd":
                for station in project.stations:
                    transcripts.forget(event, station.folder / "transcripts")
            return outcome
        finally:
            self._release(project)

    def catalog(self, call: Call, agent: str | None = None) -> Catalog:
        """The hooks that apply now. It is the same object for as long as nothing changes."""
        with self._holding(call.site) as project:
            return project.catalog(call.settings, agent, call.skip_native)

    def source(self, call: Call, name: str) -> Source:
        """`project`, `user` or an installed plugin, even a disabled one."""
        if name in (PROJECT, USER):
            return next(source for source in self.catalog(call).sources if source.name == name)
        return self.services.registry.source(name)

    def plans(self, call: Call, sources: Iterable[Source]) -> list[Plan]:
        """What these sources' hooks would run under. A source that can't run says so when it is fired at."""
        plans = []
        with self._holding(call.site) as project:
            configuration = self.services.configuration()
            for source in sources:
                with suppress(SandboxerError):
                    plans.append(project.station(source.name).plan(source, configuration, call.settings))
        return plans

    def leases(self) -> list[tuple[Site, Lease]]:
        """The warm sandboxes, each with its project."""
        leases = self.services.pool.leases()
        return [(lease.key.site, lease) for lease in leases if isinstance(lease.key, Station)]

    @contextmanager
    def visit(self, call: Call, source: Source) -> Iterator[Trial]:
        """The source's real sandbox, under its real policy."""
        with self._holding(call.site) as project:
            yield Trial(
                call, source, project.station(source.name), self.services.configuration(), self._threads
            )

    @contextmanager
    def trial(
        self,
        call: Call,
        source: Source,
        grant: Layer | None = None,
        *,
        mounts: Sequence[Mount] = (),
        rehearse: bool = False,
    ) -> Iterator[Trial]:
        """A throw-away sandbox with an empty home and data folder, for any source, installed or not.

        Its policy is the default one plus `grant`; the user's grants don't count. `mounts` are added to it.
        With `rehearse` the workspace is a writable copy whose changes are reported and then thrown away.
        """
        own, policies = source.name in (PROJECT, USER), self.services.policies
        override = Override(policies.default(own=own).under(grant or Layer(), own=own), mounts, rehearse)
        with scratch_folder(self.store.home) as folder, self._holding(call.site) as project:
            station = Station(self.services, call.site, project.workspace, folder, override)
            try:
                yield Trial(call, source, station, Configuration(-1, {}), self._threads)
            finally:
                station.discard()

    def _hold(self, site: Site) -> Project:
        with self._lock:
            if self._closed.is_set():
                raise SandboxerError("sandboxer has been closed.")
            project = self._projects.get(site) or self._projects.setdefault(
                site, Project(self.services, site)
            )
            project.users += 1
            return project

    def _release(self, project: Project) -> None:
        with self._lock:
            project.users -= 1
            project.last_used = time.monotonic()

    @contextmanager
    def _holding(self, site: Site) -> Iterator[Project]:
        project = self._hold(site)
        try:
            yield project
        finally:
            self._release(project)

    def _detach(
        self, project: Project, task: Callable[[Cancellation], None], *, matters: bool = True
    ) -> None:
        cancellation = Cancellation()

        def finished(future: Future[None]) -> None:
            if error := future.exception():
                logging.getLogger("sandboxer").error("A background task failed", exc_info=error)
            self._release(project)
            del self._detached[future]

        with self._lock:
            project.users += 1
            future = self._threads.submit(task, cancellation)
            self._detached[future] = project, cancellation, matters
        future.add_done_callback(finished)

    @property
    def busy(self) -> bool:
        """Whether `async` hooks are still running."""
        return bool(self._detached)

    def _evict_idle(self) -> None:
        remove_abandoned_scratch(self.store.home)
        while not self._closed.wait(min(self.idle_seconds / 2, 30)):
            long_ago = time.monotonic() - self.idle_seconds
            self.services.pool.evict(
                partial(lambda when, lease: not lease.users and lease.last_used < when, long_ago)
            )
            with self._lock:
                idle = [it for it in self._projects.values() if not it.users and it.last_used < long_ago]
                for project in idle:
                    del self._projects[project.site]
            for project in idle:
                with suppress(OSError):
                    project.close()

    def close_project(self, root: Path | None) -> None:
        self.close_site(Site.local(root))

    def close_site(self, site: Site) -> None:
        """End a project's sandboxes now."""
        with self._lock:
            project = self._projects.pop(site, None)
        if project:
            self._end_detached([project])
            project.close()

    def _end_detached(self, projects: list[Project]) -> None:
        tasks = {
            future: rest for future, (project, *rest) in self._detached.copy().items() if project in projects
        }
        wait([future for future, (_, matters) in tasks.items() if matters], _CLOSING_SECONDS)
        for future in tasks:
            if entry := self._detached.get(future):
                entry[1].cancel()
        wait(tasks, _CLOSING_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            projects, self._projects = list(self._projects.values()), {}
        self._end_detached(projects)
        self.services.pool.close()
        self._threads.shutdown(wait=False)
        for project in projects:
            project.close()
        self.services.backends.close()


def unanswered(event: Event, error: SandboxerError) -> Outcome:
    """The outcome of an event whose hooks could not even be looked up."""
    outcome = Outcome(
        event=event.name, notices=[Notice(source="sandboxer", text=error.message, fix=error.fix)]
    )
    if event.type.gates:
        outcome.decision, outcome.reason = "block", f"Hooks could not run. {error.message}"
        outcome.notices.append(WAY_OUT)
    return outcome


def _name_project_in_fixes(outcome: Outcome, call: Call) -> None:
    """Pasted where the caller is, a grant would otherwise go to the project there."""
    if call.project and find_project(call.settings.cwd, call.settings) != call.project:
        option = shlex.join(("--project", str(call.project)))
        for place, notice in enumerate(outcome.notices):
            if notice.fix and notice.fix.startswith("sandboxer allow ") and "--everywhere" not in notice.fix:
                outcome.notices[place] = notice.model_copy(update={"fix": f"{notice.fix} {option}"})


def _warm(project: Project, catalog: Catalog, settings: Settings, cancellation: Cancellation) -> None:
    """Start the sandboxes that the conversation is going to need. A failure shows when one is needed."""
    quiet = replace(settings, progress=lambda line: None)
    for source in () if catalog.paused else catalog.sources:
        if (
            any(hook.kind == "command" and hook.enabled for hook in source.hooks)
            and not cancellation.requested
        ):
            station = project.station(source.name)
            with suppress(SandboxerError):
                station.warm(station.plan(source, catalog.configuration, quiet), quiet, cancellation)
