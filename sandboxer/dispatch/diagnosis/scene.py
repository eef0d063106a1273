"""Where a hook ran, and what is found to have gone wrong there."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandboxer.dispatch.plan import Plan
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Hook
from sandboxer.outcome import Status
from sandboxer.policy.commands import allow_command
from sandboxer.policy.files import read_layer
from sandboxer.policy.model import Layer
from sandboxer.sandbox.process import Process
from sandboxer.settings import Settings
from sandboxer.sources.scripts import named_files
from sandboxer.sources.source import PROJECT

_POLICY_FILE = ".sandboxer/policy.toml"
_NOT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalpha())


@dataclass(frozen=True, slots=True)
class Finding:
    text: str
    fix: str | None = None
    status: Status = "error"
    fatal: bool = True
    """Whether the hook's result says nothing about the event."""
    ours: bool = False
    """Whether the hook would have worked on the host."""


@dataclass(slots=True)
class Scene:
    """Where a hook ran."""

    hook: Hook
    plan: Plan
    process: Process
    settings: Settings
    image: str | None
    wanted_timeout: float

    def holds_back(self, code: int) -> bool:
        """Whether this may be a guard's refusal of an action, which no guess of ours may overrule."""
        return code == 2 and (self.hook.event == "PermissionRequest" or EVENT_TYPES[self.hook.event].gates)

    def quotes(self, phrase: str) -> bool:
        """Whether the event has these words, so that the hook may only be repeating the model's text."""
        return _letters(phrase.encode()) in _letters(self.process.request.invocation.stdin)

    @property
    def root(self) -> Path:
        return self.plan.site.root or Path(self.plan.project)

    def allow(self, **grant: object) -> str:
        return allow_command(self.plan.source.name, Layer.model_validate(grant))

    def raise_limit(self, name: str, value: float) -> str | None:
        with suppress(InputError):
            own = read_layer(self.root / _POLICY_FILE) if self.plan.source.name == PROJECT else Layer()
            if (own.limits.given() | own.own_limits.given()).get(name) == getattr(
                self.plan.policy.limits, name
            ):
                return f"Raise {name} in {_POLICY_FILE}, which lowers it."
        try:
            return self.allow(limits={name: value})
        except ValueError:
            return None  # It is as high as it goes.

    def on_host(self, path: str) -> Path:
        """The host's file behind a path that the hook used."""
        plan, call = self.plan, self.process.request.invocation
        path = os.path.normpath(os.path.join(call.cwd, path.replace("\0", "")))
        if plan.plugin and plan.source.package and path.startswith(f"{plan.plugin}/"):
            return plan.source.package.root / path.removeprefix(f"{plan.plugin}/")
        if plan.site.owner:
            return plan.site.find(path)
        return Path(re.sub(r"^/sandboxer/home(?=/)", lambda _: self.settings.user_home, path))

    def scripts(self) -> list[Path]:
        call = self.process.request.invocation
        variables = {
            name: str(self.on_host(value + "/x").parent)
            for name, value in call.env.items()
            if value[:1] == "/"
        }
        files = named_files(self.hook, {"HOME": self.settings.user_home, **variables}, self.on_host(call.cwd))
        if not self.plan.site.owner:
            return files
        own = (self.root, *((self.plan.source.package.root,) if self.plan.source.package else ()))
        return [file for file in files if any(map(file.resolve().is_relative_to, own))]


def _letters(text: bytes) -> bytes:
    """A shell that repeats a text may change its spaces and quotes."""
    return re.sub(rb"\\[tnr]", b"", text).lower().translate(None, _NOT_LETTERS)
