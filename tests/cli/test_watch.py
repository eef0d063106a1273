import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.conversations.talk import added, prepare, run, say
from tests.support import SANDBOXER, wait_until


@contextmanager
def watching(project, *options):
    """Gives a function that returns the changes reported since it was last called."""
    command = [SANDBOXER, "watch", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as process:

        def reported():
            marker = project.root / "~marker"
            marker.write_text(f"{marker.read_text()}." if marker.exists() else ".")
            seen = []
            while (line := json.loads(process.stdout.readline()))["file_path"] != str(marker):
                seen.append((line["change"], line["file_path"].removeprefix(f"{project.root}/")))
            return seen

        try:
            assert "Watching" in process.stderr.readline()
            yield reported
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_each_change_fires_once_however_it_was_made(project):
    for name in ("edited", "renamed over", "deleted", "old/é.txt"):
        project.write(name, "1")
    with watching(project) as reported:
        project.write("edited", "22")
        project.write("draft", "22").rename(project.root / "renamed over")
        (project.root / "deleted").unlink()
        project.write("new/deep/file", "1")
        shutil.move(project.root / "old", project.root / "moved")
        assert sorted(reported()) == [
            ("add", "moved/é.txt"),
            ("add", "new/deep/file"),
            ("change", "edited"),
            ("change", "renamed over"),
            ("unlink", "deleted"),
            ("unlink", "old/é.txt"),
        ]
        project.write("moved/é.txt", "22")
        assert reported() == [("change", "moved/é.txt")]


def test_what_git_ignores_fires_nothing(project):
    project.write(".gitignore", "\ufeff*.log\r\nbuild/\r\n!\r\n")
    project.write("src/.gitignore", "!keep.log\n")
    project.write(".git/info/exclude", "private\n")
    with watching(project) as reported:
        for name in ("a.log", "build/x", "src/a.log", "src/keep.log", ".git/index", "private"):
            project.write(name, "1")
        assert reported() == [("add", "src/keep.log")]
        project.write(".gitignore", "*.tmp\n")
        assert reported() == [("change", ".gitignore")]
        for name in ("a.tmp", "build/x"):
            project.write(name, "22")
        assert reported() == [("change", "build/x")]


@pytest.mark.parametrize("background", [False, True])
def test_hooks_writes_fire_nothing_here_or_under_the_daemon(project, bubblewrap, background):
    formatter = run("FileChanged", "echo . >> src/a; mkdir -p src/b; date +%N > src/b/c", matcher="a|c|tool")
    project.lyna(formatter | {"async": background}, run("PostToolUse", "echo . > src/tool; rm src/a"))
    project.allow("--write", "src")
    with watching(project) as reported:
        for count in (1, 2):
            project.write("src/a", "edit")
            seen = reported()
            wait_until(lambda count=count: len(project.box.runs()) >= count)
            assert {path for _, path in seen + reported()} == {"src/a"}
            assert (project.root / "src/a").read_text() == "edit.\n"
        project.cli("fire", "PostToolUse")
        assert (project.root / "src/tool").exists()
        assert reported() == []
    assert len(project.box.runs()) == 3


def test_with_a_session_the_instructions_reach_its_next_request(project):
    project.lyna(say("FileChanged", "A file changed."))
    with watching(project, "--session", "talk") as reported:
        reported()
    assert added(prepare(project.box.session("talk"))) == ["A file changed."]


def test_a_name_that_is_not_utf8_loses_no_change(project):
    project.write(".gitignore", "old/\n")
    (project.root / "old").mkdir()
    with watching(project) as reported:
        project.write("old/caf\udce9", "1")
        project.write("plain", "1")
        assert reported() == [("add", "plain")]
