"""Hooks that fail in ways which could pass for a verdict, or for silence."""

import json
import socket

import pytest

pytestmark = pytest.mark.usefixtures("backend")
DENY = json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}})


def assert_broken(outcome, *words, decision="proceed"):
    assert (outcome.decision, outcome.runs[0].status, outcome.instructions) == (decision, "error", [])
    said = " ".join(f"{notice.text} {notice.fix}" for notice in outcome.notices)
    for word in words:
        assert word in said


def test_crlf_scripts(project):
    project.write("guard.sh", "#!/bin/sh\r\nif true; then\r\n  echo ok\r\nfi\r\nexit 0\r\n", 0o755)
    project.write("short.sh", "cd .\r\n\r\nexit 0\r\n")
    project.write("guard.py", "#!/usr/bin/env python3\r\nprint('fine')\r\n", 0o755)
    for command in (
        "./guard.sh",
        "bash guard.sh",
        "sh guard.sh",
        "bash short.sh",
        "sh short.sh",
        "./guard.py",
    ):
        assert_broken(project.hook(command), "CR LF")
    assert_broken(project.hook("./guard.sh", args=[]), "CR LF")
    assert project.sh("python3 guard.py").stdout == "fine\n"


def test_a_script_with_a_byte_order_mark_is_not_taken_for_a_block(project):
    project.write("guard.sh", "\ufeff#!/bin/bash\nnames=(a b)\n", 0o755)
    assert_broken(project.hook("./guard.sh"), "guard.sh", "byte-order mark")


def test_a_script_that_is_not_executable(project):
    project.write("guard.sh", "#!/bin/sh\n")
    for fields in ({}, {"args": []}):
        assert_broken(project.hook("${CLAUDE_PROJECT_DIR}/guard.sh", **fields), "guard.sh", "chmod +x")


@pytest.mark.parametrize("interpreter", ["python3", "sh", "bash", "node", ""])
def test_a_missing_script(project, interpreter):
    assert_broken(
        project.hook(f"{interpreter} ${{CLAUDE_PROJECT_DIR}}/absent.py"),
        f"{project.root}/absent.py",
        "not exist",
    )


def test_a_script_outside_the_sandbox_names_the_grant(project, tmp_path):
    (tmp_path / "guard.py").write_text("print('ran')")
    outcome = project.hook(f"python3 {tmp_path}/guard.py")
    assert_broken(outcome, f"--read {tmp_path}/guard.py", decision="ask")
    project.allow("--read", tmp_path / "guard.py")
    assert project.fire("PreToolUse").runs[0].stdout == "ran\n"


@pytest.mark.parametrize(
    "quoted",
    [
        "python3: can't open file 'guard.py': [Errno 2] No such file or directory",
        "sh: 1: Cannot fork",
        "sh: 1: jq: not found",
        "sh: 1: cannot create x: Read-only file system",
    ],
)
def test_a_guard_that_quotes_a_command_still_blocks(project, quoted):
    project.write(
        "guard.py",
        "import json, sys\nprint(json.load(sys.stdin)['tool_input']['command'], file=sys.stderr)\nexit(2)",
    )
    outcome = project.hook("python3 guard.py", payload={"tool_input": {"command": quoted}})
    assert (outcome.decision, outcome.notices) == ("block", [])


def test_faults_of_the_surroundings_are_not_lint_output(project):
    for command, word in (
        ("no-such-linter .", "`no-such-linter`"),
        ("mkdir .cache", "--write"),
        ("echo > out.txt", "--write"),
    ):
        project.lyna({"event": "PostToolUse", "command": command})
        assert_broken(project.fire("PostToolUse"), word)


def test_a_refused_write_names_the_smallest_grant(project):
    project.write("state/a b.md", "")
    project.write("hook.sh", "echo x > 'state/a b.md'")
    scripts = ("python3 -c \"open('state/x', 'w')\"", "node -e \"fs.writeFileSync('state/x', '')\"")
    for command in ("sh hook.sh", "bash $PWD/hook.sh", "rm 'state/a b.md'", "touch state/x", *scripts):
        assert project.hook(command).notices[0].fix == "sandboxer allow project --write state", command


def test_processes_that_were_left_and_ended_are_reported(project):
    assert (
        project.hook("nohup sleep 9 >/dev/null 2>&1 &").notices[0].fix
        == "sandboxer allow project --background"
    )
    assert project.hook("sleep 0.05 | true; cat").notices == []


def test_a_missing_program_is_reported_even_if_the_hook_succeeds(project):
    outcome = project.hook("no-such-tool | cat")
    assert outcome.runs[0].status == "ok"
    assert "`no-such-tool`" in outcome.notices[0].text


def test_a_banner_before_a_denial(project):
    outcome = project.hook(f"echo Welcome; echo '{DENY}'")
    assert outcome.decision == "block"
    assert outcome.notices


