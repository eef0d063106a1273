"""Input past each limit in docs/limits.md is refused clearly, in less memory than reading it would take."""

import gzip
import os
import resource
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from sandboxer.hooks import Hook
from sandboxer.sources.scripts import named_files

MEMORY = 600 * 2**20
# In one process: a daemon's threads would need address space of their own.
CLI = """
import os, sys
from sandboxer.cli.app import run
from sandboxer.cli.terminal import Terminal
sys.exit(run(sys.argv[1:], Terminal(os.environ, os.getcwd())))
"""


def capped(project, *arguments, stdin=subprocess.DEVNULL):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    done = subprocess.run(
        [sys.executable, "-c", CLI, *map(str, arguments)],
        cwd=project.root,
        env={**os.environ, "MALLOC_ARENA_MAX": "1"},
        stdin=stdin,
        capture_output=True,
        text=True,
        preexec_fn=cap,
    )
    said = done.stdout + done.stderr
    assert done.returncode in (0, 1, 2) and "a bug" not in said and "Traceback" not in said, said[-2000:]
    return done.returncode, said


def huge(project, name):
    os.truncate(path := project.write(name, "{"), 4 * MEMORY)
    return path


def hook_file(project, count=1, **fields):
    project.lyna(*[{"event": "PreToolUse", "command": "true", **fields}] * count)
    return ".lyna_ai/hooks.json"


@pytest.mark.parametrize("name", ["hooks.json", "config.toml"])
def test_a_huge_file(project, name):
    code, said = capped(project, "hooks", "check", huge(project, name))
    assert code == 1
    assert f"{name} is larger than the limit of 4 MiB" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hooks.json", "[" * 2_000_000),
        ("hooks.json", "[" * 66 + "]" * 66),
        ("config.toml", "a = " + "[" * 2_000_000),
        ("config.toml", "a." * 1_000_000 + "a = 1"),
        ("config.toml", "[" + "a." * 1_000_000 + "a]"),
    ],
    ids=["json", "just past", "toml arrays", "dotted keys", "dotted tables"],
)
def test_deep_nesting(project, name, text):
    code, said = capped(project, "hooks", "check", project.write(name, text))
    assert code == 1
    assert f"{name} nests more than 64 levels" in said


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"count": 50_000}, "more than 1,000 entries"),
        ({"command": "x" * 2**17}, "limit of 128 KiB"),
        ({"matcher": "((a{999}){999}){999}"}, "2,000 characters"),
        ({"if": f"Bash({'*a' * 300})"}, "is not a permission rule"),
    ],
    ids=["hooks", "command", "matcher", "if"],
)
def test_too_much_in_a_hook_file(project, fields, words):
    assert words in capped(project, "hooks", "check", hook_file(project, **fields))[1]


def test_a_matcher_that_backtracks(project):
    hook_file(project, matcher="^(a|aa)+$")
    said = capped(project, "fire", "PreToolUse", "--tool", "a" * 80 + "b")[1]
    assert "PreToolUse: ask" in said
    assert "more than 0.25 s" in said


@pytest.mark.parametrize(
    "arguments",
    [
        ("fire", "Stop", "--payload", "-"),
        ("fire", "Stop", "--payload", "input.json"),
        ("request", "--api", "anthropic", "--session", "one"),
    ],
    ids=["stdin", "file", "request"],
)
def test_a_huge_or_deep_payload(project, arguments):
    for make, words in (
        (lambda: huge(project, "input.json"), "67,108,864 bytes"),
        (lambda: project.write("input.json", '{"a":' * 1_000_000), "more than 200 levels"),
    ):
        with make().open() as stdin:
            code, said = capped(project, *arguments, stdin=stdin)
        assert code == 1
        assert words in said


def test_an_archive_that_unpacks_to_too_much(project):
    header = tarfile.TarInfo("zeros")
    header.size = 4 * 2**30
    zeros = gzip.compress(bytes(2**24))
    project.write("bomb.tar.gz", gzip.compress(header.tobuf()) + zeros * 257)
    code, said = capped(project, "plugin", "review", "./bomb.tar.gz")
    assert code == 1
    assert "limit of 512" in said


def test_commands_of_the_largest_size_are_searched_for_scripts(project):
    project.write("guard.sh", "")
    for filler in ("x", "${a:-", "$(git rev-parse --show-toplevel", "a/", "(", "'a' "):
        command = "sh guard.sh " + filler * (130_000 // len(filler))
        hook = Hook("lyna", Path(), "", "Stop", "command", command)
        assert named_files(hook, {}, project.root) == [project.root / "guard.sh"]


def test_policy_keys_that_differ_only_in_spelling_are_refused(project):
    project.write(".sandboxer/policy.toml", 'transcript = "never"\nTranscript = "always"')
    assert "sets transcript twice" in project.hook("true").notices[0].text
