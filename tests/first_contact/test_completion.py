"""Completion, in the real shells and through the installed script."""

import os
import pty
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import SANDBOXER

SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(sandboxer completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -u; eval "$(sandboxer completion zsh)"'),
}


@pytest.fixture(autouse=True)
def on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(SANDBOXER).parent), prepend=":")


def need(shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["fi"], ["fire"]),
        (["fire", "--tool", "Bash", "--json", "pretool"], ["PreToolUse"]),
        (["fire", "Stop", ""], []),
        (["fire", "--pa"], ["--payload"]),
        (["fire", "--payload", ""], []),
        (["hooks", "ch"], ["check"]),
        (["hooks", "add", "User"], ["UserPromptSubmit", "UserPromptExpansion"]),
        (["hooks", "check", "--dialect", "ge"], ["gemini"]),
        (["runs", "--event", "Cwd"], ["CwdChanged"]),
        (["connect", "co"], ["codex"]),
        (["request", "--api", "an"], ["anthropic"]),
        (["schema", ""], ["hooks", "policy"]),
        (["nothing", ""], []),
    ],
)
def test_what_is_offered(project, words, offered):
    result = project.command("completion", "--after", "--", *words)
    assert (result.stdout.split(), result.stderr) == (offered, "")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_an_event_and_then_a_file(project, shell):
    need(shell)
    project.write("payload.json", "{}")
    options, load = SHELLS[shell]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [shell, *options], cwd=project.root, env=env, start_new_session=True, **streams
    ) as it:
        try:
            # Control-A goes back to the line's start, so that it is printed and not run.
            os.write(ours, f"bindkey -e; {load}\nsandboxer fire PreToo\t--payload payl\t\x01echo \n".encode())
            screen = b""
            while b"sandboxer fire PreToolUse --payload payload.json\r\n" not in screen:
                assert select.select([ours], [], [], 30)[0], screen
                screen += os.read(ours, 4096)
        finally:
            it.kill()
            os.close(ours)
            os.close(theirs)


def test_fish_completes_an_event_and_a_file(project):
    need("fish")
    project.write("payload.json", "{}")
    script = "sandboxer completion fish | source; complete -C 'sandboxer fire PreToo'; "
    script += "complete -C 'sandboxer fire --payload payl'"
    done = subprocess.run(
        ["fish", "--no-config", "-c", script], cwd=project.root, capture_output=True, text=True
    )
    assert done.stdout.split() == ["PreToolUse", "payload.json"], done.stderr
