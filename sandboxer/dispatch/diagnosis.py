"""Telling a hook's verdict from a failure of the hook or of its surroundings.

Python exits 2 when its script is missing, and sh when it can't fork: the very code of a block. A guard may
also quote the model's own text on stderr. So a pattern alone proves nothing here, and what would overrule
a block is matched at the start of stderr and checked against the files.
"""

import errno
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from sandboxer.dispatch.plan import Plan
from sandboxer.errors import InputError
from sandboxer.hooks import Exit, Hook
from sandboxer.outcome import Status
from sandboxer.policy.commands import allow_command
from sandboxer.policy.model import Layer
from sandboxer.sandbox.process import Process
from sandboxer.settings import Settings
from sandboxer.sources.scripts import named_files
from sandboxer.text import size
from sandboxer.workspace import normalize_grant, smallest_write_grant

_MISSING_SCRIPT = re.compile(
    r"\S*python[\d.]*: can't open file '(.+?)': \[Errno 2\]"
    r"|\S*sh: 0: [cC]an(?:no|')t open (.+?)(?:: No such file.*)?$"
    r"|\S*sh: (?:(?:line )?\d+: )?(.*/.+?): (?:No such file or directory|not found)$"
    r"|node:internal/\S+\n(?:.*\n){1,4}Error: Cannot find module '(/.+?)'",
    re.MULTILINE,
)
_MISSING_PROGRAM = re.compile(
    r"^[^:\n]+: (?:(?:line )?\d+: )?(?:exec: )?([\w.+-]+): (?:command )?not found$"
    r"|^\S*env: \W?([\w.+-]+)\W?: No such file"
    r"|^Error: spawn(?:Sync)? ([\w.+-]+) ENOENT$",
    re.MULTILINE,
)
_CANNOT_FORK = re.compile(
    r"\S+: (?:\d+: )?(?:\S+: )?(?:Cannot fork|fork: (?:retry: )?Resource temporarily unavailable)"
)
# As Python, Node, coreutils, shells and others say it. The first that matches counts.
_READ_ONLY = (
    r"Read-only file system: '(.+?)'",
    r"EROFS: read-only file system, \w+ '(.+?)'",
    r"[\u2018'\"`]([^\u2018'\"`]+)[\u2019'\"`]: Read-only file",
    r"(?:: cannot create|:) ((?:(?!: ).)+): Read-only file system",
    r"(/[^\s\"'`:]+)[\"'`]?:? (?:\S+ ){0,3}[Rr]ead-only file system",
)
_SCANNED = 8192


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

    def allow(self, **grant: object) -> str:
        return allow_command(self.plan.source.name, Layer.model_validate(grant))

    def raise_limit(self, name: str, value: float) -> str | None:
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
        return Path(re.sub(r"^/sandboxer/home(?=/)", lambda _: self.settings.user_home, path))

    def scripts(self) -> list[Path]:
        call = self.process.request.invocation
        variables = {
            name: str(self.on_host(value + "/x").parent)
            for name, value in call.env.items()
            if value[:1] == "/"
        }
        return named_files(self.hook, {"HOME": self.settings.user_home, **variables}, Path(call.cwd))


def diagnose(scene: Scene, result: Exit) -> Finding | None:
    if scene.process.ending != "exited":
        return _cut_short(scene)
    if not result.code and not result.stderr:
        return None
    stderr = result.stderr[:_SCANNED]
    if result.code and _CANNOT_FORK.match(stderr):
        return _too_many_processes(scene)
    return (
        _unfit_script(scene, result.code, stderr)
        or (result.code and _missing_script(scene, stderr))
        or _missing_program(scene, result.code, stderr)
        or _read_only(scene, f"{stderr}\n{result.stdout[:_SCANNED]}", result.code)
    )


def _cut_short(scene: Scene) -> Finding:
    limits, process = scene.plan.policy.limits, scene.process
    if process.ending == "timeout":
        seconds = process.request.timeout
        if seconds >= scene.wanted_timeout:
            return Finding(f"timed out after {seconds:g} s.", status="timeout")
        fix = scene.raise_limit("timeout", scene.hook.timeout or min(scene.wanted_timeout, 4 * seconds))
        return Finding(f"was stopped after {seconds:g} s, the policy's limit.", fix, "timeout", ours=True)
    if process.ending == "memory":
        fix = scene.raise_limit("memory", 2 * limits.memory)
        return Finding(
            f"ran out of memory; the limit is {size(limits.memory)}.", fix, "out_of_memory", ours=True
        )
    if process.ending == "output":
        fix = scene.raise_limit("output", min(4 * limits.output, 64 * 2**20))
        text = f"was stopped for passing the output limit of {size(limits.output)} ({limits.output:,} bytes)."
        return Finding(text, fix, ours=True)
    if process.ending == "processes":
        return _too_many_processes(scene)
    if process.ending == "cancelled":
        return Finding("was cancelled.")
    return _not_started(scene)


def _too_many_processes(scene: Scene) -> Finding:
    limit = scene.plan.policy.limits.processes
    return Finding(
        f"met the limit of {limit} processes.", scene.raise_limit("processes", 2 * limit), ours=True
    )


