"""Policy files: those that ship with sandboxer, and the user's own in SANDBOXER_HOME/policies."""

from pathlib import Path

from sandboxer import locations
from sandboxer.documents import read_toml
from sandboxer.errors import InputError
from sandboxer.policy.model import Layer, Policy, limits_of, validate
from sandboxer.stamps import Stamps

DEFAULT = "default"


def read_layer(path: Path) -> Layer:
    return validate(Layer, _lower_keys(read_toml(path), path), str(path))


def _lower_keys(value: object, path: Path) -> object:
    if not isinstance(value, dict):
        return value
    lowered = {}
    for key, item in value.items():
        if (name := key.lower().replace("-", "_")) in lowered:
            raise InputError(f"{path} sets {name} twice, in two spellings.", "Keep one of them.")
        lowered[name] = _lower_keys(item, path)
    return lowered


class PolicyFiles:
    def __init__(self, home: Path) -> None:
        self._bundled = Path(locations.bundled("policies"))
        self._own = home / "policies"
        self._default = read_layer(self._bundled / f"{DEFAULT}.toml")

    def names(self) -> list[str]:
        return sorted({path.stem for folder in (self._bundled, self._own) for path in folder.glob("*.toml")})

    def description(self, name: str) -> str:
        return (self._default if name == DEFAULT else self.layer(name)).description

    def default(self, *, own: bool) -> Policy:
        layer = self._default
        return Policy.model_validate(
            {
                "name": DEFAULT,
                "workspace": layer.workspace,
                "transcript": layer.transcript,
                "limits": limits_of(layer, own=own),
            }
        )

    def layer(self, name: str, stamps: Stamps | None = None, _within: tuple[str, ...] = ()) -> Layer:
        """What a named policy changes in the default one."""
        if name == DEFAULT:
            return Layer()
        if name in _within:
            raise InputError(
                f"The policy {name!r} builds on itself.", "Remove a `policy` line from its file."
            )
        path = self._bundled / f"{name}.toml"
        if not path.exists():
            path = self._own / f"{name}.toml"
            if stamps:
                stamps.add(path)
        if not path.exists():
            raise InputError(f"There is no policy named {name!r}.", f"Use one of {', '.join(self.names())}.")
        layer = read_layer(path)
        base = self.layer(layer.policy or DEFAULT, stamps, (*_within, name))
        return base.model_copy(update={"description": layer.description}).plus(layer)
