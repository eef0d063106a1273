"""Hook files, plugins, and the real agents, which `scripts/test` installs."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.agents.offline import PORT

PROGRAMS = Path(os.environ.get("SANDBOXER_TEST_AGENTS", "/no-agents-configured"))
_MOCK = f"http://127.0.0.1:{PORT}"
_VARIABLES = {
    "ANTHROPIC_BASE_URL": _MOCK,
    "ANTHROPIC_API_KEY": "mock",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "GOOGLE_GEMINI_BASE_URL": _MOCK,
    "GEMINI_API_KEY": "mock",
    "SANDBOXER_BACKEND": "bubblewrap",
}
_CODEX_CONFIG = f"""model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false

[analytics]
enabled = false

[model_providers.mock]
name = "mock"
base_url = "{_MOCK}/v1"
wire_api = "responses"
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
# Codex's flag stands in for the user, who approves new entries in its interface.
_TURNS = {
    "claude": ["--output-format", "stream-json", "--verbose", "-p"],
    "codex": ["exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "-s", "danger-full-access"],
    "gemini": ["--model", "gemini-2.5-flash", "--yolo", "-p"],
}
_SHELLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path


def hooks(**commands):
    """A hook file with one command, or one handler, for each event."""
    handlers = {
        event: {"type": "command", "command": it} if isinstance(it, str) else it
        for event, it in commands.items()
    }
    return {"hooks": {event: [{"hooks": [handler]}] for event, handler in handlers.items()}}


def replying(event=None, **fields):
    """A command that prints a reply. With an event, the fields go in `hookSpecificOutput`."""
    reply = {"hookSpecificOutput": {"hookEventName": event, **fields}} if event else fields
    return f"cat <<'END'\n{json.dumps(reply)}\nEND"


def make_plugin(folder, **commands):
    write(folder / ".claude-plugin/plugin.json", {"name": folder.name, "version": "1.0.0"})
    write(folder / "hooks/hooks.json", hooks(**commands))
    return folder


def make_marketplace(folder, *names):
    plugins = [{"name": name, "source": f"./{name}"} for name in names]
    write(
        folder / ".claude-plugin/marketplace.json",
        {"name": "shop", "owner": {"name": "x"}, "plugins": plugins},
    )
    return folder


def succeed(project, *arguments, **options):
    result = project.command(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def wired(path):
    """The commands that call sandboxer, by event."""
    found = {
        event: [
            it["command"] for group in groups for it in group["hooks"] if " hook " in it.get("command", "")
        ]
        for event, groups in json.loads(path.read_text())["hooks"].items()
    }
    return {event: commands for event, commands in found.items() if commands}


def _texts(value):
    if isinstance(value, dict):
        spoken_by_model = value.get("role") in ("assistant", "model") or str(value.get("type")).endswith(
            "_call"
        )
        value = [] if spoken_by_model else list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


@dataclass
class Turn:
    code: int
    stdout: str
    stderr: str
    requests: list

    @property
    def told(self):
        """All that the model's last request said to it."""
        request = self.requests[-1] if self.requests else {}
        return "\n".join(_texts([value for key, value in request.items() if key != "tools"]))


class RealAgent:
    def __init__(self, name, project):
        if not (PROGRAMS / name).exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not in SANDBOXER_TEST_AGENTS")
        self.name, self.project = name, project
        self.folder = Path(os.environ["HOME"], f".{name}")
        if name == "codex":
            write(self.folder / "config.toml", _CODEX_CONFIG)
        elif name == "gemini":
            write(self.folder / "settings.json", _GEMINI_SETTINGS)

    def connect(self, *options):
        return succeed(self.project, "connect", self.name, "--yes", *options)

    def shell(self, command):
        tool, key = _SHELLS[self.name]
        return {"name": tool, "input": {key: command}}

    def run(self, *arguments, calls=()):
        namespace = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        done = subprocess.run(
            [*namespace, sys.executable, Path(__file__).with_name("offline.py")],
            input=json.dumps({"argv": [str(PROGRAMS / self.name), *map(str, arguments)], "calls": calls}),
            text=True,
            capture_output=True,
            cwd=self.project.root,
            env={name: os.environ[name] for name in ("HOME", "PATH")} | _VARIABLES,
        )
        assert done.returncode == 0, done.stderr
        return Turn(**json.loads(done.stdout))

    def turn(self, *calls, prompt="Go.", allowed="Bash"):
        """Each call is a shell command, or a tool's name and input."""
        calls = [self.shell(call) if isinstance(call, str) else call for call in calls]
        permissions = ["--allowedTools", allowed] if self.name == "claude" else []
        return self.run(*permissions, *_TURNS[self.name], prompt, calls=calls)
