import os
import subprocess
from dataclasses import replace

import pytest

from sandboxer.errors import InputError
from tests.dialects.support import BASH, EDIT, PLACES, hook, invocation, stdin


def run(started, folder):
    env = {"PATH": os.environ["PATH"], **started.env}
    return subprocess.run(
        started.argv, env=env, cwd=folder, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("root", ["/plain", "/My Plugins/é", '/it\'s "$(touch x)" `touch y` *'])
@pytest.mark.parametrize(
    "word",
    [
        "${ROOT}/a",
        '"${ROOT}/a"',
        "'${ROOT}/a'",
        '"$(printf %s ${ROOT})/a"',
        "`printf %s ''`${ROOT}/a",
        "$(: \\')${ROOT}/a",
    ],
)
@pytest.mark.parametrize(("dialect", "name"), [("claude", "CLAUDE_PLUGIN_ROOT"), ("gemini", "extensionPath")])
def test_a_plugins_path_stays_one_word_however_it_is_quoted(tmp_path, dialect, name, word, root):
    declared = hook(dialect, "SessionStart", command="# it's\nprintf '<%s>' " + word.replace("ROOT", name))
    assert run(invocation(declared, places=replace(PLACES, plugin=root)), tmp_path) == f"<{root}/a>"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "word", ["$CLAUDE_PROJECT_DIR", *(f"${{CLAUDE_PROJECT_DIR:-{it}}}" for it in (".", "$PWD", "$(pwd)"))]
)
def test_an_unquoted_variable_stays_one_word(tmp_path, word):
    started = invocation(
        hook("lyna", "Stop", command=f"printf '<%s>' {word}"), places=replace(PLACES, project="/a b")
    )
    assert run(started, tmp_path) == "</a b>"


def test_payload_values_never_enter_shell_text(tmp_path):
    declared = hook("gemini", "SessionStart", command="printf %s $GEMINI_SESSION_ID")
    started = invocation(declared, {"session_id": "a  $(touch x)\0"})
    assert "touch" not in started.argv[2]
    assert run(started, tmp_path) == "a  $(touch x)"


def test_bash_runs_only_the_commands_that_need_it(tmp_path):
    assert invocation(hook("claude", "Stop", command="echo a")).argv[0] == "/bin/sh"
    assert run(invocation(hook("claude", "Stop", command="[[ a == a* ]] && echo yes")), tmp_path) == "yes\n"


def test_args_select_exec_form_with_options_as_plain_text():
    declared = hook("claude", "Stop", command="${CLAUDE_PLUGIN_ROOT}/x", args=["${user_config.key}", "$HOME"])
    started = invocation(declared, places=replace(PLACES, options={"key": "a; b"}))
    assert started.argv == ("/plugin/x", "a; b", "$HOME")
    assert started.env["CLAUDE_PLUGIN_OPTION_KEY"] == "a; b"
    with pytest.raises(InputError, match="key has no value"):
        invocation(declared)


@pytest.mark.parametrize(
    ("dialect", "cwd", "names"),
    [
        ("lyna", "/app", "CLAUDE_PROJECT_DIR CLAUDE_PLUGIN_ROOT CLAUDE_PLUGIN_DATA"),
        (
            "claude",
            "/app/src",
            "CLAUDE_PROJECT_DIR CLAUDE_PLUGIN_ROOT CLAUDE_PLUGIN_DATA CLAUDECODE CLAUDE_CODE_SESSION_ID",
        ),
        ("codex", "/app/src", "PLUGIN_ROOT PLUGIN_DATA CLAUDE_PLUGIN_ROOT CLAUDE_PLUGIN_DATA"),
        ("ghast", "/app/src", "PLUGIN_ROOT PLUGIN_DATA"),
        (
            "gemini",
            "/app/src",
            "GEMINI_PROJECT_DIR GEMINI_CWD GEMINI_SESSION_ID GEMINI_PLANS_DIR CLAUDE_PROJECT_DIR",
        ),
        ("cursor", "/plugin", "CURSOR_PROJECT_DIR CLAUDE_PROJECT_DIR CURSOR_PLUGIN_ROOT CURSOR_PLUGIN_DATA"),
        ("copilot", "/app", "PLUGIN_ROOT COPILOT_PLUGIN_ROOT COPILOT_PLUGIN_DATA"),
    ],
)
def test_a_hook_gets_its_own_dialects_folder_and_variables_only(dialect, cwd, names):
    started = invocation(hook(dialect, "SessionStart"))
    assert (started.cwd, set(started.env)) == (cwd, set(names.split()))


def test_copilot_takes_its_entrys_folder_and_variables():
    started = invocation(hook("copilot", "preToolUse", bash="a", cwd="scripts", env={"LEVEL": 1}))
    assert (started.argv, started.cwd, started.env["LEVEL"]) == (("bash", "-c", "a"), "/app/scripts", "1")


@pytest.mark.parametrize(
    ("dialect", "event", "payload", "expected"),
    [
        ("claude", "PreToolUse", BASH, {"hook_event_name": "PreToolUse", **BASH}),
        ("gemini", "BeforeTool", BASH, {"hook_event_name": "BeforeTool", "tool_name": "run_shell_command"}),
        ("gemini", "AfterAgent", {"last_assistant_message": "Done."}, {"prompt_response": "Done."}),
        ("codex", "PreToolUse", EDIT, {"tool_name": "apply_patch", "transcript_path": None}),
        ("cursor", "beforeShellExecution", BASH, {"command": "git push -f", "conversation_id": "default"}),
        ("cursor", "afterFileEdit", EDIT, {"edits": [{"old_string": "x", "new_string": "y"}]}),
        ("cursor", "stop", {"stop_hook_active": True}, {"status": "completed", "loop_count": 1}),
        ("copilot", "preToolUse", EDIT, {"toolArgs": '{"path":"/app/a.py","old_str":"x","new_str":"y"}'}),
        ("copilot", "preToolUse", BASH, {"toolName": "bash", "sessionId": "default"}),
        ("copilot", "PreToolUse", BASH, {"hook_event_name": "PreToolUse", **BASH}),
    ],
)
def test_stdin_is_in_the_hooks_dialect(dialect, event, payload, expected):
    assert expected.items() <= stdin(hook(dialect, event), payload).items()
