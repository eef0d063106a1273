import json
import shlex
from pathlib import Path

from tests.plugins.building import git, write

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
BLOCKED = [
    "git push --force origin topic",
    "cd . && FOO=1 git -C . reset --hard",
    "git clean -xdf",
    "git branch -D old",
    "git commit -m 'on main'",
    "git push origin HEAD:refs/heads/main",
]
PASSED = [
    "git status",
    "echo 'git push -f'",
    "git push origin topic",
    "git switch -c topic && git commit -m x",
]


def bash(command):
    return {"tool_name": "Bash", "tool_input": {"command": command}}


def written(path):
    return {"tool_name": "Write", "tool_input": {"file_path": str(path), "content": ""}}


def test_it_is_silent_in_a_project_that_has_not_opted_in(host):
    host.install(EXAMPLE)
    events = {
        "SessionStart": {},
        "PreToolUse": bash(BLOCKED[0]),
        "PostToolUse": written(host.cwd / "a.sh"),
        "Stop": {},
    }
    for event, payload in events.items():
        [run] = host.fire(event, payload)["runs"]
        assert (run["status"], run["stdout"], run["stderr"]) == ("ok", "", "")
    assert host.plugin("test", "house-rules", "--json").json["grant"] is None


def test_it_briefs_guards_and_nudges_on_the_default_policy(host):
    host.install(EXAMPLE)
    write(host.cwd, {"house-rules.json": {"name": "Shop", "conventions": ["Keep changes small."]}})
    [profile] = host.told()
    assert "Project: Shop." in profile and "Keep changes small." in profile
    decisions = {command: host.fire("PreToolUse", bash(command))["decision"] for command in BLOCKED + PASSED}
    assert decisions == dict.fromkeys(BLOCKED, "block") | dict.fromkeys(PASSED, "proceed")
    [nudge] = host.told("PostToolUse", payload=written(host.cwd / "fix.sh"))
    assert nudge.startswith("fix.sh looks like a stray script")
    assert host.told("PostToolUse", payload=written(host.cwd / "scripts/fix.sh")) == []


def test_rehearsal_finds_its_one_grant_and_then_the_checkpoint_is_saved(host):
    host.install(EXAMPLE)
    write(host.cwd, {"house-rules.json": {}})
    assert host.fire("Stop")["runs"][0]["status"] == "error"
    report = host.plugin("test", "house-rules", "--strict", "--json").json
    assert [hook["event"] for hook in report["hooks"]] == [
        "SessionStart",
        "PreToolUse",
        "PostToolUse",
        "Stop",
    ]
    assert report["grant"]["command"] == "sandboxer allow house-rules --write .house-rules"
    assert not (host.cwd / ".house-rules").exists()

    assert host.run(*shlex.split(report["grant"]["command"])[1:], "--yes").code == 0
    assert host.told("Stop") == []
    checkpoint = json.loads((host.cwd / ".house-rules/checkpoint.json").read_text())
    assert (checkpoint["commit"], checkpoint["changed"]) == (
        git(host.cwd, "rev-parse", "HEAD"),
        ["house-rules.json"],
    )
    assert "Last checkpoint" in host.told()[0]


def test_an_interactive_install_offers_the_rehearsal_and_then_the_grant(host):
    write(host.cwd, {"house-rules.json": {}})
    host.plugin("install", EXAMPLE, typed="y\ny\nn\n")
    assert host.plugin("show", "house-rules", "--json").json["grants"] == []
    host.plugin("remove", "house-rules")
    host.plugin("install", EXAMPLE, typed="y\ny\ny\n")
    host.fire("Stop")
    assert (host.cwd / ".house-rules/checkpoint.json").exists()
