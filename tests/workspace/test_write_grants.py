import mmap
import os
import shutil

import pytest

from sandboxer.errors import SandboxError
from sandboxer.workspace import private_copy, staging, sync

pytestmark = pytest.mark.usefixtures("either_watcher")


def test_edits_travel_both_ways_and_only_inside_the_grant(project):
    for path in ("out/edit", "out/old/gone", "src/main"):
        project.write(path, "one")
    view = project.access("out")
    ran = project.hook(
        view, "sed -i s/one/two/ out/edit src/main; rm -r out/old; mkdir out/a; echo n > out/a/new"
    )
    assert (ran.changed, ran.refused) == (["out/a/new", "out/edit", "out/old/gone"], {})
    assert (project.read("out/edit"), project.read("src/main")) == ("two", "one")
    assert project.listing() == ["out", "out/a", "out/a/new", "out/edit", "src", "src/main"]
    mounts = view.mounts()
    project.write("out/edit", "three")
    (project.root / "out/a").rename(project.root / "out/b")
    ran = project.hook(view, "cat out/edit out/b/new; ls out")
    assert (ran.stdout, ran.changed) == ("threen\nb\nedit\n", [])
    assert view.mounts() is mounts


def test_files_and_folders_can_take_each_others_place(project):
    project.write("was-file")
    project.write("was-folder/a/b")
    ran = project.hook(project.access("."), "rm -r was-*; mkdir was-file; touch was-file/a was-folder")
    assert (project.listing(), ran.refused) == (["was-file", "was-file/a", "was-folder"], {})


@pytest.mark.parametrize("nameless", [True, False])
def test_a_replaced_file_keeps_its_mode_and_its_hard_links_are_left_alone(
    project, tmp_path, monkeypatch, nameless
):
    if not nameless:
        monkeypatch.setattr(staging, "_open_nameless", lambda parent: None)
    project.write("a", "old")
    project.write("script")
    (project.root / "a").chmod(0o664)
    (project.root / "script").chmod(0o640)
    os.link(project.root / "a", tmp_path / "store")
    project.hook(project.access("."), "echo new > a; chmod +x script; umask 0; touch open")
    assert (project.read("a"), (tmp_path / "store").read_text()) == ("new\n", "old")
    modes = {name: (project.root / name).stat().st_mode & 0o7777 for name in project.listing()}
    assert modes == {"a": 0o664, "script": 0o750, "open": 0o644}


def test_mmap_writes_and_edits_that_keep_size_and_time_are_seen(project):
    for name in ("mapped", "sly", "host"):
        project.write(name, "aaaa")

    def edit_slyly(path):
        before = path.stat()
        path.write_text("bbbb")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    view = project.access(".")
    copy = project.copy_of(view)
    edit_slyly(project.root / "host")
    with view.run() as result:
        assert (copy / "host").read_text() == "bbbb"
        edit_slyly(copy / "sly")
        with open(copy / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:] = b"bbbb"
    assert result.changed == ["mapped", "sly"]
    assert project.read("mapped") == project.read("sly") == "bbbb"


@pytest.mark.parametrize("script", ["echo hook > d/a", "rm d/a", "rm -r d", "rm -r d; touch d"])
@pytest.mark.parametrize("through_hard_link", [False, True])
def test_a_newer_host_edit_wins_and_the_copy_follows(project, tmp_path, script, through_hard_link):
    project.write("d/a", "old")
    os.link(project.root / "d/a", tmp_path / "alias")
    view = project.access(".")
    with view.run() as result:
        project.sandboxed(view, script)
        (tmp_path / "alias" if through_hard_link else project.root / "d/a").write_text("host")
    assert (result.changed, project.read("d/a")) == ([], "host")
    assert [(r.path, r.reason.split(":")[0]) for r in result.refused] == [("d/a", "conflict")]
    assert project.hook(view, "cat d/a").stdout == "host"


def test_secrets_never_enter_the_copy_and_outlive_their_folder(project):
    project.write("app/.env", "secret")
    project.write("app/a")
    view = project.access(".")
    copy = project.copy_of(view)
    project.write("app/.env.late", "secret")
    with view.run() as result:
        assert [path.read_text() for path in copy.glob("app/.env*")] == ["", ""]
        shutil.rmtree(copy / "app")
    assert result.changed == ["app/a"]
    assert project.listing() == ["app", "app/.env", "app/.env.late"]
    with view.run() as result:
        (copy / "app/.env").unlink()
        (copy / "app/.env").write_text("overwritten")
    assert (project.read("app/.env"), result.refused[0].path) == ("secret", "app/.env")


