"""`connect`, `disconnect`, and what `doctor` says of agents."""

import json
import os
import tomllib
from itertools import count

import pytest
import yaml

from sandboxer.agents.stripping import copy_without_commands
from sandboxer.errors import InputError
from tests.agents.support import hooks, make_marketplace, make_plugin, succeed, wired, write

pytestmark = pytest.mark.usefixtures("bubblewrap")

ALWAYS = {"SessionStart", "UserPromptSubmit", "PreToolUse"}
VERDICT = {"type": "prompt", "prompt": "Is it done?"}
KEPT = """{
\t// Mine.
\t"model": "opus",
\t"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "echo mine"}]}]},
}
"""


def files_in(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def install_in_claude(home, plugin):
    source = {"source": "directory", "path": str(make_marketplace(plugin.parent, plugin.name))}
    settings = {"extraKnownMarketplaces": {"shop": {"source": source}}, "enabledPlugins": {"zoo@shop": True}}
    return write(home / ".claude/settings.json", settings | hooks(Stop="echo user"))


def test_connect_keeps_the_rest_can_be_repeated_and_is_undone(project, home):
    path = write(home / ".claude/settings.json", KEPT)
    first = succeed(project, "connect", "claude", "--yes")
    connected = path.read_text()
    assert "hook claude PreToolUse" in first.stdout
    assert "still runs on the host Stop `echo mine`" in first.stderr
    assert "// Mine." in connected
    assert "up to date" in succeed(project, "connect", "claude").stdout
    assert path.read_text() == connected
    succeed(project, "disconnect", "claude")
    assert path.read_text() == KEPT


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_disconnect_deletes_a_file_that_connect_made(project, home, agent):
    succeed(project, "connect", agent, "--yes")
    assert len(files_in(home)) == 1
    succeed(project, "disconnect", agent)
    assert files_in(home) == {}


@pytest.mark.parametrize(("text", "answer"), [("{}", "n\n"), ('{"model": ', "y\n"), ('{"hooks": 3}', "y\n")])
def test_refusal_or_broken_settings_change_nothing(project, home, text, answer):
    path = write(home / ".claude/settings.json", text)
    assert project.command("connect", "claude", input=answer).returncode == 1
    assert path.read_text() == text


def test_events_follow_hooks_and_plugins(project, home, tmp_path):
    path = home / ".claude/settings.json"
    succeed(project, "connect", "claude", "--yes")
    assert wired(path).keys() == ALWAYS
    succeed(project, "plugin", "install", make_plugin(tmp_path / "zoo", Stop="true"), "--yes")
    assert wired(path).keys() == ALWAYS | {"Stop"}
    project.lyna({"event": "PostCompact", "command": "true"})
    succeed(project, "hook", "claude", "UserPromptSubmit", input="{}")
    assert wired(path).keys() == ALWAYS | {"Stop", "PostCompact"}

    (tmp_path / "other/.git").mkdir(parents=True)
    succeed(project, "plugin", "disable", "zoo")
    succeed(project, "hooks", "list", "--project", tmp_path / "other")
    assert wired(path).keys() == ALWAYS | {"PostCompact"}
    succeed(project, "hooks", "remove", "1")
    assert wired(path).keys() == ALWAYS


def test_entries_that_the_user_deleted_stay_deleted_and_are_reported(project, home, tmp_path):
    succeed(project, "connect", "claude", "--yes")
    path = write(home / ".claude/settings.json", "{}")
    succeed(project, "plugin", "install", make_plugin(tmp_path / "zoo", Stop="true"), "--yes")
    assert path.read_text() == "{}"
    assert "has lost sandboxer's entries" in succeed(project, "doctor").stdout


def test_take_over_asks_for_each_file_and_moves_only_commands(project, home):
    user = write(home / ".claude/settings.json", KEPT)
    project.claude("Stop", "echo shared", VERDICT)
    project.claude("PostToolUse", "echo private", matcher="Edit", file="settings.local.json")
    before = files_in(home, project.root)
    succeed(project, "connect", "claude", "--take-over", input="y\nn\ny\ny\n")

    moved = project.root / ".sandboxer/hooks"
    assert "echo mine" in user.read_text()
    assert json.loads((project.root / ".claude/settings.json").read_text()) == hooks(Stop=VERDICT)
    assert json.loads((moved / "claude.json").read_text()) == hooks(Stop="echo shared")
    assert (
        json.loads((moved / "claude.local.json").read_text())["hooks"]["PostToolUse"][0]["matcher"] == "Edit"
    )
    assert "*.local.json" in (moved / ".gitignore").read_text()
    succeed(project, "disconnect", "claude")
    assert files_in(home, project.root) == before


def test_hook_added_after_the_take_over_is_never_given_to_the_host(project):
    project.claude("Stop", "echo old")
    succeed(project, "connect", "claude", "--yes", "--take-over")
    moved = write(
        project.root / ".sandboxer/hooks/claude.json", hooks(Stop="echo old", SessionStart="echo new")
    )
    native = project.write(".claude/settings.json", '{"model": "opus"}')
    assert "added or edited since" in succeed(project, "disconnect", "claude").stderr
    assert json.loads(native.read_text()) == {"model": "opus", **hooks(Stop="echo old")}
    assert json.loads(moved.read_text()) == hooks(SessionStart="echo new")


def test_codex_tables_are_moved_and_given_back(project, home):
    text = '# Mine.\nmodel = "x"\n\n[[hooks.Stop]]\n[[hooks.Stop.hooks]]\n'
    text += 'type = "command"\ncommand = "echo toml"\n'
    path = write(home / ".codex/config.toml", text)
    assert "has not been told to trust" in succeed(project, "connect", "codex", "--yes", "--take-over").stderr
    assert "echo toml" not in path.read_text()
    path.write_text(path.read_text().replace('"x"', '"y"'))
    succeed(project, "disconnect", "codex")
    assert tomllib.loads(path.read_text()) == {"model": "y", **hooks(Stop="echo toml")}
    assert "# Mine." in path.read_text()


def test_every_hook_runs_once_wherever_a_take_over_is_cut_short(project, home, tmp_path, monkeypatch):
    settings = install_in_claude(home, make_plugin(tmp_path / "shop/zoo", Stop="echo plugin"))
    project.claude("Stop", "echo project")
    before, replace = files_in(home, project.root), os.replace

    def running():
        seen = {run["id"] for run in json.loads(succeed(project, "runs", "--json").stdout)}
        native = json.dumps([json.loads(path.read_text()) for path in before if path.name == "settings.json"])
        found = [f"echo {name}" for name in ("user", "project") if f"echo {name}" in native]
        found += ["echo plugin"] * json.loads(settings.read_text())["enabledPlugins"]["zoo@shop"]
        if "Stop" in wired(settings):
            succeed(project, "hook", "claude", "Stop", input="{}")
        runs = json.loads(succeed(project, "runs", "--json").stdout)
        return sorted(found + [run["hook"] for run in runs if run["id"] not in seen])

    for writes in count():
        left = iter(range(writes))

        def until_cut(source, target, left=left):
            if next(left, None) is None:
                raise SystemExit
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", until_cut)
            try:
                succeed(project, "connect", "claude", "--yes", "--take-over")
                break
            except SystemExit:
                pass
        assert running() == ["echo plugin", "echo project", "echo user"]
        succeed(project, "disconnect", "claude")
        assert {it: json.loads(data) for it, data in files_in(home, project.root).items()} == {
            it: json.loads(data) for it, data in before.items()
        }
    assert writes > 10
    assert running() == ["echo plugin", "echo project", "echo user"]


def switch_off_in_codex(home, place):
    write(home / ".codex/config.toml", f'[hooks.state."{home}/.codex/hooks.json:{place}"]\nenabled = false\n')


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_hook_that_the_user_switched_off_in_the_agent_is_not_brought_to_life(project, home, agent):
    event = "PreToolUse" if agent == "codex" else "BeforeTool"
    handlers = [{"type": "command", "command": f"echo {it} >&2; exit 2", "name": it} for it in ("off", "on")]
    declared = {"hooks": {event: [{"hooks": [it]} for it in handlers]}}
    if agent == "codex":
        write(home / ".codex/hooks.json", declared)
        switch_off_in_codex(home, "pre_tool_use:0:0")
    else:
        write(project.root / ".gemini/settings.json", declared)
        write(home / ".gemini/settings.json", {"hooksConfig": {"disabled": ["off"]}})
    assert "still runs" not in succeed(project, "connect", agent, "--yes", "--take-over").stderr
    assert '"on"' in succeed(project, "hook", agent, event, input="{}").stdout


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_doctor_tells_of_an_entry_that_is_switched_off_in_the_agent(project, home, agent):
    succeed(project, "connect", agent, "--yes")
    assert "switched off" not in succeed(project, "doctor").stdout
    switch_off_in_codex(home, "pre_tool_use:0:0")
    write(project.root / ".gemini/settings.json", {"hooksConfig": {"disabled": ["sandboxer"]}})
    assert "switched off" in succeed(project, "doctor").stdout


def test_plugin_with_a_hook_that_is_switched_off_stays_with_the_agent(project, home):
    make_plugin(home / ".codex/plugins/cache/shop/zoo/1.0.0", Stop="true")
    state = '[hooks.state."zoo@shop:hooks/hooks.json:stop:0:0"]\nenabled = false\n'
    write(home / ".codex/config.toml", f'[plugins."zoo@shop"]\nenabled = true\n{state}')
    done = succeed(project, "connect", "codex", "--yes", "--take-over")
    assert "Took over" not in done.stdout and "its Stop hook is switched off" in done.stderr


def test_installed_plugin_that_lacks_a_skills_hooks_does_not_stand_in(project, home, tmp_path):
    plugin = make_plugin(tmp_path / "shop/zoo", Stop="true")
    succeed(project, "plugin", "install", plugin, "--yes")
    write(plugin / "skills/tidy/SKILL.md", SKILL)
    install_in_claude(home, plugin)
    assert "with other hooks" in succeed(project, "connect", "claude", "--yes", "--take-over").stderr


def test_copy_keeps_all_but_command_hooks(tmp_path):
    plugin = make_plugin(tmp_path / "zoo", Stop=VERDICT, PreToolUse="echo default")
    inline = hooks(Stop="echo inline")["hooks"]
    write(plugin / ".claude-plugin/plugin.json", {"name": "zoo", "hooks": ["./more.json", inline]})
    write(plugin / "more.json", hooks(Stop="echo more"))
    kept = "---\r\ndescription: not: YAML\r\nmodel: x\r\n---\r\nhooks: body\r\n"
    front = kept.replace("model", f"hooks:\r\n  {json.dumps(inline)}\r\nmodel")
    write(plugin / "agents/keeper.md", front)
    assert copy_without_commands(plugin, tmp_path / "copy") == ["agents/keeper.md"]
    assert b"echo" not in b"".join(files_in(tmp_path / "copy").values())
    assert json.loads((tmp_path / "copy/hooks/hooks.json").read_text()) == hooks(Stop=VERDICT)
    assert (tmp_path / "copy/agents/keeper.md").read_bytes() == kept.encode()


SKILL = """---
hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - {type: command, command: "echo No. >&2 2>&1; exit 2", if: "Bash(git *)"}
        - {type: prompt, prompt: "Is it done?"}
---
"""


def skill_handlers(state):
    (copy,) = state.glob("agents/*/marketplace/zoo/skills/tidy/SKILL.md")
    (group,) = yaml.safe_load(copy.read_text().split("---\n")[1])["hooks"]["PreToolUse"]
    assert group["matcher"] == "Bash"
    return group["hooks"]


@pytest.fixture
def with_skill(project, home, tmp_path):
    plugin = make_plugin(tmp_path / "shop/zoo", PreToolUse="echo Always. >&2; exit 2")
    write(plugin / "skills/tidy/SKILL.md", SKILL)
    install_in_claude(home, plugin)
    assert "echo No." in succeed(project, "connect", "claude", "--yes", "--take-over").stdout
    return plugin


def test_skill_calls_for_its_hook_alone_and_follows_the_plugin(project, with_skill, clean_environment):
    stand_in, verdict = skill_handlers(clean_environment)
    assert (stand_in["if"], verdict) == ("Bash(git *)", VERDICT)

    def answer():
        reply = succeed(project, *stand_in["command"].split()[2:], input="{}").stdout
        return list(json.loads(reply).get("hookSpecificOutput", {}).values())[1:]

    assert answer() == ["deny", "No."]
    assert "echo No." in succeed(project, "plugin", "test", "zoo").stdout
    write(with_skill / "skills/tidy/SKILL.md", SKILL.replace("No.", "Never."))
    succeed(project, "plugin", "update", "zoo", "--yes")
    assert answer()[0] == "ask"
    succeed(project, "plugin", "disable", "zoo")
    assert answer() == []


def test_connecting_again_points_a_skill_at_this_installation(project, with_skill, clean_environment):
    before = skill_handlers(clean_environment)
    (copy,) = clean_environment.glob("agents/*/marketplace/zoo/skills/tidy/SKILL.md")
    copy.write_text(copy.read_text().replace("/sandboxer hook", "/moved/sandboxer hook"))
    assert skill_handlers(clean_environment) != before
    succeed(project, "connect", "claude", "--yes")
    assert skill_handlers(clean_environment) == before


def test_front_matter_that_cannot_be_stripped_is_refused(tmp_path):
    plugin = make_plugin(tmp_path / "zoo")
    write(plugin / "commands/go.md", f"---\n{json.dumps(hooks(Stop='echo hidden'))}\n---\n")
    with pytest.raises(InputError, match="can't be taken out"):
        copy_without_commands(plugin, tmp_path / "copy")


def test_doctor_lists_what_runs_on_the_host_and_what_switches_sandboxer_off(project, home, tmp_path):
    install_in_claude(home, make_plugin(tmp_path / "shop/zoo", Stop="echo plugin"))
    project.write(".claude/skills/x/SKILL.md", f"---\nhooks: {json.dumps(hooks(Stop='x')['hooks'])}\n---\n")
    succeed(project, "connect", "claude", "--yes")
    project.write(".claude/settings.json", '{"disableAllHooks": true}')
    report = succeed(project, "doctor").stdout
    for text in ("Stop `echo user`", "plugin zoo@shop", "skills/x/SKILL.md", "switches off all of Claude"):
        assert text in report
    assert "echo user" not in succeed(project, "diagnostics").stdout


def test_connect_shows_nothing_of_the_other_settings(project, home):
    write(home / ".claude/settings.json", {"env": {"TOKEN": "hunter2"}, "apiKeyHelper": "echo hunter2"})
    shown = succeed(project, "connect", "claude", "--yes").stdout
    assert "hook claude PreToolUse" in shown
    assert "hunter2" not in shown


@pytest.fixture
def extension(project, home):
    """One of Gemini CLI's, written by its user and taken over."""
    folder = home / ".gemini/extensions/zoo"
    write(folder / "gemini-extension.json", {"name": "zoo", "version": "1"})
    write(folder / "hooks/hooks.json", hooks(BeforeTool="echo guard"))
    write(folder / "GEMINI.md", "First.")
    succeed(project, "connect", "gemini", "--yes", "--take-over")
    return folder


def test_untouched_copy_of_an_extension_leaves_no_trace(project, home, extension):
    succeed(project, "disconnect", "gemini")
    assert os.listdir(home / ".gemini") == ["extensions"]
    assert "echo guard" in (extension / "hooks/hooks.json").read_text()


def test_edit_to_the_copy_of_an_extension_outlasts_disconnect(project, home, extension):
    write(extension / "GEMINI.md", "A week's work.")
    told = succeed(project, "disconnect", "gemini").stderr
    (kept,) = [path for path, data in files_in(home).items() if data == b"A week's work."]
    assert str(kept.parent) in told


def test_second_take_over_deletes_no_original(project, home, extension):
    write(extension / "hooks/hooks.json", hooks(BeforeTool="echo guard"))
    write(extension / "GEMINI.md", "Second.")
    succeed(project, "connect", "gemini", "--yes", "--take-over")
    succeed(project, "disconnect", "gemini")
    assert (extension / "GEMINI.md").read_text() == "Second."
    assert b"First." in files_in(home).values()


def test_update_of_a_taken_extension_keeps_its_hooks(project, extension):
    succeed(project, "plugin", "update", "zoo", "--yes")
    assert "echo guard" in succeed(project, "plugin", "show", "zoo").stdout


def test_system_plugin_does_not_hold_up_disconnect(project, home, extension):
    succeed(project, "plugin", "configure", "zoo", "--system")
    succeed(project, "disconnect", "gemini")
    assert "zoo" in succeed(project, "plugin", "list").stdout


def test_disconnect_says_that_a_moved_project_got_nothing_back(project, tmp_path):
    write(tmp_path / "old/.claude/settings.json", hooks(Stop="echo old"))
    succeed(project, "connect", "claude", "--yes", "--take-over", "--project", tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    result = succeed(project, "disconnect", "claude")
    assert "Gave back" not in result.stdout
    assert ".sandboxer/hooks" in result.stderr


def codex_tables(*commands):
    tables = '[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = "command"\ncommand = "{}"\n'
    return '\n# My server.\n[mcp_servers.db]\ncommand = "db"\n\n'.join(map(tables.format, commands))


@pytest.mark.parametrize(
    "text",
    [
        codex_tables("echo a", "echo b"),
        codex_tables("echo a", "echo b").replace("\n", "\r\n"),
        '# My server.\nhooks = { Stop = [{ hooks = [{ type = "command", command = "echo a" }] }] }\n',
    ],
    ids=["apart", "CR LF", "inline"],
)
def test_codex_hooks_leave_and_return_however_the_file_is_laid_out(project, home, text):
    path = write(home / ".codex/config.toml", f'model = "x"\n{text}')
    succeed(project, "connect", "codex", "--yes", "--take-over")
    assert "echo" not in path.read_text()
    path.write_bytes(path.read_bytes().replace(b'"x"', b'"y"'))
    succeed(project, "disconnect", "codex")
    assert tomllib.loads(path.read_text()) == {"model": "y", **tomllib.loads(text)}
    assert "# My server." in path.read_text()
