"""Whole turns of the real programs, offline, against a mock of the model."""

import json
import re
import shutil
from collections import Counter

import pytest
import yaml

from tests.agents.support import hooks, make_marketplace, make_plugin, replying, succeed, write
from tests.support import SANDBOXER

GUARD = "if grep -q forbidden; then echo 'The guard says no.' >&2; exit 2; fi"
SKILL = """---
name: tidy
description: Tidies zebras
hooks:
  PreToolUse:
    - hooks:
        - type: command
          command: touch on-the-host
---
Comb the stripes.
"""


def counted(name, command=":"):
    return f'echo {name} >> "$CLAUDE_PLUGIN_DATA/count"; {command}'


def counts(state):
    return Counter(
        line for file in state.glob("sandboxes/*/*/data/count") for line in file.read_text().split()
    )


def test_guard_blocks_and_all_instructions_arrive_whole_from_one_run_each(
    agent, project, tmp_path, clean_environment
):
    project.lyna({"event": "UserPromptSubmit", "type": "prompt", "command": "Keep changes small."})
    plugins = [make_plugin(tmp_path / "guard", PreToolUse=counted("guard", GUARD), Stop=counted("stop"))]
    for name in "abc":
        context = replying("SessionStart", additionalContext=name * 9000)
        plugins.append(make_plugin(tmp_path / name, SessionStart=counted(name, context)))
    for plugin in plugins:
        succeed(project, "plugin", "install", plugin, "--yes")
    agent.connect()

    turn = agent.turn("echo forbidden > made", "echo permitted-output")

    assert "The guard says no" in turn.told, turn.stderr
    assert not (project.root / "made").exists()
    assert "permitted-output" in turn.told
    assert turn.told.count("Keep changes small.") == 1
    assert [turn.told.count(name * 9000) for name in "abc"] == [1, 1, 1]
    assert counts(clean_environment) == {"a": 1, "b": 1, "c": 1, "guard": 2, "stop": 1}


def test_prompt_and_tool_are_refused_when_sandboxer_is_gone(agent, project, tmp_path):
    project.lyna({"event": "Stop", "command": "true"})
    agent.connect()
    file = agent.folder / ("hooks.json" if agent.name == "codex" else "settings.json")
    settings = json.loads(file.read_text().replace(SANDBOXER, str(tmp_path / "gone")))
    write(file, settings)
    assert agent.turn().requests == []

    del settings["hooks"]["BeforeAgent" if agent.name == "gemini" else "UserPromptSubmit"]
    write(file, settings)
    turn = agent.turn("echo x > made")
    assert "sandboxer could not start" in turn.told
    assert not (project.root / "made").exists()
    assert len(turn.requests) == 2


def test_a_change_to_sandboxer_is_not_made_with_no_one_to_ask(agent, project, clean_environment):
    agent.connect()
    turn = agent.turn(f"echo x > {clean_environment}/made")
    assert not (clean_environment / "made").exists()
    assert "would change how sandboxer guards" in turn.told


def test_rewritten_input_is_what_runs(agent, project):
    project.lyna(
        {"event": "PreToolUse", "command": replying("PreToolUse", updatedInput={"command": "echo new-one"})}
    )
    project.allow("--answer", "rewrite")
    agent.connect()
    told = agent.turn("echo old-one").told
    assert "new-one" in told
    assert "old-one" not in told


def test_plugin_is_taken_over_with_its_skill_and_given_back(agent, project, tmp_path):
    # Only on the host can it see this file.
    outside = write(tmp_path / "outside", "")
    host, sandbox = (replying("SessionStart", additionalContext=f"in-the-{it}") for it in ("host", "sandbox"))
    start = f"if test -e {outside}; then {host}\nelse {sandbox}\nfi"
    plugin = make_plugin(tmp_path / "shop/zoo", SessionStart=start)
    write(plugin / "skills/tidy/SKILL.md", SKILL)
    if agent.name == "gemini":
        shutil.rmtree(plugin / ".claude-plugin")
        write(plugin / "gemini-extension.json", {"name": "zoo", "version": "1.0.0"})
        assert agent.run("extensions", "install", plugin, "--consent").code == 0
    else:
        assert agent.run("plugin", "marketplace", "add", make_marketplace(plugin.parent, "zoo")).code == 0
        assert agent.run("plugin", "install" if agent.name == "claude" else "add", "zoo@shop").code == 0

    def seen():
        told = agent.turn().told
        return (
            told.count("in-the-host"),
            told.count("in-the-sandbox"),
            bool(re.search("zoo:tidy|Tidies zebras", told)),
        )

    assert "Took over zoo" in agent.connect("--take-over").stdout
    assert seen() == (0, 1, True)
    succeed(project, "disconnect", agent.name)
    assert seen() == (1, 0, True)

    succeed(project, "plugin", "install", plugin, "--yes")
    assert "still runs on the host" in agent.connect().stderr
    assert seen() == (1, 0, True)


