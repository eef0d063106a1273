"""A run that can be carried out only in part must not cost the user a file or a commit."""

import errno
import os
import shutil

import pytest

from sandboxer.workspace.local_tree import HostTree

GIT = "git -c user.name=hook -c user.email=hook@example.com"


@pytest.fixture
def repository(project):
    project.write("a", "one")
    project.write("b", "one")
    project.commit("a", "b")
    project.git("branch", "other")
    project.write("a", "uncommitted")
    return project


def fail_to_write(monkeypatch, part):
    apply = HostTree.apply

    def failing(tree, change, data):
        if part in change.path and change.new and change.new.kind == "file":
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        apply(tree, change, data)

    monkeypatch.setattr(HostTree, "apply", failing)


def fill_disk(monkeypatch, folder):
    usage = shutil.disk_usage
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda path: usage(path)._replace(free=0) if str(path).startswith(str(folder)) else usage(path),
    )


def refresh_index(project):
    os.utime(project.root / "b", (1, 1))
    project.git("status")


MEANWHILE = {
    "status": refresh_index,
    "switch": lambda project: project.git("switch", "-q", "other"),
    "gc": lambda project: project.git("gc", "-q"),
    "an open commit": lambda project: project.write(".git/index.lock"),
}


@pytest.mark.parametrize("script", ["commit -qam hook", "stash"])
@pytest.mark.parametrize("meanwhile", MEANWHILE)
def test_a_commit_that_meets_the_users_git_is_refused_whole(repository, meanwhile, script):
    view = repository.access(".", ".git")
    with view.run() as result:
        assert repository.sandboxed(view, f"{GIT} {script}").returncode == 0
        MEANWHILE[meanwhile](repository)
    assert result.changed == []
    assert all("on the host" in refusal.reason for refusal in result.refused)
    assert repository.git("status", "--short") == " M a\n"
    assert repository.git("rev-list", "--all", "--reflog", "--count") == "1\n"


def test_staging_that_meets_the_users_git_leaves_the_formatters_edits(repository):
    view = repository.access(".", ".git")
    with view.run() as result:
        repository.sandboxed(view, "echo formatted > a; git add a")
        repository.git("switch", "-q", "other")
    assert (result.changed, repository.git("status", "--short")) == (["a"], " M a\n")


def test_a_fetch_does_not_cost_the_hook_its_commit(repository):
    view = repository.access(".git")
    with view.run() as result:
        repository.sandboxed(view, f"{GIT} commit -qam hook")
        repository.git("fetch", "-q", ".", "other:refs/remotes/origin/other")
    assert (result.refused, repository.git("status", "--short")) == ([], "")


@pytest.mark.parametrize("script", ["gc", "commit -qam hook", "stash"])
def test_nothing_rests_on_an_object_that_could_not_be_written(repository, monkeypatch, script):
    fail_to_write(monkeypatch, "/objects/")
    assert repository.hook(repository.access(".", ".git"), f"{GIT} {script}").changed == []
    repository.git("fsck")
    assert repository.git("status", "--short") == " M a\n"


def test_gc_is_carried_out(repository):
    assert repository.hook(repository.access(".git"), "git gc").refused == {}
    assert repository.git("count-objects").startswith("0 objects")
    repository.git("fsck")


def test_a_stash_in_a_submodule_fails_before_it_takes_the_users_work(repository, open_project):
    outer = open_project("outer")
    outer.git("init", "-q")
    outer.git("submodule", "add", repository.root, "inner")
    outer.write("inner/a", "uncommitted")
    ran = outer.hook(outer.access(".", ".git"), f"git status; {GIT} -C inner stash")
    assert (outer.read("inner/a"), ran.refused) == ("uncommitted", {})


def test_a_file_stays_when_what_was_made_of_it_is_refused(project):
    project.write("notes", "only copy")
    ran = project.hook(project.access("notes"), "gzip notes")
    assert (project.listing(), set(ran.refused)) == (["notes"], {"notes", "notes.gz"})


def test_a_file_stays_when_what_was_made_of_it_cannot_be_written(project, monkeypatch):
    project.write("a.js", "only copy")
    project.write("moved", "other")
    fail_to_write(monkeypatch, "a.ts")
    project.hook(project.access("."), "(cat a.js; echo typed) > a.ts; rm a.js; mv moved new")
    assert project.listing() == ["a.js", "new"]


def test_a_file_that_was_cut_short_by_a_full_disk_is_not_carried_out(project, monkeypatch):
    project.write("a", "whole")
    fill_disk(monkeypatch, project.state)
    ran = project.hook(project.access("."), ": > a")
    assert project.read("a") == "whole"
    assert "disk" in ran.refused["a"]


def test_a_full_project_takes_no_writes_but_can_be_cleaned(project, monkeypatch):
    project.write("a", "only copy")
    fill_disk(monkeypatch, project.root)
    view = project.access(".")
    assert project.hook(view, "mv a t; mkdir a; mv t a/index").changed == []
    assert project.hook(view, "rm a").changed == ["a"]


@pytest.mark.parametrize("killed_first", [True, False])
def test_a_killed_hooks_half_written_file_does_not_travel_with_its_neighbours_edits(project, killed_first):
    project.write("a", "whole")
    view = project.access(".")
    copy = project.copy_of(view)
    if killed_first:
        with view.run() as last:
            with view.run(discard=True):
                (copy / "a").write_text("half")
            (copy / "b").write_text("done")
    else:
        with view.run(discard=True) as last, open(copy / "a", "wb", buffering=0) as file:
            file.write(b"half")
            with view.run():
                (copy / "b").write_text("done")
    assert (last.changed, [refusal.path for refusal in last.refused]) == (["b"], ["a"])
    assert project.read("a") == "whole"


def test_a_file_that_the_user_made_private_stays_so_when_a_hook_moves_it(project):
    project.write("a")
    view = project.access(".")
    project.hook(view, "true")
    (project.root / "a").chmod(0o600)
    project.hook(view, "mv a b")
    assert (project.root / "b").stat().st_mode & 0o777 == 0o600
