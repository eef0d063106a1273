"""Telling a hook's verdict from a failure of the hook or of its surroundings.

Python exits 2 when its script is missing, and sh when it can't fork: the very code of a block. A guard may
also quote the model's own text on stderr. So a pattern alone proves nothing here, and what would overrule
a block is matched at the start of stderr, checked against the files, and must not occur in the event.
"""

import errno
import os
import re

from sandboxer.dispatch.diagnosis import programs, refusals
from sandboxer.dispatch.diagnosis.scene import Finding, Scene
from sandboxer.hooks import Exit
from sandboxer.text import size

__all__ = ["Finding", "Scene", "diagnose"]

_CANNOT_FORK = re.compile(
    r"\S+: (?:\d+: (?:\S+: )?(Cannot fork)|(?:\S+: )?fork: (?:retry: )?(Resource temporarily unavailable))$",
    re.MULTILINE,
)
_SCANNED = 8192


def diagnose(scene: Scene, result: Exit) -> Finding | None:
    if scene.process.ending != "exited":
        return _cut_short(scene)
    if not result.code and not result.stderr:
        return None
    stderr = result.stderr[:_SCANNED]
    if result.code and (found := _CANNOT_FORK.match(stderr)) and not scene.quotes(found[1] or found[2]):
        return _too_many_processes(scene)
    output = f"{stderr}\n{result.stdout[:_SCANNED]}"
    return (
        programs.unfit_script(scene, result.code, stderr)
        or (result.code and programs.missing_script(scene, result.code, stderr))
        or programs.missing_program(scene, result.code, stderr)
        or programs.unusable_dependency(scene, result.code, stderr)
        or refusals.read_only(scene, output, result.code)
        or refusals.no_network(scene, output, result.code)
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
    if finding := programs.unfit_script(scene, 126 if code == errno.EACCES else 127, ""):
        return finding
    if code == errno.ENOENT:
        return (
            programs.absent_file(scene, program)
            if "/" in program
            else programs.absent_program(scene, program, fatal=True)
        )
    return Finding(f"could not be started: {program}: {os.strerror(code)}.")