def test_codex_guard_sees_the_second_file_of_a_patch(codex, project):
    guard = """grep -q '"file_path":"[^"]*secret' && echo 'Not that file.' >&2 && exit 2; exit 0"""
    project.claude("PreToolUse", guard, matcher="Write")
    codex.connect()
    patch = "*** Begin Patch\n*** Add File: plain\n+x\n*** Add File: secret\n+x\n*** End Patch\n"
    assert "Not that file" in codex.turn({"name": "apply_patch", "input": patch}).told
    assert not (project.root / "plain").exists()


def test_claude_runs_the_hooks_of_a_project_that_connect_never_saw(claude, project):
    claude.connect()
    project.lyna({"event": "PostToolUse", "type": "prompt", "command": "Check the result."})
    assert "Check the result." in claude.turn("echo x").told


def test_notice_goes_to_the_user_once_and_never_to_the_model(agent, project):
    events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
    project.lyna(*({"event": event, "command": replying(**{f"odd{event}": 1})} for event in events))
    agent.connect()
    turn = agent.turn("echo one", "echo two")
    assert len(turn.requests) == 3
    assert [event for event in events if f"odd{event}" in turn.told] == []
    if agent.name == "claude":  # The others show hooks' messages only in their interfaces.
        assert turn.stdout.count("dropped: oddPreToolUse") == 1


def test_claude_gets_granted_variables_as_text(claude, project):
    value = "a b $(touch made) `touch made`"
    project.claude("SessionStart", f"""cat >> "$CLAUDE_ENV_FILE" <<'END'\nexport GREETING='{value}'\nEND""")
    claude.connect("--take-over")
    project.allow("--answer", "env")
    turn = claude.turn("printenv GREETING")
    assert value in turn.told
    assert not (project.root / "made").exists()


def take_over_skills(claude, folder, **skills):
    """The plugin has no other hooks."""
    write(folder / "zoo/.claude-plugin/plugin.json", {"name": "zoo"})
    for name, declared in skills.items():
        front = yaml.safe_dump({"name": name, "description": "Tidies zebras", **declared})
        write(folder / f"zoo/skills/{name}/SKILL.md", f"---\n{front}---\nComb the stripes.\n")
    claude.run("plugin", "marketplace", "add", make_marketplace(folder, "zoo"))
    claude.run("plugin", "install", "zoo@shop")
    assert claude.connect("--take-over").stderr == ""


def test_hooks_of_a_skill_run_in_the_sandbox_once_and_only_while_it_is_in_use(
    claude, project, tmp_path, clean_environment
):
    guard = counted("guard", f"touch on-the-host 2>/dev/null; {GUARD}")
    tidy = hooks(PreToolUse=guard, Stop=counted("stop"))
    take_over_skills(claude, tmp_path / "shop", tidy=tidy, twin=hooks(Stop=counted("stop")))
    assert "The guard says no." not in claude.turn("echo forbidden").told
    assert not counts(clean_environment)

    twin = {"name": "Skill", "input": {"skill": "zoo:twin"}}
    told = claude.turn("echo forbidden", twin, prompt="/zoo:tidy", allowed="Bash,Skill").told
    assert "Comb the stripes." in told and "The guard says no." in told
    assert counts(clean_environment) == {"guard": 2, "stop": 1}
    assert not (project.root / "on-the-host").exists()
    assert "Took over" not in claude.connect("--take-over").stdout


@pytest.mark.parametrize(("code", "runs"), [(0, 1), (1, 2), (2, 2)])
def test_once_hook_of_a_skill_stays_until_it_succeeds(claude, tmp_path, clean_environment, code, runs):
    once = {"type": "command", "once": True, "command": counted("once", f"echo Not yet. >&2; exit {code}")}
    group = {"matcher": "Bash", "hooks": [once]}
    take_over_skills(claude, tmp_path / "shop", tidy={"hooks": {"PreToolUse": [group]}})
    told = claude.turn("echo a", "echo b", prompt="/zoo:tidy").told
    assert (counts(clean_environment)["once"], "Not yet." in told) == (runs, code == 2)


def test_hook_that_the_agent_runs_itself_is_not_run_again(agent, project, tmp_path):
    file = agent.folder / ("hooks.json" if agent.name == "codex" else "settings.json")
    before = json.loads(file.read_text()) if file.exists() else {}
    write(file, before | hooks(SessionStart=replying("SessionStart", additionalContext="own-hook")))
    agent.connect()
    told = agent.turn().told
    assert (told.count("own-hook"), 'source="user"' in told) == (1, False)
    agent.connect("--take-over")
    told = agent.turn().told
    assert (told.count("own-hook"), 'source="user"' in told) == (1, True)
