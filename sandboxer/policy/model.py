"""A policy is built from layers: the default, a named policy, the user's grants."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from sandboxer.errors import InputError
from sandboxer.policy.hosts import normalize_rule
from sandboxer.text import size

Answer = Literal["approve", "rewrite", "env"]
Transcript = Literal["never", "if-used", "always"]

LISTS = ("read", "write", "reveal", "hosts", "env", "answers")
SCALARS = ("workspace", "transcript", "background", "image", "setup")


def _binary_units(value: object) -> object:
    """Read `512m` and `1g` as Docker does."""
    return re.sub(r"(?i)(?<=[\d\s])([kmg])$", r"\1iB", value) if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


_Size = Annotated[ByteSize, BeforeValidator(_binary_units)]
# The runner and a shell need about this much.
_Memory = Annotated[_Size, Field(ge=32 * 2**20, le=2**44)]
_Cpus = Annotated[float, Field(ge=0.01, le=1024)]
_Processes = Annotated[int, Field(ge=8, le=2**20)]
_Temp = Annotated[_Size, Field(ge=2**16, le=2**44)]
_Output = Annotated[_Size, Field(ge=1, le=64 * 2**20)]
_Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)


class LimitChanges(_Strict):
    memory: _Memory | None = None
    """For the whole sandbox, with no swap."""
    cpus: _Cpus | None = None
    processes: _Processes | None = None
    """Processes and threads."""
    temp: _Temp | None = None
    """The size of /tmp."""
    output: _Output | None = None
    """What one hook may print on each of stdout and stderr."""
    timeout: _Seconds | None = None
    """Seconds for a hook that declares no timeout."""
    max_timeout: _Seconds | None = None
    """The most seconds that a hook may declare."""

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Setup(_Strict):
    command: _Text
    """Installs the project's dependencies, inside a sandbox."""
    folders: tuple[_Text, ...] = ()
    """Dependency folders to keep private. Default: `node_modules` or `.venv`, by the manifests there."""


class Layer(_Strict):
    """A policy file or a grant. Lists add to those of the layers below; other values replace theirs."""

    description: str = ""
    policy: Annotated[str, Field(pattern=r"^[\w-]+$"), BeforeValidator(_lower)] | None = None
    """The named policy that this builds on."""
    workspace: bool | None = None
    """Whether the workspace is mounted."""
    transcript: Annotated[Transcript, BeforeValidator(_lower)] | None = None
    read: tuple[_Text, ...] = ()
    """Host paths to mount read-only."""
    write: tuple[_Text, ...] = ()
    """Workspace paths that hooks may change."""
    reveal: tuple[_Text, ...] = ()
    """Hidden workspace files that hooks may read."""
    hosts: tuple[Annotated[str, AfterValidator(normalize_rule)], ...] = ()
    """NAME[:PORT], with `*.` wildcards."""
    env: tuple[_Variable, ...] = ()
    """Variables of the caller to pass on."""
    answers: tuple[Annotated[Answer, BeforeValidator(_lower)], ...] = ()
    background: bool | None = None
    """Whether processes may outlive their hook."""
    image: _Text | None = None
    setup: (
        Annotated[
            Setup, BeforeValidator(lambda value: {"command": value} if isinstance(value, str) else value)
        ]
        | None
    ) = None
    limits: LimitChanges = LimitChanges.model_construct()
    own_limits: LimitChanges = LimitChanges.model_construct()
    """Replace `limits` for the `project` and `user` sources."""

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def plus(self, other: "Layer") -> "Layer":
        changes = {
            key: getattr(other, key) for key in ("policy", *SCALARS) if getattr(other, key) is not None
        }
        changes |= {key: tuple(dict.fromkeys(getattr(self, key) + getattr(other, key))) for key in LISTS}
        for key in ("limits", "own_limits"):
            changes[key] = getattr(self, key).model_copy(update=getattr(other, key).given())
        return self.model_copy(update=changes)


class Limits(_Strict):
    memory: int
    cpus: float
    processes: int
    temp: int
    output: int
    timeout: float
    max_timeout: float


class Policy(_Strict):
    """All that one source may do in one project."""

    name: str
    workspace: bool
    transcript: Transcript
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    reveal: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    answers: tuple[Answer, ...] = ()
    background: bool = False
    image: str | None = None
    setup: Setup | None = None
    limits: Limits

    @cached_property
    def as_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def under(self, layer: Layer, *, own: bool) -> "Policy":
        changes = {key: getattr(layer, key) for key in SCALARS if getattr(layer, key) is not None}
        changes |= {key: tuple(dict.fromkeys(getattr(self, key) + getattr(layer, key))) for key in LISTS}
        given = limits_of(layer, own=own)
        # A shorter timeout is meant for every hook. A longer one must not cut down what hooks may declare.
        if (
            timeout := given.get("timeout")
        ) and not self.limits.timeout <= timeout <= self.limits.max_timeout:
            given.setdefault("max_timeout", timeout)
        limits = self.limits.model_dump() | given
        return Policy.model_validate({**self.model_dump(), **changes, "limits": limits})


def limits_of(layer: Layer, *, own: bool) -> dict[str, Any]:
    return layer.limits.given() | (layer.own_limits.given() if own else {})


_Model = TypeVar("_Model", bound=BaseModel)


def validate(model: type[_Model], data: object, where: str) -> _Model:
    """Like `model_validate`, with one readable message for the first fault."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        entry = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            keys = LimitChanges if "limits." in entry else Setup if entry.startswith("setup.") else model
            raise InputError(
                f"{where}: {entry} is not a setting.", f"Use {', '.join(keys.model_fields)}."
            ) from None
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        bounds = fault.get("ctx", {})
        if entry.endswith(("memory", "temp", "output")) and bounds.keys() & {"ge", "le"}:
            bound = f"at least {size(bounds['ge'])}" if "ge" in bounds else f"at most {size(bounds['le'])}"
            cause = f"Give a size with its unit, of {bound}"
        elif fault["type"] == "tuple_type":
            cause = "Write a list, in square brackets"
        elif entry == "env" and "pattern" in bounds:
            cause = "Give a variable's name alone, such as CI. Its value comes from the caller"
        raise InputError(f"{where}: {entry} can't be {fault['input']!r:.80}: {cause}.") from None
