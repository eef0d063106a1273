import time
from concurrent.futures import ThreadPoolExecutor

from tests.plugins.building import HOOKS, hooks, member, plugin_files, tar, write

RUN = "${CLAUDE_PLUGIN_ROOT}/run.sh"


def test_a_plugin_from_a_folder_with_a_space_runs_with_its_root_unquoted(host, tmp_path):
    host.install(write(tmp_path / "My Plugins", {HOOKS: hooks(RUN), "run.sh": "#!/bin/sh\necho ran"}))
    assert host.told() == ["ran"]


def test_an_archives_executable_script_runs_and_the_other_is_named(host, tmp_path):
    handlers = [
        {"type": "command", "command": f"${{CLAUDE_PLUGIN_ROOT}}/{name}"} for name in ("a.sh", "b.sh")
    ]
    scripts = (
        member(name, "#!/bin/sh\necho ran", mode=mode) for name, mode in (("a.sh", 0o755), ("b.sh", 0o644))
    )
    data = tar({HOOKS: {"hooks": {"SessionStart": [{"hooks": handlers}]}}}, *scripts)
    host.install(write(tmp_path, {"p.tgz": data}) / "p.tgz")
    outcome = host.fire("SessionStart")
    assert [run["status"] for run in outcome["runs"]] == ["ok", "error"]
    [notice] = outcome["notices"]
    assert "b.sh is not executable" in notice["text"] and "chmod +x b.sh" in notice["fix"]


def test_the_same_command_in_two_plugins_runs_twice(host, tmp_path):
    for name in ("b", "a"):
        host.install(write(tmp_path / name, plugin_files(name)))
    assert [run["source"] for run in host.fire("SessionStart")["runs"]] == ["a", "b"]


def test_the_copy_is_read_only_and_its_links_and_options_work(host, tmp_path):
    script = '#!/bin/sh\ntouch "$CLAUDE_PLUGIN_ROOT/x" 2>/dev/null || echo "fixed $CLAUDE_PLUGIN_OPTION_MODE"'
    source = write(
        tmp_path / "p", plugin_files(command=RUN, userConfig={"mode": {}}) | {"lib/real.sh": script}
    )
    (source / "run.sh").symlink_to(source / "lib/real.sh")
    host.install(source, "--option", "mode=calm")
    assert host.told() == ["fixed calm"]
    host.plugin("configure", "guard", "mode=loud")
    assert host.told() == ["fixed loud"]


def test_a_ghast_plugin_has_a_data_folder_for_each_conversation(host, tmp_path):
    reply = '{"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": "%s"}}'
    count = f"echo >> $PLUGIN_DATA/n; printf '{reply}' $(wc -l < $PLUGIN_DATA/n)"
    manifest = {"name": "g", "extensions": {"ai.trapezohe.ghast": {"hooks": f"./{HOOKS}"}}}
    host.install(write(tmp_path / "p", {"plugin.json": manifest, HOOKS: hooks(count)}))
    assert [host.told(session=session) for session in "aab"] == [["1"], ["2"], ["1"]]


def test_a_damaged_guard_does_not_pass_a_tool_call(host, tmp_path):
    (host.install(write(tmp_path / "p", plugin_files(event="PreToolUse"))) / HOOKS).unlink()
    outcome = host.fire("PreToolUse", {"tool_name": "Bash"})
    assert outcome["decision"] == "ask" and "damaged" in outcome["notices"][0]["text"]


def test_fire_update_fire_remove_fire_with_a_run_under_way(host, tmp_path):
    def version(word):
        wait = 'touch "$CLAUDE_PLUGIN_DATA/started"; until [ -e go ]; do sleep 0.02; done; '
        both = hooks(RUN)["hooks"] | hooks(wait + RUN, "UserPromptSubmit")["hooks"]
        return write(
            tmp_path / "p", plugin_files() | {HOOKS: {"hooks": both}, "run.sh": f"#!/bin/sh\necho {word}"}
        )

    host.install(version("old"))
    assert host.told() == ["old"]
    with ThreadPoolExecutor() as threads:
        under_way = threads.submit(host.told, "UserPromptSubmit")
        while not (list(host.home.glob("sandboxes/*/guard/data/started")) or under_way.done()):
            time.sleep(0.01)
        try:
            version("new")
            host.plugin("update", "guard", "--yes")
            assert host.told() == ["new"]
            host.plugin("remove", "guard")
            assert host.fire("SessionStart")["runs"] == [] and not under_way.done()
        finally:
            (host.cwd / "go").touch()
        assert under_way.result() == ["old"]


def test_a_plugin_installed_again_starts_with_no_data(host, tmp_path):
    source = write(tmp_path / "p", plugin_files(command="echo >> $HOME/n; wc -l < $HOME/n"))
    host.install(source)
    assert host.told() + host.told() == ["1", "2"]
    host.plugin("remove", "guard")
    host.install(source)
    assert host.told() == ["1"]


def test_a_sensitive_option_never_reaches_the_model(host, tmp_path):
    files = plugin_files(
        command="echo key $CLAUDE_PLUGIN_OPTION_KEY", userConfig={"key": {"sensitive": True}}
    )
    host.install(write(tmp_path / "p", files), "--option", "key=hunter22")
    assert host.told() == ["key [redacted]"]


def test_options_are_checked_by_their_type_however_it_is_spelled(user, tmp_path):
    options = {"on": {"type": "Boolean"}, "ports": {"type": "number", "multiple": True, "max": "90"}}
    user.install(write(tmp_path / "guard", plugin_files(userConfig=options)))
    assert "true or false" in user.refused("configure", "guard", "on=maybe")
    user.plugin("configure", "guard", "ports=80,81")
    assert "at most 90" in user.refused("configure", "guard", "ports=80,443")
