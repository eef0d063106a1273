"""Users' machines and servers, each with a home of its own, driven through the installed command."""

import json
import os
import subprocess
import uuid
from contextlib import contextmanager

from sandboxer.daemon import launcher
from tests.support import SANDBOXER, Project

BASH = json.dumps({"tool_name": "Bash", "tool_input": {"command": "git status"}})


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Machine:
    def __init__(self, folder, project="shop", **variables):
        self.folder, self.project = folder, Project(folder / project)
        (folder / "home").mkdir()
        self.environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "SANDBOXER_HOME": str(folder / "state"),
            "SANDBOXER_BACKEND": "bubblewrap",
            "SANDBOXER_DRAIN_SECONDS": "1",
            **variables,
        }

    @contextmanager
    def started(self, *arguments):
        command = [SANDBOXER, *map(str, arguments)]
        with subprocess.Popen(
            command, cwd=self.project.root, env=self.environ, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def serving(self, *arguments):
        """Yields the address that the command prints."""
        with self.started(*arguments) as process:
            yield process.stdout.readline().split()[-1]

    def cli(self, *arguments, input="", codes=(0,)):
        done = subprocess.run(
            [SANDBOXER, *map(str, arguments)],
            cwd=self.project.root,
            env=self.environ,
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode in codes, done.stderr
        return done.stdout

    def fire(self, event="PreToolUse", session="default", payload=BASH):
        arguments = ("fire", event, "--session", session, "--payload", "-", "--json")
        return json.loads(self.cli(*arguments, input=payload, codes=(0, 2)))

    def run(self, *commands, event="PreToolUse", **options):
        """Makes these the project's hooks and fires them. Returns the id of the first one's run."""
        self.project.claude(event, *commands)
        runs = self.fire(event, **options)["runs"]
        return next(run["id"] for run in runs if run["source"] == "project")

    def firing(self, command, session):
        """As `run`, without waiting for the hook."""
        self.project.claude("PreToolUse", command)
        return self.started("fire", "PreToolUse", "--tool", "Bash", "--session", session)

    def install(self, *options, command="echo checked", files=None, **manifest):
        """Installs a plugin with one Stop hook, and returns its name."""
        name = unique("plugin")
        plugin = Project(self.folder / name)
        (plugin.root / ".lyna_ai/hooks.json").unlink()
        hooks = {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}
        documents = {
            ".claude-plugin/plugin.json": {"name": name, **manifest},
            "hooks/hooks.json": {"hooks": hooks},
        }
        for path, document in (documents | (files or {})).items():
            plugin.write(path, json.dumps(document))
        self.cli("plugin", "install", plugin.root, "--yes", *options)
        return name

    def close(self):
        launcher.stop_all(str(self.folder / "state" / "run"))