def test_a_file_that_becomes_hidden_leaves_the_copy(project):
    project.write(".env", "secret")
    project.commit(".env")
    view = project.access(".")
    assert (project.copy_of(view) / ".env").read_text() == "secret"
    project.git("rm", "--cached", ".env")
    assert (project.copy_of(view) / ".env").read_text() == ""


def test_git_and_dependency_folders_stay_read_only_under_a_grant_of_all(project):
    for path in ("node_modules/a", "web/node_modules/a", "env/pyvenv.cfg"):
        project.write(path, "kept ")
    project.commit()
    project.git("init", "-q", "nested")
    project.git("init", "-q", "--bare", "bare")
    view = project.access(".")
    folders = "node_modules web/node_modules env .git nested/.git bare"
    ran = project.hook(
        view, f"for d in {folders}; do touch $d/x; done; cat web/node_modules/a; git log --format=%s"
    )
    assert ran.stderr.count("Read-only file system") == 6
    assert (ran.stdout, ran.changed, ran.refused) == ("kept Add files\n", [], {})
    assert not list((project.copy_of(view) / "env").iterdir())


def test_moving_the_parent_of_a_mount_point_leaves_it_and_asks_for_a_new_sandbox(project):
    project.write("web/node_modules/a")
    project.write("web/main")
    view = project.access(".")
    before = view.mounts()
    project.hook(view, "mv web moved")
    assert project.listing() == ["moved", "moved/main", "web", "web/node_modules", "web/node_modules/a"]
    assert view.mounts() != before


def test_a_grant_applies_only_while_it_is_a_real_folder(project, tmp_path):
    view = project.access("a/out")
    assert project.hook(view, "mkdir -p a/out").changed == project.listing() == []
    project.write("a/out/x")
    assert project.hook(view, "touch a/out/y").changed == ["a/out/y"]
    before = view.mounts()
    shutil.rmtree(project.root / "a/out")
    (project.root / "a/out").mkdir()
    assert view.mounts() != before
    (project.root / "a/out").rmdir()
    (project.root / "a/out").symlink_to(tmp_path)
    assert not any(mount.writable for mount in view.mounts())


def test_a_replaced_root_gets_a_fresh_copy(project, tmp_path):
    project.write("old")
    view = project.access(".")
    view.mounts()
    project.root.rename(tmp_path / "away")
    project.write("new")
    assert project.hook(view, "ls; touch made").stdout == "new\n"
    assert project.listing() == ["made", "new"]


def test_a_single_file_can_be_granted(project):
    project.write("docs/log", "one")
    ran = project.hook(project.access("docs/log"), "sed -i s/one/two/ docs/log; touch docs/other")
    assert (project.read("docs/log"), ran.refused) == ("two", {"docs/other": "outside the write grant"})


def test_a_hook_cannot_lock_the_sync_out_of_the_copy(project):
    project.write("d/kept")
    ran = project.hook(project.access("."), "echo x > d/new; chmod 0 d/new d .")
    assert (ran.changed, project.listing()) == (["d/new"], ["d", "d/kept", "d/new"])


@pytest.mark.parametrize(
    "script", ["touch a b c d", "touch a; truncate -s 300M b", "touch a; truncate -s 1T b"]
)
def test_a_run_over_the_limits_is_refused_whole(project, monkeypatch, script):
    monkeypatch.setattr(sync, "MOST_FILES_OUT", 3)
    view = project.access(".")
    ran = project.hook(view, script)
    assert "over the limit" in ran.refused["a"]
    assert project.listing() == list(project.copy_of(view).iterdir()) == []


def test_a_grant_too_big_to_copy_is_refused_until_it_shrinks(project, monkeypatch):
    monkeypatch.setattr(private_copy, "MOST_BYTES", 10)
    project.write("big", "x" * 11)
    view = project.access(".")
    with pytest.raises(SandboxError, match="narrower"):
        view.mounts()
    project.write("big", "small")
    assert project.hook(view, "cat big").stdout == "small"


def test_a_rehearsal_reports_and_carries_nothing_out(project):
    project.write("a")
    project.write(".env", "secret")
    project.write("node_modules/a")
    project.commit("a")
    before = project.listing()
    view = project.workspace.rehearsal(project.state / "rehearsal")
    script = "cat .env; echo x > a; git add a; touch node_modules/b; mkdir .claude; cd .claude; "
    script += "touch note settings.json"
    ran = project.hook(view, script)
    assert {"a", ".git/index", ".claude/note"} < set(ran.changed)
    assert (ran.stdout, list(ran.refused)) == ("", [".claude/settings.json"])
    again = project.hook(view, "ls .claude")
    assert (again.stdout, again.changed) == ("note\n", [])
    copy = project.copy_of(view)
    view.close()
    assert (project.listing(), project.read("a"), copy.exists()) == (before, "text", False)
