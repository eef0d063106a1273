"""`sandboxer fire`, through the installed command and the daemon."""

import json
import signal
import subprocess
import uuid

import pytest

from tests.support import SANDBOXER, host_processes, wait_until


def test_exit_codes_and_the_outcome(backend, project):
    project.claude(
        "PreToolUse", "grep -q -- --force && { echo No force. >&2; exit 2; }; exit 0", matcher="Bash"
    )
    fire = ("fire", "PreToolUse", "--tool", "Bash", "--payload", "-", "--json")
    blocked = project.cli(*fire, input='{"tool_input": {"command": "git push --force"}}')
    outcome = json.loads(blocked.stdout)
    assert (blocked.returncode, outcome["decision"], outcome["reason"]) == (2, "block", "No force.")
    assert outcome["runs"][0]["backend"] == backend
    assert project.cli(*fire, input="{}").returncode == 0
    assert [run["status"] for run in json.loads(project.cli("runs", "--json").stdout)] == ["ok", "blocked"]
    (sandbox,) = json.loads(project.cli("ps", "--json").stdout)
    assert (sandbox["source"], sandbox["runs"]) == ("project", 2)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (("fire",), "Missing argument"),
        (("fire", "PreTolUse"), "Did you mean PreToolUse"),
        (("fire", "Stop", "--nope"), "--nope"),
        (("fire", "Stop", "--payload", "absent.json"), "absent.json"),
        (("fire", "Stop", "--payload", "-"), "line 1"),
        (("fire", "Stop", "--project", "absent"), "not a folder"),
        (("frie",), "frie"),
    ],
)
def test_mistakes_exit_with_1_and_one_message(project, arguments, word):
    result = project.command(*arguments, input="{oops")
    assert (result.returncode, result.stdout) == (1, "")
    assert word in result.stderr
    assert "Traceback" not in result.stderr


def test_each_call_has_its_own_directory_and_environment(project):
    project.write("src/payload.json", '{"prompt": "é"}'.encode("utf-16"))
    project.claude("UserPromptSubmit", "echo $MODE $(basename $PWD) $(jq -r .prompt)")
    project.allow("--env", "MODE")
    first = project.cli(
        "fire",
        "UserPromptSubmit",
        "--payload",
        "payload.json",
        env={"MODE": "fast"},
        cwd=project.root / "src",
    )
    assert "fast src é" in first.stdout
    assert "  project hi" in project.cli("fire", "UserPromptSubmit", "--prompt", "hi").stdout


def test_a_hooks_text_stays_text(backend, project):
    project.write("text", "\x1b]8;;http://a.example\x07[bold]link\x9b31m\u202e\rgone")
    project.claude("UserPromptSubmit", "cat text; cat text >&2", "cat text >&2; exit 2")
    printed = project.cli("fire", "UserPromptSubmit", input=b"")
    run_id = json.loads(project.cli("runs", "--json").stdout)[0]["id"]
    for result in (
        printed,
        project.cli("runs", "show", run_id, input=b""),
        project.cli("runs", "--json", input=b""),
    ):
        text = (result.stdout + result.stderr).decode()
        assert "[bold]link" in text
        assert not set(text) & set("\x1b\x07\x9b\u202e\r")


def test_ctrl_c_ends_the_hook_and_shows_its_output(backend, project):
    marker = str(uuid.uuid4().int % 10**9)
    project.claude("Stop", f"echo so far; setsid sh -c 'trap \"\" TERM; sleep {marker}' & wait")
    with subprocess.Popen(
        [SANDBOXER, "fire", "Stop"], cwd=project.root, stderr=subprocess.PIPE, text=True
    ) as caller:
        wait_until(lambda: host_processes(f"sleep\0{marker}"))
        caller.send_signal(signal.SIGINT)
        assert "so far" in caller.communicate(timeout=20)[1]
    assert caller.returncode == 130
    wait_until(lambda: not host_processes(f"sleep\0{marker}"))
    project.claude("Stop", "true")
    assert " ok " in project.cli("fire", "Stop").stdout


def test_a_long_home_with_spaces_and_accents(backend, project, tmp_path):
    env = {"SANDBOXER_HOME": str(tmp_path / ("état partagé " * 10))}
    project.claude("Stop", "true")
    try:
        assert " ok " in project.cli("fire", "Stop", env=env).stdout
        assert "idle" in project.cli("ps", env=env).stdout
    finally:
        assert "Stopped" in project.cli("stop", env=env).stdout


def test_the_thin_client_imports_nothing_heavy(project):
    project.cli("fire", "Stop")
    lines = project.cli("fire", "Stop", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "sandboxer.daemon.client" in imported
    assert not imported & {"re", "json", "typing", "socket", "typer", "pydantic"}
