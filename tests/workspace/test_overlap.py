import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandboxer.workspace import copy_access


def test_no_file_is_carried_out_while_another_run_may_be_writing_it(project):
    view = project.access(".")
    copy = project.copy_of(view)
    with view.run() as slow, open(copy / "slow", "w", buffering=1) as file:
        file.write("half\n")
        with view.run():
            (copy / "quick").write_text("done")
        assert project.listing() == []
        file.write("whole\n")
    assert (slow.changed, project.read("slow")) == (["quick", "slow"], "half\nwhole\n")


def test_an_edit_of_a_stale_version_never_covers_one_that_a_later_run_carried_in(project, monkeypatch):
    monkeypatch.setattr(copy_access, "PATIENCE", 0.01)
    project.write("a", "old")
    view = project.access(".")
    copy = project.copy_of(view)
    with view.run() as slow:
        stale = (copy / "a").read_text()
        project.write("a", "newer")
        with view.run():
            assert (copy / "a").read_text() == "newer"
        (copy / "a").write_text(stale.upper())
    assert (project.read("a"), slow.refused[0].path) == ("newer", "a")


def test_parallel_formatters_all_land_their_edits(project):
    view = project.access(".")
    copy = project.copy_of(view)

    def edit_and_format(name):
        for turn in range(20):
            project.write(f"{name}-{turn}", "first")
            view.mounts()
            project.write(f"{name}-{turn}", "second")
            with view.run() as result:
                path = copy / f"{name}-{turn}"
                path.write_text(path.read_text().upper())
            assert result.refused == []

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit_and_format, "abcd"))
    assert [project.read(path) for path in project.listing()] == ["SECOND"] * 80


def test_a_killed_hooks_writes_are_thrown_away(project):
    project.write("a", "whole")
    view = project.access(".")
    ran = project.hook(view, "echo half > a; touch b", discard=True)
    assert (ran.changed, set(ran.refused)) == ([], {"a", "b"})
    with pytest.raises(KeyboardInterrupt), view.run():
        project.sandboxed(view, "touch c")
        raise KeyboardInterrupt
    assert project.hook(view, "cat *").stdout == "whole"
    assert project.listing() == ["a"]


def test_a_background_write_travels_with_the_next_run(project):
    view = project.access(".")
    (project.copy_of(view) / "late").write_text("x")
    assert project.hook(view, "true").changed == ["late"]


def test_two_holders_get_separate_copies_and_a_reused_one_is_reset(project):
    project.write("a")
    first, second = project.access("."), project.access(".")
    copy = project.copy_of(first)
    assert copy != project.copy_of(second)
    inode = (copy / "a").stat().st_ino
    (copy / "leftover").write_text("x")
    first.close()
    third = project.access(".")
    assert project.hook(third, "ls").stdout == "a\n"
    assert (project.copy_of(third) / "a").stat().st_ino == inode
    assert project.listing() == ["a"]


KILLED_BEFORE_RENAME = """
import os, sys
from pathlib import Path
from sandboxer.workspace import Workspace
root, state = map(Path, sys.argv[1:])
access = Workspace(root, state / "scratch").access(state / "copies", (".",), ())
copy = Path(access.mounts()[0].source)
rename = os.rename
os.rename = lambda old, new, **folders: os.kill(os.getpid(), 9) if new == "a" else rename(old, new, **folders)
with access.run():
    (copy / "a").write_text("new")
    (copy / "b").write_text("new")
"""


@pytest.mark.parametrize("other_file_system", [False, True])
def test_a_kill_in_mid_replacement_leaves_nothing_behind(project, other_file_system):
    if other_file_system and not os.path.isdir("/dev/shm"):
        pytest.skip("needs a second file system")
    project.write("a", "old")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if other_file_system else project.state) as state:
        done = subprocess.run([sys.executable, "-c", KILLED_BEFORE_RENAME, project.root, state])
        assert done.returncode == -signal.SIGKILL
        assert len(project.listing()) == 1 + other_file_system
        view = project.workspace.access(Path(state) / "copies", (".",), ())
        with view.run() as result:
            assert os.listdir(project.copy_of(view)) == ["a"]
        view.close()
    assert (result.changed, project.listing(), project.read("a")) == ([], ["a"], "old")


def test_a_formatters_edit_does_not_wait_for_a_long_run_beside_it(project):
    project.write("a", "raw")
    project.write("log", "old")
    view = project.access(".")
    copy = project.copy_of(view)
    with view.run() as slow, open(copy / "log", "wb", buffering=0) as log:
        log.write(b"half")
        (copy / "temporary").write_text("x")
        assert project.hook(view, "sed -i s/raw/formatted/ a").changed == ["a"]
        assert (project.listing(), project.read("a"), project.read("log")) == (
            ["a", "log"],
            "formatted",
            "old",
        )
        (copy / "temporary").unlink()
    assert (slow.changed, slow.refused) == (["log"], [])


def test_no_edit_leaves_early_while_git_is_at_work(project):
    project.write("a", "committed")
    project.commit("a")
    project.write("a", "uncommitted")
    view = project.access(".", ".git")
    with view.run(discard=True):
        project.hook(view, "git -c user.name=hook -c user.email=hook@example.com stash")
        assert project.read("a") == "uncommitted"


def test_a_run_sees_the_users_save_although_an_earlier_edit_still_waits_in_the_copy(project, monkeypatch):
    monkeypatch.setattr(copy_access, "PATIENCE", 0.01)
    project.write("a", "first")
    project.write("part", "only copy")
    view = project.access(".")
    with view.run() as slow:
        project.sandboxed(view, "cat part >> a; rm part")
        project.write("a", "second")
        assert project.hook(view, "cat a").stdout == "second"
    assert (project.read("a"), project.read("part")) == ("second", "only copy")
    assert [refusal.path for refusal in slow.refused] == ["a", "part"]
