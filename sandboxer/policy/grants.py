"""From the default policy and the user's grants to what one source may do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sandboxer.outcome import Notice
from sandboxer.policy.ceiling import Ceiling
from sandboxer.policy.commands import allow_command, describe, options_for
from sandboxer.policy.files import DEFAULT, PolicyFiles, read_layer
from sandboxer.policy.model import Layer, LimitChanges, Policy
from sandboxer.policy.request import PROJECT_POLICY, split_request
from sandboxer.sources.source import PROJECT, USER
from sandboxer.stamps import Stamps

EVERYWHERE = "*"
# These reach beyond the machine or steer the agent, so a project keeps them only until its hooks change.
_FOLLOW_THE_HOOKS = ("hosts", "env", "answers")


@dataclass(frozen=True, slots=True)
class Grant:
    source: str
    project: str
    """A project's path, or `EVERYWHERE`."""
    digest: str | None
    """Of the code that the user had before them when they granted it; None if it holds for any."""
    layer: Layer

    def split(self, digest: str | None, files: PolicyFiles) -> tuple[Layer, Layer]:
        """What still holds for code with this digest, and what has lapsed."""
        layer = self.layer
        if self.digest in (None, digest):
            return layer, Layer()
        named = files.layer(layer.policy or DEFAULT)
        if self.source == PROJECT:
            whole = named.plus(layer) if any(getattr(named, key) for key in _FOLLOW_THE_HOOKS) else layer
            lapsed = Layer(**{key: getattr(whole, key) for key in _FOLLOW_THE_HOOKS})
            name = layer.policy if whole is layer else None
            return whole.model_copy(update={"policy": name, **dict.fromkeys(_FOLLOW_THE_HOOKS, ())}), lapsed
        # New code loses what it was given, but not what it was denied.
        tighter, _ = split_request(files.default(own=False), named.plus(layer))
        denied = {"workspace": tighter.workspace, "transcript": tighter.transcript}
        return Layer.model_validate({**denied, "limits": tighter.limits.model_dump()}), layer


@dataclass(frozen=True, slots=True)
class Resolution:
    policy: Policy
    notices: list[Notice] = field(default_factory=list)
    requested: Layer = field(default_factory=Layer)
    """What the project's policy file asks for that has not been granted."""


def resolve(
    source: str,
    digest: str | None,
    grants: Sequence[Grant],
    project: Path | None,
    files: PolicyFiles,
    stamps: Stamps | None = None,
) -> Resolution:
    own, notices = source in (PROJECT, USER), []
    granted = Layer()
    for grant in grants:
        holding, lapsed = grant.split(digest, files)
        granted = granted.plus(holding)
        if options_for(lapsed):
            changed = "The project's hooks have changed" if source == PROJECT else "The plugin has changed"
            fix = allow_command(source, lapsed) + (" --everywhere" if grant.project == EVERYWHERE else "")
            notices.append(Notice(source=source, text=f"{changed}, so some grants have lapsed.", fix=fix))
    name = granted.policy or DEFAULT
    policy = files.default(own=own).model_copy(update={"name": name})
    policy = policy.under(files.layer(name, stamps), own=own).under(granted, own=own)
    if source != PROJECT or not project:
        return Resolution(policy, notices)
    policy, requested = split_request(policy, _project_wishes(project / PROJECT_POLICY, files, stamps))
    if requested.given():
        text = f"{PROJECT_POLICY} asks for more: {describe(requested)}."
        notices.append(Notice(source=source, text=text, fix="sandboxer allow project --requested"))
    return Resolution(policy, notices, requested)


def for_member(resolution: Resolution, source: str, ceiling: Ceiling) -> Resolution:
    """On a team server. A path to read would be the server's, and it is sent no secret to reveal."""
    policy, notices = resolution.policy, list(resolution.notices)
    if cut := options_for(ceiling.excess(policy).model_copy(update={"limits": LimitChanges()})):
        text = f"The server's ceiling leaves out: {' '.join(cut)}."
        notices.append(Notice(source=source, text=text, fix="sandboxer team ceiling"))
    if cut := options_for(Layer(read=policy.read, reveal=policy.reveal)):
        notices.append(Notice(source=source, text=f"These have no effect on a team server: {' '.join(cut)}."))
    policy = ceiling.bound(policy.model_copy(update={"read": (), "reveal": ()}))
    return Resolution(policy, notices, resolution.requested)


def _project_wishes(path: Path, files: PolicyFiles, stamps: Stamps | None) -> Layer:
    if stamps:
        stamps.add(path)
    if not path.exists():
        return Layer()
    layer = read_layer(path)
    return files.layer(layer.policy or DEFAULT, stamps).plus(layer)
