"""All that follows from a source's policy, worked out once and kept until something changes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sandboxer.dispatch import mounts
from sandboxer.dispatch.borrowing import borrowed_mounts, project_path, tool_variables
from sandboxer.dispatch.services import Services
from sandboxer.errors import InputError
from sandboxer.mount import Mount
from sandboxer.outcome import Notice
from sandboxer.policy.commands import allow_command
from sandboxer.policy.grants import Resolution, for_member, resolve
from sandboxer.policy.model import Layer, Policy
from sandboxer.policy.reads import real_read_path
from sandboxer.sandbox.backends.base import Backend
from sandboxer.sandbox.bootstrap import support_mounts
from sandboxer.sandbox.spec import HOME
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.sources.code import Code, code_of
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.stamps import Stamps

_AGENT_FOLDERS = (".claude", ".codex", ".gemini", ".cursor", ".copilot", ".lyna_ai")


@dataclass(eq=False)
class Plan:
    source: Source
    policy: Policy
    digest: str
    backend: Backend
    image: str | None
    stamps: Stamps
    notices: list[Notice]
    shares_transcript: bool
    project: str
    """This and the next two are paths inside the sandbox."""
    data: str
    plugin: str | None
    site: Site
    mounts: list[Mount] = field(default_factory=list)
    first_on_path: tuple[str, ...] = ()
    tool_variables: dict[str, str] = field(default_factory=dict)

    def variables(self, settings: Settings) -> dict[str, str]:
        """What a run gets besides its dialect's variables. Granted ones come from each caller."""
        variables = dict(self.source.package.env if self.source.package else self.tool_variables)
        if (package := self.source.package) and "PYTHONPATH" in variables:  # It may be mounted elsewhere.
            variables["PYTHONPATH"] = variables["PYTHONPATH"].replace(str(package.root), str(self.plugin))
        if self.policy.write:
            variables["PYTHONDONTWRITEBYTECODE"] = (
                "1"  # The filter would refuse, and report, each cache file.
            )
        return variables | {
            name: settings.grantable[name] for name in self.policy.env if name in settings.grantable
        }

    def secrets(self, settings: Settings) -> list[str]:
        """The values that no record may hold."""
        granted = filter(None, map(settings.grantable.get, self.policy.env))
        return [*granted, *(self.source.package.secrets if self.source.package else ())]

    def is_current(self) -> bool:
        stamped = (mount for mount in self.mounts if mount.stamp and mount.source)
        return self.stamps.fresh() and all(
            mounts.stamp(str(mount.source)) == mount.stamp for mount in stamped
        )


def resolve_policy(
    services: Services, source: Source, site: Site, settings: Settings, stamps: Stamps
) -> tuple[Resolution, Code]:
    grants = services.store.grants.of(source.name, site.key)
    closely = any(it.layer.hosts or it.layer.env or it.layer.answers or it.layer.policy for it in grants)
    code = code_of(source, site, settings, stamps, closely=closely)
    resolution = resolve(source.name, code.digest, grants, site.root, services.policies, stamps)
    if site.owner:
        resolution = for_member(resolution, source.name, services.configuration().ceiling)
    return resolution, code


def make_plan(
    services: Services,
    source: Source,
    site: Site,
    folder: Path,
    settings: Settings,
    policy: Policy | None,
) -> Plan:
    """`folder` is the source's private one. A given `policy` stands in for the user's grants."""
    stamps, project = Stamps(), site.root
    resolution, code = resolve_policy(services, source, site, settings, stamps)
    notices = [] if policy else list(resolution.notices)
    policy = policy or resolution.policy
    plan = Plan(
        source,
        policy,
        code.digest,
        services.backend(settings),
        policy.image or settings.image,
        stamps,
        notices,
        shares_transcript=policy.transcript == "always"
        or (policy.transcript == "if-used" and code.reads_transcript),
        project=site.shown or mounts.NO_PROJECT,
        data=_place(site, folder / "data", "/sandboxer/data"),
        plugin=_place(site, source.package.root, "/sandboxer/plugin") if source.package else None,
        site=site,
    )
    if plan.backend.name == "bubblewrap" and plan.image:
        if policy.image:
            text = f"bubblewrap runs no images, so the host's programs stand in for those of {policy.image}."
            plan.notices.append(Notice(source=source.name, text=text, fix="export SANDBOXER_BACKEND=docker"))
        plan.image = None
    _add_private_folders(plan, folder)
    plan.mounts += support_mounts(services.store.home)
    local = None if site.owner else project
    plan.mounts += borrowed_mounts(policy, local, services.store.home, settings, stamps)
    if project and source.name == PROJECT:
        plan.tool_variables = tool_variables(project, stamps)
    if plan.backend.name != "bubblewrap":
        plan.first_on_path = project_path(local, settings)
    _add_scripts(plan, code, folder, settings)
    _add_reads(plan, project, folder, settings)
    if not site.owner:
        plan.notices += _unseen_options(plan, project, settings)
    return plan


