"""Checking, giving and taking back grants."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from sandboxer.dispatch.dispatcher import Dispatcher
from sandboxer.dispatch.firing import Call
from sandboxer.dispatch.plan import resolve_policy
from sandboxer.errors import InputError
from sandboxer.policy.commands import options_for
from sandboxer.policy.grants import EVERYWHERE, Grant
from sandboxer.policy.hosts import risk_of
from sandboxer.policy.model import LISTS, Layer, LimitChanges
from sandboxer.policy.reads import real_read_path
from sandboxer.sources.source import PROJECT, USER, Source
from sandboxer.stamps import Stamps
from sandboxer.workspace import normalize_grant

_ANSWER_RISKS = {
    "approve": "It can approve tool calls, which your agent then runs on the host without asking you.",
    "rewrite": "It can change what your agent's tools run on the host, and what they return.",
    "env": "It can set variables, such as PATH, for the commands that your agent runs on the host.",
}


@dataclass(frozen=True)
class Granting:
    """The grants of one source, in one project or everywhere."""

    dispatcher: Dispatcher
    call: Call
    source: Source
    everywhere: bool

    def __post_init__(self) -> None:
        if not (self.everywhere or self.call.site.key):
            raise InputError(
                "This folder is in no project.", "Run this in one, or add --project DIR or --everywhere."
            )

    @property
    def _project(self) -> Path | None:
        return None if self.everywhere else self.call.project

    def pending(self) -> tuple[str, Layer]:
        """The digest of the source's code as it is now, and what the project's policy file asks for."""
        call = self.call
        resolution, code = resolve_policy(
            self.dispatcher.services, self.source, call.site, call.settings, Stamps()
        )
        return code.digest, resolution.requested

    def normalized(self, layer: Layer, *, checked: bool = True) -> Layer:
        """With paths in the form in which they are stored. Raises `InputError` for what can't be granted."""
        settings = self.call.settings
        reads = tuple(str(settings.path(path)) for path in layer.read)
        if checked:
            if self.call.member_site:
                self._check_for_team(layer)
            for path in reads:
                real_read_path(path, self._project, settings.home)
            if layer.policy:
                self.dispatcher.services.policies.layer(layer.policy)
            if layer.setup and (self.source.name != PROJECT or self.everywhere):
                raise InputError("Only one project's own hooks can have a set-up command.")
        paths = {
            key: tuple(
                normalize_grant(self._project, path, write=key == "write") for path in getattr(layer, key)
            )
            for key in ("write", "reveal")
        }
        return layer.model_copy(update={"read": reads, **paths})

    def _check_for_team(self, layer: Layer) -> None:
        if layer.read or layer.reveal:
            raise InputError(
                "A team server has nothing for --read or --reveal: it gets no secret, and no file outside "
                "the project.",
                "Commit the file, or pass a value with --env.",
            )
        if over := options_for(self.dispatcher.services.configuration().ceiling.excess(layer)):
            raise InputError(
                f"This is over the server's ceiling: {' '.join(over)}.", "sandboxer team ceiling"
            )

    def risks(self, layer: Layer) -> list[str]:
        whole = self.dispatcher.services.policies.layer(layer.policy).plus(layer) if layer.policy else layer
        risks = [risk for rule in layer.hosts if (risk := risk_of(rule))]
        if whole.hosts:
            risks.append("It can send whatever it reads to these hosts.")
        if any(map(Path(self.call.settings.user_home).is_relative_to, layer.read)):
            risks.append("This shows your whole home folder, and no secret in it is hidden.")
        if layer.setup:
            risks.append("The set-up command runs in a sandbox that can reach the package registries.")
        if self.everywhere and self.source.name == PROJECT:
            risks.append("This holds for every project's hooks, even in a repository that you clone later.")
        return risks + [_ANSWER_RISKS[answer] for answer in whole.answers]

    def surprises(self, layer: Layer) -> Iterator[str]:
        """Where a path may not mean what the user takes it for."""
        if not (project := self._project) or self.call.member_site:
            return
        if (layer.write or layer.reveal) and project in Path(self.call.settings.cwd).resolve().parents:
            yield "Paths start at the project's root, not at this folder."
        for path in layer.write:
            if not (project / path).exists():
                yield f"{path} does not exist, and will be made as a folder. For a file, create it first."
            elif Path(path).name == ".git" and (project / path).is_file():
                yield f"{path} belongs to a linked worktree or a submodule, whose git folder stays read-only."

    def allow(self, layer: Layer, digest: str) -> None:
        """`digest` is that of the code which the user had before them."""
        name, policies = self.source.name, self.dispatcher.services.policies
        unpinned = name == USER or (name == PROJECT and self.everywhere)

        def extended(grant: Grant | None) -> Layer:
            # What has lapsed must not come back on the strength of another grant.
            return (grant.split(digest, policies)[0] if grant else Layer()).plus(layer)

        if self._project:
            for path in (self._project / path for path in layer.write):
                if not path.exists():
                    path.mkdir(parents=True)
        self.dispatcher.store.grants.change(name, self._place, None if unpinned else digest, extended)

    def revoke(self, layer: Layer | None, settings: Collection[str] = ()) -> bool:
        """Take back these items and settings, or with no layer all. Returns whether any was held."""
        changed = False

        def without(grant: Grant | None) -> Layer:
            nonlocal changed
            held = grant.layer if grant else Layer()
            left = _without(held, layer, settings) if layer else Layer()
            changed = left.given() != held.given()
            return left

        held = next(
            (it for it in self.dispatcher.store.grants.of(self.source.name) if it.project == self._place),
            None,
        )
        self.dispatcher.store.grants.change(
            self.source.name, self._place, held.digest if held else None, without
        )
        return changed

    @property
    def _place(self) -> str:
        return EVERYWHERE if self.everywhere else self.call.site.key


def _without(held: Layer, items: Layer, settings: Collection[str]) -> Layer:
    changes: dict[str, object] = {
        key: tuple(it for it in getattr(held, key) if it not in getattr(items, key)) for key in LISTS
    }
    changes |= {key: None for key in settings if key in Layer.model_fields}
    limits = {key: value for key, value in held.limits.given().items() if key not in settings}
    return held.model_copy(update={**changes, "limits": LimitChanges(**limits)})
