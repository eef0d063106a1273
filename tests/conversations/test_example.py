import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sandboxer.events import EVENT_TYPES
from tests.conversations.talk import added, run, say, stored
from tests.request.loopback import serving

ROOT = Path(__file__).parents[2]
LYNA_EVENTS = list(EVENT_TYPES)[:15]


def python(project, server, *arguments):
    keys = {"ANTHROPIC_API_KEY": "none", "OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    environ = os.environ | keys | dict.fromkeys(("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"), server.url)
    done = subprocess.run([sys.executable, *arguments], cwd=project.root, env=environ, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_agent_loop_fires_all_fifteen_events(project, bubblewrap):
    guard = run("PreToolUse", "if grep -q secret; then echo No secrets. >&2; exit 2; fi")
    project.lyna(*(run(event, "true") for event in LYNA_EVENTS), guard, say("SubagentStart", "Be brief."))
    calls = [
        ("ChangeDirectory", {"path": "src"}),
        ("Write", {"file_path": "a", "content": "plain"}),
        ("Write", {"file_path": "b", "content": "secret"}),
        ("Agent", {"prompt": "Check it"}),
    ]
    uses = [{"type": "tool_use", "id": f"t{i}", "name": it[0], "input": it[1]} for i, it in enumerate(calls)]
    replies = iter([uses])
    with serving(lambda _: {"content": next(replies, [{"type": "text", "text": "Done."}])}) as server:
        python(project, server, ROOT / "examples/agent_loop.py", "m", "Write", "/compact")
    assert {it.event for it in project.box.runs(99)} == set(LYNA_EVENTS)
    assert os.listdir(project.root / "src") == ["a"]
    assert [added(body) for body in server.bodies] == [[], ["Be brief."], [], []]
    assert "No secrets." in str(server.bodies[2])
    assert not stored(project)


def documented_programs():
    for page in ("library", "requests"):
        found = re.findall(r"```python[^\n]*\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
        # The Claude Agent SDK's is run in a network namespace, with that adapter's tests.
        yield from (
            pytest.param(it, id=f"{page}-{i}") for i, it in enumerate(found) if "claude_agent" not in it
        )


@pytest.mark.parametrize("program", list(documented_programs()))
def test_the_manuals_programs_run_as_they_stand(project, bubblewrap, program):
    project.lyna(say("SessionStart", "Be brief."), run("PreToolUse", "true"))
    project.claude("Stop", {"type": "prompt", "prompt": "Is the work done?"})
    message = {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "OK"}],
    }
    with serving(
        lambda _: {"id": "r", "content": [{"type": "text", "text": "OK"}], "output": [message]}
    ) as server:
        python(project, server, "-c", program)
