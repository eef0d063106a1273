"""One source's place in one project: its policy, its private folders and its sandbox."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch.dependencies import Dependencies, program_folders
from sandboxer.dispatch.mounts import NO_PROJECT, cover
from sandboxer.dispatch.plan import Plan, make_plan
from sandboxer.dispatch.result import refused_connections
from sandboxer.dispatch.services import Configuration, Services
from sandboxer.errors import SandboxError, Transient
from sandboxer.folders import remove_tree
from sandboxer.hooks import Invocation
from sandboxer.mount import Mount
from sandboxer.policy.model import Layer, Policy
from sandboxer.sandbox.pool import Lease
from sandboxer.sandbox.process import Process, Request
from sandboxer.sandbox.sandbox import Enforcement
from sandboxer.sandbox.spec import HOME, Resources, Spec
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.sources.source import Source
from sandboxer.text import redacted
from sandboxer.workspace import Access, RunResult, Workspace

# More at once would meet the process limit: Node has a dozen threads.
_SIDE_BY_SIDE = 16
_SETUP_SECONDS = 1200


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
        site: Site,
        workspace: Callable[[], Workspace],
        folder: Path,
        override: Override | None = None,
    ) -> None:
        self.site, self.project, self.folder = site, site.root, folder
        self.slots = threading.Semaphore(_SIDE_BY_SIDE)
        self.background_slots = threading.Semaphore(_SIDE_BY_SIDE // 2)
        self._services, self._workspace, self._override = services, workspace, override
        self._lock = threading.Lock()
        self._planned: tuple[object, Plan] | None = None
        self._accesses: dict[object, Access] = {}
        self._dependencies = Dependencies(site.root, folder / "dependencies") if site.root else None
        self._specified: tuple[Plan, tuple[Mount, ...], tuple[Mount, ...], Spec] | None = None

    def plan(self, source: Source, configuration: Configuration, settings: Settings) -> Plan:
        key = (source.package, configuration, settings.identity)
        with self._lock:
            if not (self._planned and self._planned[0] == key and self._planned[1].is_current()):
                policy = self._override.policy if self._override else None
                try:
                    self._planned = (
                        key,
                        make_plan(self._services, source, self.site, self.folder, settings, policy),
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
        pool, installed = self._services.pool, self._installed(plan, settings, cancellation) if access else ()
        if access and self.site.top:
            access.reserve((*installed, *(self._override.mounts if self._override else ())))
        while True:
            spec = self._spec(plan, access, installed, settings)
            try:
                lease = pool.acquire(self, plan.backend, spec, settings, cancellation)
            except Transient:
                # A hidden file may have gone between our look and the mount.
                if self._spec(plan, access, installed, settings) == spec:
                    raise
                continue
            # A start takes a while, and a secret made meanwhile would not be hidden.
            try:
                if lease.sandbox and (
                    lease.sandbox.runs or self._spec(plan, access, installed, settings) == spec
                ):
                    return lease
            except BaseException:
                pool.release(lease)
                raise
            pool.release(lease)
            cancellation.check()

    def _installed(self, plan: Plan, settings: Settings, cancellation: Cancellation) -> tuple[Mount, ...]:
        if not (plan.policy.setup and self._dependencies):
            return ()
        return self._dependencies.mounts(plan, partial(self._set_up, plan, settings), cancellation)

    def _set_up(
        self, plan: Plan, settings: Settings, mounts: tuple[Mount, ...], cancellation: Cancellation
    ) -> None:
        """On a throw-away copy of the workspace, so that only the private folders keep what it writes."""
        assert plan.policy.setup
        command, registries = plan.policy.setup.command, self._services.policies.layer("packages").hosts
        policy = plan.policy.model_copy(update={"setup": None}).under(Layer(hosts=registries), own=True)
        folder = self.folder / "setup"
        station = Station(
            self._services, self.site, self._workspace, folder, Override(policy, mounts, rehearse=True)
        )
        settings.progress(f"Installing the project's dependencies: {command}")
        # /tmp is small and counts as memory, and installers unpack there.
        variables = {**plan.variables(settings), "CI": "true", "TMPDIR": HOME}
        invocation = Invocation(("/bin/sh", "-c", command), variables, plan.project, b"")
        try:
            request = Request(invocation, max(policy.limits.max_timeout, _SETUP_SECONDS), 16 * 2**20)
            # An installer may go on retrying for minutes.
            request.on_refusal = lambda refused: settings.progress(f"Refused: {refused.reason}")
            own_plan = station.plan(plan.source, Configuration(-1, {}), settings)
            process = station.run(own_plan, request, settings, cancellation).process
        finally:
            station.discard()
        if process.failure or process.ending != "exited" or process.code:
            raise _setup_failure(command, process, plan, plan.secrets(settings))

    def _access(self, plan: Plan) -> Access | None:
        policy = plan.policy
        if plan.project == NO_PROJECT or not policy.workspace:
            return None
        relink = bool(self.site.top and self._workspace().layout().stand_ins)
        key = (policy.write, policy.reveal, relink)
        with self._lock:
            if key not in self._accesses:
                self._accesses[key] = self._open_workspace(policy, relink)
            return self._accesses[key]

    def _open_workspace(self, policy: Policy, relink: bool) -> Access:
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
        return self._workspace().access(self.folder / "copies", policy.write, policy.reveal, relink=relink)

    def _spec(
        self, plan: Plan, access: Access | None, installed: tuple[Mount, ...], settings: Settings
    ) -> Spec:
        workspace = access.mounts() if access else ()
        known = self._specified
        if known and known[0] is plan and known[1] is workspace and known[2] is installed:
            return known[3]
        policy, limits = plan.policy, plan.policy.limits
        # A read grant must not show the project without its masks, nor any mount the daemon's socket.
        unmasked = cover(plan.mounts, self.project) if self.project else []
        mounts = (
            *plan.mounts,
            *unmasked,
            *workspace,
            *installed,
            *(self._override.mounts if self._override else ()),
        )
        if self.site.top:
            mounts = tuple(replace(mount, target=self.site.show(mount.target)) for mount in mounts)
        spec = Spec(
            project=str(self.project or ""),
            source=plan.source.name,
            mounts=(*mounts, *cover(mounts, self._services.store.home)),
            resources=Resources(limits.memory, limits.cpus, limits.processes, limits.temp),
            policy=policy.as_json,
            hosts=policy.hosts,
            background=policy.background,
            parking=self._services.pool.parks and not self._override,
            image=plan.image,
            first_on_path=(*map(self.site.show, program_folders(installed)), *plan.first_on_path),
            search_path=self.site.search_path(settings.environ.get("PATH", ""))
            if plan.backend.name == "bubblewrap"
            else "",
        )
        # Keep the object where nothing differs, so that the pool's comparison is one of identity.
        self._specified = plan, workspace, installed, known[3] if known and known[3] == spec else spec
        return self._specified[3]

    def discard(self) -> None:
        """End a throw-away station, and remove its folders."""
        self._services.pool.evict(lambda lease: lease.key is self, wait=True)
        self.close()
        remove_tree(self.folder)

    def close(self) -> None:
        if self._dependencies:
            self._dependencies.close()
        for access in self._accesses.values():
            access.close()


def _setup_failure(command: str, process: Process, plan: Plan, secrets: list[str]) -> SandboxError:
    if process.failure:
        return process.failure
    how = f"exited with {process.code}" if process.ending == "exited" else f"was stopped ({process.ending})"
    said = redacted((process.stderr or process.stdout).decode(errors="replace"), secrets)[-600:].strip()
    refused = refused_connections(process.connections, plan.source.name, plan.policy)
    fix = refused[1] if refused else None
    return SandboxError(f"The project's set-up command `{command}` {how}.\n{said}", fix)
