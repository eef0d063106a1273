"""A plugin that does whatever an event tells it to, so that one sandbox serves many attempts."""

import shlex
import subprocess
import time

import docker

from tests.plugins.building import HOOKS, MANIFEST, hooks, write

OBEY = """event=$(cat); eval "$(printf %s "$event" | jq -r .tool_input.command)" """


def python(code, *arguments):
    return shlex.join(["python3", "-c", code, *map(str, arguments)])


def engine():
    return docker.from_env().api


def install(project, name, files, *options, **manifest):
    folder = write(project.root.parent / "plugins" / name, {MANIFEST: {"name": name, **manifest}, **files})
    result = project.command("plugin", "install", folder, "--yes", *options)
    assert result.returncode == 0, result.stderr


def keeps_growing(path):
    """Whether some process is still appending to a file."""
    time.sleep(0.15)
    before = path.stat().st_size
    time.sleep(0.3)
    return path.stat().st_size > before


class Probe:
    """Answers events for the tool that has its name."""

    def __init__(self, project, name="probe", files=None, options=(), **manifest):
        self.project, self.name = project, name
        obeying = hooks(OBEY, "PreToolUse", name)["hooks"] | hooks(OBEY, "SessionStart")["hooks"]
        install(project, name, {HOOKS: {"hooks": obeying}, **(files or {})}, *options, **manifest)

    def allow(self, *options):
        self.project.allow(*options, source=self.name)

    def payload(self, script):
        return {"tool_name": self.name, "tool_input": {"command": script}}

    def fire(self, script, event="PreToolUse", **fields):
        return self.project.fire(event, **self.payload(script), **fields)

    def run(self, script, **fields):
        (run,) = self.fire(script, **fields).runs
        assert run.status != "unavailable", run.detail
        return run

    def output(self, script, **fields):
        run = self.run(script, **fields)
        assert run.exit_code == 0, run
        return run.stdout.strip()

    def can(self, script):
        """Whether a script succeeds. A hook that never got to try it fails the test."""
        return {"yes": True, "no": False}[self.output(f"if ({script}) >&2; then echo yes; else echo no; fi")]

    def can_unconfined(self, script):
        done = subprocess.run(["sh", "-c", script], cwd=self.project.root, capture_output=True, timeout=20)
        return done.returncode == 0