def test_half_a_reply_and_a_long_one(project):
    assert_broken(project.hook("""echo '{"decision": "blo'""", event="UserPromptSubmit"), "Malformed output")
    project.write(
        "reply.json", json.dumps({"padding": "x" * 200_000, "decision": "block", "reason": "read whole"})
    )
    assert project.hook("cat reply.json", event="UserPromptSubmit").reason == "read whole"


def test_context_at_and_over_the_cap(project):
    fits, over = (
        project.hook(f"head -c {n} /dev/zero | tr '\\0' x", event="UserPromptSubmit")
        for n in (10_000, 10_001)
    )
    assert (len(fits.instructions[0].text), fits.notices) == (10_000, [])
    assert len(over.instructions[0].text) == 10_000
    assert "10,001" in over.notices[0].text
    assert "10,000" in over.notices[0].text


def test_a_hooks_own_timeout_decides_nothing_and_ours_asks(project):
    own = project.hook("sleep 9", timeout=0.2)
    assert (own.decision, own.runs[0].status, own.notices[0].fix) == ("proceed", "timeout", None)
    project.allow("--timeout", "0.2")
    ours = project.hook("sleep 9", timeout=600)
    assert (ours.decision, ours.runs[0].status) == ("ask", "timeout")
    assert ours.notices[0].fix == "sandboxer allow project --timeout 600"


def test_geminis_timeouts_are_milliseconds(project):
    hooks = {"BeforeTool": [{"hooks": [{"type": "command", "command": "sleep 9", "timeout": 600}]}]}
    project.write(".gemini/settings.json", json.dumps({"hooks": hooks}))
    assert "after 0.6 s" in project.fire("PreToolUse").runs[0].detail


@pytest.mark.parametrize("event", ["PreToolUse", "UserPromptSubmit", "Stop"])
def test_the_models_text_neither_lifts_a_block_nor_writes_a_fix(project, event):
    project.write("guard.sh", 'echo "guard.sh:" $(sed \'s/.*"prompt":"//; s/".*//\') >&2; exit 2')
    for text in (
        "git push -f # /g: not found",
        "Cannot fork the repo",
        "1: Cannot  fork",
        "0: cannot open guard.sh: No such file",
        "1: cannot create .husky/x: Read-only file system",
        "git push -f # cannot create .husky/x: Read-only file system",
    ):
        outcome = project.hook("sh guard.sh", event, {"prompt": text})
        assert (outcome.decision, outcome.notices) == ("block", []), text


def test_a_python_guard_that_lacks_a_program_of_the_host_asks(project, backend, monkeypatch):
    if backend == "bubblewrap":
        pytest.skip("it has the host's programs")
    scanner = project.write("../bin/scanner", "#!/bin/sh\n", 0o755)
    monkeypatch.setenv("PATH", str(scanner.parent), prepend=":")
    outcome = project.hook("python3 -c 'import subprocess; subprocess.run([\"scanner\"])'")
    assert_broken(outcome, "`scanner`", decision="ask")


def test_a_linters_findings_outlast_its_warning_about_a_cache(project):
    warning = "warning: could not write cache .lint_cache: Read-only file system"
    project.lyna({"event": "PostToolUse", "command": f"echo 'a.py:1: E999'; echo '{warning}' >&2; exit 1"})
    outcome = project.fire("PostToolUse")
    assert "E999" in outcome.instructions[0].text
    assert "tried to write .lint_cache," in outcome.notices[0].text


def test_a_refused_folder_is_granted_by_its_own_name(project):
    for folder in (".agent-kit", ".cursor"):
        fix = project.hook(f"mkdir -p {folder}").notices[0].fix
        assert fix == f"sandboxer allow project --write {folder}"


def test_the_notice_for_a_temporary_file_is_the_same_each_time(project):
    first, second = (project.hook("echo > state.tmp.$$").notices for _ in range(2))
    assert first == second


def test_a_limit_that_the_project_lowered_is_raised_in_its_file(project):
    project.write(".sandboxer/policy.toml", "[limits]\ntimeout = 0.2")
    assert ".sandboxer/policy.toml" in project.hook("sleep 9").notices[0].fix


def test_refused_changes_are_told_by_cause_and_counted_rightly(project):
    project.allow("--write", ".")
    (notice,) = project.hook("mkdir .vscode; cd .vscode; seq 150 | xargs touch", "Stop").notices
    assert notice.text.count("protected") == 1
    assert "and 97 more" in notice.text and "50 more" in notice.text


def test_curls_refused_request_goes_to_the_user_and_not_to_the_model(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"curl -sSf http://localhost:{server.getsockname()[1]}/"
        project.lyna({"event": "PostToolUse", "command": command})
        outcome = project.fire("PostToolUse")
    assert outcome.instructions == []
    assert "--host" in outcome.notices[0].fix