def _place(site: Site, real: Path, stand_in: str) -> str:
    """The server's own paths could lie anywhere among a member's."""
    return stand_in if site.owner else mounts.plain_path(real, stand_in)


def _add_private_folders(plan: Plan, folder: Path) -> None:
    private = [("home", HOME, True), ("data", plan.data, True)]
    if plan.shares_transcript:
        private.append(("transcripts", mounts.TRANSCRIPTS, False))
    for name, target, writable in private:
        (folder / name).mkdir(parents=True, exist_ok=True)
        plan.mounts.append(Mount(str(folder / name), target, writable, mounts.stamp(folder / name)))
    if plan.plugin and (package := plan.source.package):
        plan.mounts.append(Mount(str(package.root), plan.plugin, stamp=mounts.stamp(package.root)))
    if plan.project == mounts.NO_PROJECT or not plan.policy.workspace:
        plan.mounts.append(Mount(None, plan.project))


def _add_scripts(plan: Plan, code: Code, folder: Path, settings: Settings) -> None:
    """The user's scripts lie outside the workspace, and a project may have had its workspace withheld."""
    if plan.source.name == USER:
        # A folder such as ~/.claude/hooks is made for hooks. One such as ~/scripts may hold anything.
        whole = [place for place in code.places if any(part in _AGENT_FOLDERS for part in place.parts)]
        for place in (*whole, *(file for file in code.files if not any(map(file.is_relative_to, whole)))):
            plan.mounts += mounts.show(place, place.resolve(), settings.user_home, folder / "home")
    elif not plan.policy.workspace:
        plan.mounts += [
            Mount(str(file.resolve()), str(file), stamp=mounts.stamp(file)) for file in code.files
        ]


def _add_reads(plan: Plan, project: Path | None, folder: Path, settings: Settings) -> None:
    for given in map(settings.path, plan.policy.read):
        # A grant for every project may name one of them.
        if project and given.is_relative_to(project):
            continue
        try:
            real = real_read_path(str(given), project, settings.home)
        except InputError as error:
            plan.stamps.add(given)
            text = f"A read grant was left out: {error.message}"
            plan.notices.append(Notice(source=plan.source.name, text=text, fix=error.fix))
        else:
            plan.mounts += mounts.show(given, real, settings.user_home, folder / "home")


def _unseen_options(plan: Plan, project: Path | None, settings: Settings) -> Iterator[Notice]:
    """A hook that doesn't find the file that it was set up with may well say nothing."""
    name, package = plan.source.name, plan.source.package
    shown = [mount.target for mount in plan.mounts] + ([str(project)] if project else [])
    for key, value in package.paths if package else ():
        path = settings.path(value)
        # A default may be relative, or hold a variable.
        if not value.startswith(("/", "~")) or any(map(path.is_relative_to, shown)):
            continue
        text, fix = f"The option {key} names a path that the plugin's hooks can't see.", None
        try:
            real_read_path(str(path), project, settings.home)
            fix = allow_command(name, Layer(read=(str(path),)))
        except InputError as error:
            plan.stamps.add(path)
            text = f"{text} {error.message}"
        if package and package.options[key] in package.secrets:
            text, fix = text.replace(str(path), "It"), fix and allow_command(name, Layer(read=("PATH",)))
        yield Notice(source=name, text=text, fix=fix)
