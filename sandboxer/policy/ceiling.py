"""A ceiling: the most that any source may do, whatever it has been granted."""

import posixpath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from sandboxer.policy.hosts import normalize_rule, split_authority
from sandboxer.policy.model import Answer, Layer, LimitChanges, Policy


class Ceiling(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    """A list that is left out sets no bound; an empty one allows nothing."""

    workspace: bool = True
    transcript: bool = True
    background: bool = True
    write: tuple[Annotated[str, AfterValidator(posixpath.normpath)], ...] | None = None
    """Folders, and all below them."""
    hosts: tuple[Annotated[str, AfterValidator(normalize_rule)], ...] | None = None
    env: tuple[str, ...] | None = None
    answers: tuple[Answer, ...] | None = None
    images: tuple[str, ...] | None = None
    limits: LimitChanges = LimitChanges.model_construct()

    def writable(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        if self.write is None:
            return paths
        inside = (path for path in paths if _is_below(path, self.write))
        return tuple(dict.fromkeys((*inside, *(path for path in self.write if _is_below(path, paths)))))

    def allows(self, key: str, item: str) -> bool:
        bound: tuple[str, ...] | None = getattr(self, key)
        if bound is None or item in bound:
            return True
        if key == "write":
            return _is_below(item, bound)
        return key == "hosts" and any(_covers(rule, item) for rule in bound)

    def excess(self, wanted: Layer | Policy) -> Layer:
        """The part that is over the ceiling."""
        over: dict[str, Any] = {
            key: tuple(item for item in getattr(wanted, key) if not self.allows(key, item))
            for key in ("write", "hosts", "env", "answers")
        }
        if wanted.image and not self.allows("images", wanted.image):
            over["image"] = wanted.image
        if wanted.background and not self.background:
            over["background"] = True
        if wanted.transcript == "always" and not self.transcript:
            over["transcript"] = "always"
        limits = {key: getattr(wanted.limits, key) or 0 for key in self.limits.given()}
        higher = {key: value for key, value in limits.items() if value > getattr(self.limits, key)}
        return Layer(**over, limits=LimitChanges(**higher))

    def bound(self, policy: Policy) -> Policy:
        over = self.excess(policy)
        fields: dict[str, Any] = policy.model_dump() | {
            key: tuple(item for item in getattr(policy, key) if item not in getattr(over, key))
            for key in ("hosts", "env", "answers")
        }
        fields["limits"] |= {key: getattr(self.limits, key) for key in over.limits.given()}
        fields |= {
            "write": self.writable(policy.write),
            "workspace": policy.workspace and self.workspace,
            "transcript": policy.transcript if self.transcript else "never",
            "background": policy.background and self.background,
            "image": None if over.image else policy.image,
        }
        return Policy.model_validate(fields)


def _is_below(path: str, folders: tuple[str, ...]) -> bool:
    return any(folder == "." or f"{path}/".startswith(f"{folder}/") for folder in folders)


def _covers(wildcard: str, rule: str) -> bool:
    (pattern, port), (host, wanted_port) = split_authority(wildcard), split_authority(rule)
    return pattern.startswith("*.") and host.endswith(pattern[1:]) and port == wanted_port
