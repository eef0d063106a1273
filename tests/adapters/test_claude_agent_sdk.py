"""The real SDK and its bundled program, in a network namespace with a mock of the Messages API."""

import asyncio
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from claude_agent_sdk import ClaudeAgentOptions

from sandboxer import AsyncSandboxer, InputError
from sandboxer.adapters.claude_agent_sdk import sandboxed_hooks
from tests.agents import offline
from tests.conversations.talk import counting, install, run, say

MANUAL = (Path(__file__).parents[2] / "docs/library.md").read_text()
(PROGRAM,) = (
    it for it in re.findall(r"```python[^\n]*\n(.*?)```", MANUAL, re.DOTALL) if "claude_agent_sdk" in it
)


def turn(project, *commands, program=PROGRAM):
    namespace = ["unshare", "-n" if os.getuid() == 0 else "-rn"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No network namespace can be made here.")
    environ = {name: os.environ[name] for name in ("PATH", "HOME", "SANDBOXER_HOME", "SANDBOXER_BACKEND")} | {
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{offline.PORT}",
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    calls = [{"name": "Bash", "input": {"command": command}} for command in commands]
    job = json.dumps({"argv": [sys.executable, "-c", program], "calls": calls})
    command = [*namespace, sys.executable, offline.__file__]
    result = json.loads(subprocess.check_output(command, input=job.encode(), env=environ, cwd=project.root))
    assert result["code"] == 0, result["stderr"]
    return result["requests"]


def test_a_turn_runs_each_hook_once_in_its_sandbox_and_obeys_it(project, bubblewrap):
    project.write("CLAUDE.md", "Remember the cart.")
    project.claude("PreToolUse", "touch on-host; if grep -q forced; then echo No force. >&2; exit 2; fi")
    quiet = (run(event, "true") for event in ("UserPromptSubmit", "PostToolUse", "Stop", "SessionEnd"))
    project.lyna(say("UserPromptSubmit", "Keep changes small."), *quiet)
    for letter in "XYZ":
        install(project, letter.lower(), {"SessionStart": f"head -c 9000 /dev/zero | tr '\\0' {letter}"})
    last = json.dumps(turn(project, "touch forced", "touch fine")[-1])
    assert [(project.root / name).exists() for name in ("on-host", "forced", "fine")] == [False, False, True]
    for words in ("No force.", "Keep changes small.", "Remember the cart.", *(it * 9000 for it in "XYZ")):
        assert last.count(words) == 1, words[:20]
    assert Counter(it.event for it in project.box.runs(99)) == {
        **dict.fromkeys(("UserPromptSubmit", "PostToolUse", "Stop", "SessionEnd"), 1),
        "SessionStart": 3,
        "PreToolUse": 2,
    }


def test_a_blocked_prompt_is_never_sent(project, bubblewrap):
    project.claude("UserPromptSubmit", "exit 2")
    assert turn(project) == []


def test_session_start_runs_again_after_compaction(project, bubblewrap):
    program = """import asyncio, sandboxer
from claude_agent_sdk import ClaudeSDKClient
from sandboxer.adapters.claude_agent_sdk import sandboxed_hooks
async def main():
    async with sandboxer.AsyncSandboxer() as box, sandboxed_hooks(box) as it, ClaudeSDKClient(it) as client:
        for prompt in ("One", "Two", "/compact", "Three"):
            await client.query(prompt)
            [message async for message in client.receive_response()]
asyncio.run(main())"""
    project.lyna(run("SessionStart", counting("opening")))
    first, second, *_, last = map(json.dumps, turn(project, program=program))
    assert first.count("opening 1") == second.count("opening 1") == last.count("opening 2") == 1
    assert len(project.box.runs()) == 2


def wired(project, **options):
    async def enter():
        async with (
            AsyncSandboxer(project.root) as box,
            sandboxed_hooks(box, ClaudeAgentOptions(**options), on_outcome=outcomes.append) as made,
        ):
            return made

    outcomes = []
    return asyncio.run(enter()), [notice for outcome in outcomes for notice in outcome.notices]


def test_the_callers_settings_stay_and_hooks_that_will_not_run_are_named(project):
    project.write(".claude/settings.json", '{"enabledPlugins": {"lint@store": true, "off@store": false}}')
    options, notices = wired(project, settings='{"model": "m"}')
    assert json.loads(options.settings) == {"model": "m", "disableAllHooks": True}
    assert [notice.fix for notice in notices] == ["sandboxer plugin install lint@store"]


def test_a_settings_file_must_switch_the_hosts_hooks_off(project):
    project.write("own.json", "{}")
    with pytest.raises(InputError, match="disableAllHooks"):
        wired(project, settings="own.json")
    project.write("own.json", '{"disableAllHooks": true}')
    assert wired(project, settings="own.json")[0].settings == "own.json"
