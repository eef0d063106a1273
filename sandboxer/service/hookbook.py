"""Listing and editing the hooks in a project's files, for the CLI and for the web page."""

from pathlib import Path
from typing import Any

from sandboxer.errors import InputError
from sandboxer.events import event_type
from sandboxer.hooks import Hook, HookFile, Problem
from sandboxer.sources.files import project_files, read_own_file


def problems_in(path: Path, found: HookFile) -> list[Problem]:
    off = Problem(
        path, "", "A setting here switches off all of this agent's hooks.", "Remove it to run them."
    )
    return [*found.problems, off] if found.disables_all else list(found.problems)


def read_project(root: Path) -> tuple[list[Hook], list[Problem]]:
    files = {place.path: read_own_file(place) for place in project_files(root)}
    problems = [problem for path, found in files.items() for problem in problems_in(path, found)]
    return [hook for found in files.values() for hook in found.hooks], problems


def sentence(problem: Problem) -> str:
    return f"{problem} Fix: {problem.fix}" if problem.fix else str(problem)


def type_of(hook: Hook) -> str:
    return "prompt" if hook.kind == "instruction" else hook.kind


def tidy(number: float) -> float:
    return int(number) if number % 1 == 0 else number


def lyna_entry(
    event: str, kind: str, command: str, matcher: str | None, timeout: float | None, description: str | None
) -> dict[str, Any]:
    declared = event_type(event)
    if timeout is not None and not 0 < timeout < float("inf"):
        raise InputError(f"--timeout is {timeout:g}.", "Give a number of seconds above 0.")
    if matcher and not declared.match_field:
        raise InputError(f"{declared.name} has nothing for a matcher to test.", "Leave out --matcher.")
    entry = {
        "event": declared.name,
        "type": kind,
        "command": command,
        "matcher": matcher,
        "timeout": timeout and tidy(timeout),
        "description": description,
        "enabled": True,
    }
    return {key: value for key, value in entry.items() if value is not None}
