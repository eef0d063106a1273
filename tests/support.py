"""Helpers for tests that use sandboxer as its users do."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

from sandboxer import Sandboxer
from sandboxer.cli import app
from sandboxer.cli.terminal import Terminal

IMAGE = "sandboxer-test:latest"
SANDBOXER = str(Path(sys.executable).with_name("sandboxer"))


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def host_processes(marker):
    """The ids of the host's processes that have this text in their command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


class Project:
    def __init__(self, root):
        self.root = root
        (root / ".lyna_ai").mkdir(parents=True, exist_ok=True)
        self.lyna()

    def write(self, name, content, mode=0o644):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return path

    def lyna(self, *hooks):
        """Each hook is a dict with at least `event` and `command`."""
        self.write(".lyna_ai/hooks.json", json.dumps({"hooks": [{"type": "command", **it} for it in hooks]}))

    def claude(self, event, *handlers, matcher=None, file="settings.json"):
        """Each handler is a command or a dict."""
        hooks = [{"type": "command", **({"command": it} if isinstance(it, str) else it)} for it in handlers]
        group = {"hooks": hooks} | ({"matcher": matcher} if matcher else {})
        self.write(f".claude/{file}", json.dumps({"hooks": {event: [group]}}))

    @cached_property
    def box(self):
        with contextlib.chdir(self.root):
            return Sandboxer(self.root)

    def fire(self, event, **payload):
        return self.box.fire(event, payload)

    def hook(self, command, event="PreToolUse", payload=None, **fields):
        """Make this the project's one Claude hook, and fire its event."""
        self.claude(event, {"command": command, **fields})
        return self.box.fire(event, payload or {"tool_name": "Bash"})

    def sh(self, command, **options):
        """The run of `hook`."""
        (run,) = self.hook(command, **options).runs
        return run

    def cli(self, *arguments, input="", env=None, cwd=None):
        """The installed command, which goes through the daemon where it would for a user."""
        return subprocess.run(
            [SANDBOXER, *map(str, arguments)],
            input=input,
            text=isinstance(input, str),
            capture_output=True,
            cwd=cwd or self.root,
            env={**os.environ, **(env or {})},
            timeout=150,
        )

    def command(self, *arguments, input=""):
        """The same CLI in this process, which is quicker."""
        with (
            tempfile.TemporaryFile("w+") as stdin,
            tempfile.TemporaryFile("w+") as out,
            tempfile.TemporaryFile("w+") as err,
        ):
            stdin.write(input)
            stdin.seek(0)
            terminal = Terminal(os.environ, str(self.root), [file.fileno() for file in (stdin, out, err)])
            code = app.run(list(map(str, arguments)), terminal)
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(arguments, code, out.read(), err.read())

    def allow(self, *options, source="project"):
        result = self.command("allow", source, *options, "--yes")
        assert result.returncode == 0, result.stderr

    def close(self):
        if "box" in vars(self):
            vars(self).pop("box").close()