def _not_started(scene: Scene) -> Finding:
    program, code = scene.process.request.invocation.argv[0], scene.process.code
    if code == errno.EAGAIN:
        return _too_many_processes(scene)
    if finding := _unfit_script(scene, 126 if code == errno.EACCES else 127, ""):
        return finding
    if code == errno.ENOENT:
        return _absent_file(scene, program) if "/" in program else _absent_program(scene, program, fatal=True)
    return Finding(f"could not be started: {program}: {os.strerror(code)}.")


def _unfit_script(scene: Scene, code: int, stderr: str) -> Finding | None:
    """Scripts that were saved or shipped in a form that can't run."""
    if code not in (126, 127) and "\r" not in stderr and "\\r" not in stderr and "yntax error" not in stderr:
        return None
    plugin = scene.plan.source.package
    author = "Ask the plugin's author to" if plugin else None
    for script in scene.scripts():
        try:
            with script.open("rb") as file:
                line = file.readline(512)
        except OSError:
            continue
        name = str(
            script.relative_to(plugin.root) if plugin and script.is_relative_to(plugin.root) else script
        )
        is_shell = script.suffix in (".sh", ".bash") or re.match(rb"#!.*\b(ba|da|z)?sh\b", line)
        if code == 126 and not os.access(script, os.X_OK):
            command = shlex.join(["chmod", "+x", name])
            return Finding(
                f"can't run: {name} is not executable.", f"{author} run `{command}`." if author else command
            )
        if line.endswith(b"\r\n") and (is_shell or (code in (126, 127) and line.startswith(b"#!"))):
            fix = f"{author} save it" if author else "Save it"
            return Finding(f"is broken: {name} has CR LF (Windows) line ends.", f"{fix} with LF line ends.")
    return None


def _group(match: re.Match[str]) -> str:
    return next(filter(None, match.groups()))


def _missing_script(scene: Scene, stderr: str) -> Finding | None:
    match = _MISSING_SCRIPT.match(stderr)
    if match and os.path.basename(_group(match)) in scene.hook.label:
        return _absent_file(scene, _group(match))
    return None


def _absent_file(scene: Scene, path: str) -> Finding:
    file, plan = scene.on_host(path), scene.plan
    if not os.path.exists(file):
        return Finding(f"is broken: {file} does not exist.", "Correct the hook's command.")
    real = file.resolve()
    shown = (Path(plan.project), *((plan.source.package.root,) if plan.source.package else ()))
    if not plan.policy.workspace and real.is_relative_to(plan.project):
        return Finding(
            f"needs {file}, and its policy has no workspace.", scene.allow(policy="default"), ours=True
        )
    if any(real.is_relative_to(folder) for folder in shown):
        return Finding(f"can't run {file}: the interpreter that it names is not in the sandbox.", ours=True)
    return Finding(f"needs {real}, which is outside its sandbox.", scene.allow(read=[str(real)]), ours=True)


def _missing_program(scene: Scene, code: int, stderr: str) -> Finding | None:
    if "not found" not in stderr and "No such file" not in stderr and "ENOENT" not in stderr:
        return None
    match = _MISSING_PROGRAM.search(stderr)
    return _absent_program(scene, _group(match), fatal=code == 127) if match else None


def _absent_program(scene: Scene, program: str, *, fatal: bool) -> Finding:
    on_host = shutil.which(program, path=scene.settings.environ.get("PATH", ""))
    if scene.image:
        text = f"needs the program `{program}`, which the image {scene.image} does not have."
        fix = f"sandboxer allow {scene.plan.source.name} --image IMAGE_WITH_IT"
    else:
        text = f"needs the program `{program}`, which is not on its sandbox's PATH."
        fix = scene.allow(read=[os.path.realpath(on_host)]) if on_host else f"Install {program}."
    return Finding(text, fix, fatal=fatal, ours=on_host is not None)


def _read_only(scene: Scene, output: str, code: int) -> Finding | None:
    lines = [line[:1000] for line in output.splitlines() if "ead-only file system" in line]
    if not lines:
        return None
    # A guard that blocks, and fails to write its log, has still blocked. But dash itself fails with 2.
    fatal = bool(code) and (code != 2 or (output.strip() == lines[0] and "cannot create" in lines[0]))
    match, project = (
        next(filter(None, (re.search(it, lines[0]) for it in _READ_ONLY)), None),
        Path(scene.plan.project),
    )
    path = scene.on_host(_group(match)) if match else None
    if not (path and path.is_relative_to(project)):
        text = f"tried to write {path or 'a file'}, which is read-only. It can write to $HOME and $TMPDIR."
        return Finding(text, fatal=fatal, ours=fatal)
    relative = str(path.relative_to(project))
    try:
        fix = scene.allow(
            write=[
                normalize_grant(project, grant, write=True)
                for grant in smallest_write_grant([relative], project)
            ]
        )
    except InputError:
        return Finding(f"tried to write {relative}, which is protected.", fatal=fatal, ours=fatal)
    return Finding(
        f"tried to write {relative}, but the workspace is read-only.", fix, fatal=fatal, ours=fatal
    )
