"""The `sandboxer allow` command that grants a thing, ready to paste into a shell."""

import shlex

from sandboxer.policy.model import Layer

_LIST_OPTIONS = {
    "read": "--read",
    "write": "--write",
    "reveal": "--reveal",
    "hosts": "--host",
    "env": "--env",
    "answers": "--answer",
}


def options_for(layer: Layer) -> list[str]:
    pairs: list[tuple[str, str | None]] = []
    if layer.policy:
        pairs.append(("--policy", layer.policy))
    pairs += [(option, item) for key, option in _LIST_OPTIONS.items() for item in getattr(layer, key)]
    if layer.transcript == "always":
        pairs.append(("--transcript", None))
    if layer.background:
        pairs.append(("--background", None))
    if layer.image:
        pairs.append(("--image", layer.image))
    if layer.setup:
        pairs.append(("--setup", layer.setup.command))
    pairs += [
        (f"--{key.replace('_', '-')}", _amount(key, value)) for key, value in layer.limits.given().items()
    ]
    return [word for pair in pairs for word in pair if word is not None]


def describe(layer: Layer) -> str:
    """All that a layer grants, for a user to agree to. A policy file can say more than options can."""
    words = [shlex.join(options_for(layer))]
    if layer.workspace:
        words.append("(read the workspace)")
    if layer.transcript == "if-used":
        words.append("(read the transcript, if its files refer to it)")
    if layer.setup and layer.setup.folders:
        words.append(f"(private dependency folders, created if missing: {shlex.join(layer.setup.folders)})")
    return " ".join(filter(None, words))


def _amount(key: str, value: float) -> str:
    if key in ("memory", "temp", "output"):
        for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
            if value % factor == 0:
                return f"{int(value) // factor}{unit}"
    return f"{value:.15g}"


def allow_command(source: str, layer: Layer) -> str:
    return shlex.join(["sandboxer", "allow", source, *options_for(layer)])
