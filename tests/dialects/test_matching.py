import pytest

from sandboxer.errors import InputError
from tests.dialects.support import hook, matches


@pytest.mark.parametrize(
    ("dialect", "event", "matcher", "tool", "expected"),
    [
        ("claude", "PreToolUse", "*", "Bash", True),
        ("claude", "PreToolUse", "Edit", "NotebookEdit", False),
        ("claude", "PreToolUse", "edit", "Edit", False),
        ("claude", "PreToolUse", "Write, Edit", "Edit", True),
        ("claude", "PreToolUse", "Edit.*", "NotebookEdit", True),
        ("claude", "PreToolUse", "^(?!Read$)(?<name>.+)", "Read", False),
        ("claude", "PreToolUse", "Task", "Agent", True),
        ("claude", "Stop", "anything", "", True),
        ("lyna", "PostToolUse", "Edit|Write", "Bash", False),
        ("codex", "PreToolUse", "apply_patch", "Write", True),
        ("codex", "PreToolUse", "Edit", "Write", True),
        ("codex", "PreToolUse", "mcp__my-db", "mcp__my-db__query", True),
        ("gemini", "BeforeTool", "shell", "Bash", True),
        ("gemini", "BeforeTool", "mcp_db_.*", "mcp__db__query", True),
        ("gemini", "BeforeTool", "write_file", "Edit", False),
        ("cursor", "preToolUse", "Shell", "Bash", True),
        ("cursor", "beforeShellExecution", "", "Read", False),
        ("cursor", "beforeShellExecution", "^git", "Bash", True),
        ("cursor", "beforeShellExecution", "curl", "Bash", False),
        ("cursor", "beforeMCPExecution", "", "Bash", False),
        ("cursor", "afterFileEdit", "", "Write", True),
        ("copilot", "preToolUse", "bas", "Bash", False),
        ("copilot", "preToolUse", "edit|bash", "Bash", True),
        ("copilot", "PreToolUse", "Bash", "Bash", True),
    ],
)
def test_a_matcher_follows_its_dialect(dialect, event, matcher, tool, expected):
    payload = {"tool_name": tool, "tool_input": {"command": "git push"}}
    assert matches(hook(dialect, event, matcher=matcher), payload) is expected


def test_a_changed_file_is_matched_by_its_base_name():
    declared = hook("claude", "FileChanged", matcher=".envrc|a+b.txt")
    assert matches(declared, {"file_path": "/app/a+b.txt"})
    assert not matches(declared, {"file_path": "/app/.envrc/other"})


@pytest.mark.parametrize(
    "matcher",
    ["((a{1000}){1000}){1000}", "(" * 40 + "a" + ")+" * 40, "(" * 900 + ")" * 900, "a{99999999999}"],
)
def test_a_pattern_that_would_explode_is_never_compiled(matcher):
    with pytest.raises(InputError, match="too large"):
        matches(hook("claude", "PreToolUse", matcher=matcher), {"tool_name": "a"})


def test_a_pattern_that_backtracks_without_end_is_stopped():
    with pytest.raises(InputError, match="took more than"):
        matches(hook("claude", "PreToolUse", matcher="^(a|aa|a)+$"), {"tool_name": "a" * 80 + "!"})


@pytest.mark.parametrize(
    ("rule", "command", "expected"),
    [
        ("Bash", "ls", True),
        ("Bash(git *)", "git", True),
        ("Bash(git *)", "gitk", False),
        ("Bash(git *)", "echo 'a; git push'", False),
        ("Bash(git *)", "echo $(git log)", True),
        ("Bash(git *)", 'echo "`git log`"', True),
        ("Bash(git *)", "echo $(date)", False),
        ("Bash(git push:*)", "npm test && A='b c' git  push -f", True),
        ("Bash(git push:*)", "if true; then timeout 5 git 'push'; fi", True),
        ("Bash(git push:*)", "# it's\ngit push # it's", True),
        ("Bash(git push:*)", "git status", False),
        ("Bash(git push *)", "echo $(date)", True),
        ("Bash(git push *)", "echo 'unclosed", True),
        ("Bash(npm test)", "npm test -- x", False),
        ("Edit(*)", "ls", False),
        ("Bash(npm test)", "npm test > log 2>&1", True),
        ("Bash(git * --force)", "git push 'a;b' --force # c", True),
        ("Bash(git *)", "G=git; $G push", True),
        ("Bash(git *)", "$'git' push", True),
        ("Bash(git *)", "$HOME/bin/tool > git", False),
        ("Bash(rm *)", "sudo docker rm web", False),
        ("Bash(rm *)", "cat > notes <<END\nit's * so\nEND", False),
    ],
)
def test_if_tests_every_subcommand(rule, command, expected):
    payload = {"tool_name": "Bash", "tool_input": {"command": command}}
    assert matches(hook("claude", "PreToolUse", **{"if": rule}), payload) is expected


@pytest.mark.parametrize(
    ("rule", "path", "expected"),
    [
        ("Edit(*.ts)", "/app/a/b.ts", True),
        ("Edit(*.{ts,tsx})", "/app/b.tsx", True),
        ("Edit(*.ts)", "/app/b.py", False),
        ("Edit(src/**)", "/app/lib/../src/a/b", True),
        ("Edit(src/**)", "/app/lib/src/b", False),
        ("Edit(**/src/**)", "/app/lib/src/b", True),
        ("Edit(/docs/*.md)", "/app/docs/a.md", True),
        ("Edit(//etc/**)", "/etc/hosts", True),
        ("Edit(/src/**)", "//app/src/a", True),
    ],
)
def test_if_tests_paths_as_gitignore_does(rule, path, expected):
    payload = {"tool_name": "Write", "tool_input": {"file_path": path}}
    assert matches(hook("claude", "PreToolUse", **{"if": rule}), payload) is expected


@pytest.mark.parametrize(
    "command",
    [
        ">/dev/null git push",
        "git 2>&1 &>log push",
        "# a \\\ngit push",
        "echo \\\\\ngit \\\npush",
        "sudo -u me /usr/bin/git push",
        "bash -lc 'cd x; git push'",
        "eval 'git push'",
        "timeout -s KILL 5 git push",
        "function f { git push; }; f",
        "A+=1 git push",
        "A=1 " * 60 + "git push",
        "{git,push}",
    ],
)
def test_no_spelling_of_a_command_gets_past_if(command):
    payload = {"tool_name": "Bash", "tool_input": {"command": command}}
    assert matches(hook("claude", "PreToolUse", **{"if": "Bash(git push *)"}), payload)


def test_changing_folder_takes_no_file_out_of_if():
    payload = {"tool_name": "Write", "tool_input": {"file_path": "../src/a"}, "cwd": "/app/docs"}
    assert matches(hook("claude", "PreToolUse", **{"if": "Edit(src/**)"}), payload)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"url": "https://BAD.test.:8443/x"}, True),
        ({"url": "https://good.test/bad.test"}, False),
        ({"url": "https://bad.test\\@good.test"}, True),
        ({"url": "https://b%61d.test"}, True),
        ({"prompt": "Read https://bad.test"}, True),
    ],
)
def test_if_runs_the_hook_unless_the_host_is_plainly_another(arguments, expected):
    payload = {"tool_name": "WebFetch", "tool_input": arguments}
    assert matches(hook("claude", "PreToolUse", **{"if": "WebFetch(domain:bad.test)"}), payload) is expected
