"""One source's place in one project: its policy, its private folders and its sandbox."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch.mounts import NO_PROJECT, cover_state
from sandboxer.dispatch.plan import Plan, make_plan
from sandboxer.dispatch.services import Configuration, Services
from sandboxer.errors import SandboxError, Transient
from sandboxer.policy.model import Policy
from sandboxer.sandbox.pool import Lease
from sandboxer.sandbox.process import Process, Request
from sandboxer.sandbox.sandbox import Enforcement
from sandboxer.sandbox.spec import Mount, Resources, Spec
from sandboxer.settings import Settings
from sandboxer.sources.source import Source
from sandboxer.workspace import Access, RunResult, Workspace

# More at once would meet the process limit: Node has a dozen threads.
_SIDE_BY_SIDE = 16


@dataclass(frozen=True, slots=True)
class Override:
    """For a throw-away station, what stands in for the user's grants."""

    policy: Policy
    mounts: Sequence[Mount] = ()
    rehearse: bool = False


@dataclass(slots=True)
class Finished:
    process: Process
    writes: RunResult
    image: str | None
    enforcement: Enforcement


class Station:
    def __init__(
        self,
        services: Services,
        project: Path | None,
        workspace: Callable[[], Workspace],
        folder: Path,
        override: Override | None = None,
    ) -> None:
        self.project, self.folder = project, folder
        self.slots = threading.Semaphore(_SIDE_BY_SIDE)
        self._services, self._workspace, self._override = services, workspace, override
        self._lock = threading.Lock()
        self._planned: tuple[object, Plan] | None = None
        self._accesses: dict[object, Access] = {}
        self._specified: tuple[Plan, tuple[Mount, ...], Spec] | None = None

    def plan(self, source: Source, configuration: Configuration, settings: Settings) -> Plan:
        key = (source.package, configuration, settings.identity)
        with self._lock:
            if not (self._planned and self._planned[0] == key and self._planned[1].is_current()):
                policy = self._override.policy if self._override else None
                try:
                    self._planned = (
                        key,
                        make_plan(self._services, source, self.project, self.folder, settings, policy),
                    )
                except OSError as error:
                    raise SandboxError(f"The sandbox's folders can't be set up: {error}.") from error
            return self._planned[1]

    def run(self, plan: Plan, request: Request, settings: Settings, cancellation: Cancellation) -> Finished:
        """Raises `SandboxerError` only if nothing was started."""
        access = self._access(plan)
        lease = self._acquire(plan, access, settings, cancellation)
        try:
            assert lease.sandbox and lease.sandbox.enforcement
            with access.run() if access else nullcontext(RunResult()) as writes:
                cancellation.check()
                process = lease.sandbox.run(request, cancellation)
                # A hook that was killed may have left a file half written.
                writes.discard = bool(process.failure) or process.ending != "exited"
            return Finished(process, writes, lease.sandbox.instance.image, lease.sandbox.enforcement)
        finally:
            self._services.pool.release(lease)

    def warm(self, plan: Plan, settings: Settings, cancellation: Cancellation) -> None:
        self._services.pool.release(self._acquire(plan, self._access(plan), settings, cancellation))

    def _acquire(
        self, plan: Plan, access: Access | None, settings: Settings, cancellation: Cancellation
    ) -> Lease:
        pool = self._services.pool
        while True:
            spec = self._spec(plan, access, settings)
            try:
                lease = pool.acquire(self, plan.backend, spec, settings, cancellation)
            except Transient:
                # A hidden file may have gone between our look and the mount.
                if self._spec(plan, access, settings) == spec:
                    raise
                continue
            # A start takes a while, and a secret made meanwhile would not be hidden.
            try:
                if lease.sandbox and (lease.sandbox.runs or self._spec(plan, access, settings) == spec):
                    return lease
            except BaseException:
                pool.release(lease)
                raise
            pool.release(lease)
            cancellation.check()

    def _access(self, plan: Plan) -> Access | None:
        policy = plan.policy
        if plan.project == NO_PROJECT or not policy.workspace:
            return None
        key = (policy.write, policy.reveal)
        with self._lock:
            if key not in self._accesses:
                self._accesses[key] = self._open_workspace(policy)
            return self._accesses[key]

    def _open_workspace(self, policy: Policy) -> Access:
        assert self.project
        rehearse, home = self._override and self._override.rehearse, self._services.store.home
        copied = (self.project / path for path in (["."] if rehearse else policy.write))
        if any(home.is_relative_to(path) for path in copied):
            raise SandboxError(
                f"{home} is inside a folder that hooks may write.",
                "Point SANDBOXER_HOME outside the project.",
            )
        if rehearse:
            return self._workspace().rehearsal(self.folder / "copies", policy.reveal)
        return self._workspace().access(self.folder / "copies", policy.write, policy.reveal)

    def _spec(self, plan: Plan, access: Access | None, settings: Settings) -> Spec:
        workspace = access.mounts() if access else ()
        known = self._specified
        if known and known[0] is plan and known[1] is workspace:
            return known[2]
        policy, limits = plan.policy, plan.policy.limits
        mounts = (*plan.mounts, *workspace, *(self._override.mounts if self._override else ()))
        spec = Spec(
            project=str(self.project or ""),
            source=plan.source.name,
            mounts=(*mounts, *cover_state(mounts, self._services.store.home)),
            resources=Resources(limits.memory, limits.cpus, limits.processes, limits.temp),
            policy=policy.as_json,
            hosts=policy.hosts,
            background=policy.background,
            parking=self._services.pool.parks and not self._override,
            image=plan.image,
            search_path=settings.environ.get("PATH", "") if plan.backend.name == "bubblewrap" else "",
        )
        # Keep the object where nothing differs, so that the pool's comparison is one of identity.
        self._specified = plan, workspace, known[2] if known and known[2] == spec else spec
        return self._specified[2]

    def close(self) -> None:
        for access in self._accesses.values():
            access.close()
