"""What one caller's environment says: the daemon serves callers whose settings differ."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sandboxer import locations
from sandboxer.errors import InputError

BACKENDS = ("auto", "docker", "bubblewrap", "kubernetes")
ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "SANDBOXER_RUNTIME")
CLUSTER_VARIABLES = ("KUBECONFIG", "SANDBOXER_KUBERNETES_NAMESPACE")
_SIGNIFICANT = (
    *(
        "HOME",
        "PATH",
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
        "SANDBOXER_BACKEND",
        "SANDBOXER_IMAGE",
        "SSL_CERT_FILE",
        "NODE_EXTRA_CA_CERTS",
    ),
    *ENGINE_VARIABLES,
    *CLUSTER_VARIABLES,
)


def _quiet(line: str) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Settings:
    environ: Mapping[str, str]
    cwd: str
    progress: Callable[[str], None] = _quiet
    """Takes a line at a time from slow set-up, such as an image build."""
    offered: Mapping[str, str] | None = None
    """On a team server, the member's variables. `environ` is then the server's, which no hook gets."""

    @classmethod
    def of_this_process(cls) -> "Settings":
        return cls(os.environ, os.getcwd())

    @cached_property
    def home(self) -> Path:
        return Path(os.path.realpath(locations.state_home(self.environ, self.cwd)))

    @cached_property
    def user_home(self) -> str:
        return locations.user_home(self.environ)

    @cached_property
    def backend(self) -> str:
        name = self.environ.get("SANDBOXER_BACKEND", "").strip().lower() or "auto"
        if name not in BACKENDS:
            raise InputError(f"SANDBOXER_BACKEND is {name!r}.", f"Set it to one of {', '.join(BACKENDS)}.")
        return name

    @cached_property
    def image(self) -> str | None:
        return self.environ.get("SANDBOXER_IMAGE") or None

    @cached_property
    def identity(self) -> tuple[str | None, ...]:
        """Callers for whom this is equal have the same hooks and can share sandboxes."""
        return tuple(map(self.environ.get, _SIGNIFICANT))

    @property
    def grantable(self) -> Mapping[str, str]:
        """Where granted variables come from."""
        return self.environ if self.offered is None else self.offered

    def path(self, given: str | os.PathLike[str]) -> Path:
        return Path(locations.expand(os.fspath(given), self.environ, self.cwd))

    def number(self, variable: str, default: float, *, least: float = 1) -> float:
        text = self.environ.get(variable) or str(default)
        if not text.replace(".", "", 1).isdecimal() or float(text) < least:
            raise InputError(f"{variable} is {text!r}.", f"Set it to a number, {least:g} or more.")
        return float(text)
