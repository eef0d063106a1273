import os
import shutil
import socket
from pathlib import Path

import pytest

from sandboxer.errors import InputError, SandboxError
from sandboxer.workspace import Workspace, access

KEY = "-----BEGIN PRIVATE KEY-----\nabc\n"
pytestmark = pytest.mark.usefixtures("either_watcher")


def test_secrets_are_masked_at_any_depth_outside_dependency_folders(project):
    hidden = {".env", "a/b/.ENV.local", "id_ed25519", "tls/server.pem", ".aws/credentials", ".ssh/work"}
    for path in [
        *hidden,
        "node_modules/x/.env",
        "env/pyvenv.cfg",
        "env/lib/.env",
        "id_ed25519.pub",
        "main.py",
    ]:
        project.write(path, KEY)
    project.write("tls/ca.pem", "-----BEGIN CERTIFICATE-----\n")
    project.write(".npmrc", "//example.com/:_authToken=${TOKEN}\n")
    project.write("web/.npmrc", "//example.com/:_authToken=abc\n")
    assert project.masked(project.access()) == {*hidden, "web/.npmrc"}


def test_a_sandbox_reads_the_tree_but_no_secret_and_cannot_write(project):
    project.write(".env", "secret")
    project.write("a.txt", "plain")
    done = project.sandboxed(project.access(), "cat .env a.txt; touch b || echo x > .env || echo ' refused'")
    assert done.stdout == "plain refused\n"
    assert project.sandboxed(project.access(reveal=(".env",)), "cat .env").stdout == "secret"


def test_the_same_tuple_comes_back_until_a_mask_changes(project):
    project.write(".env")
    view = project.access()
    first = view.mounts()
    project.write("src/new.py")
    assert view.mounts() is first
    (project.root / ".env").unlink()
    project.write(".env", "the inode number may be reused")
    assert view.mounts() != first


def test_new_moved_and_removed_folders_are_followed(project, tmp_path):
    view = project.access()
    assert project.masked(view) == set()
    project.write("a/b/.env")
    assert project.masked(view) == {"a/b/.env"}
    (project.root / "a").rename(project.root / "z")
    project.write("z/b/.env.local")
    project.write("a/b/id_rsa")
    assert project.masked(view) == {"z/b/.env", "z/b/.env.local", "a/b/id_rsa"}
    (project.root / "z").rename(tmp_path / "away")
    shutil.rmtree(project.root / "a")
    project.write("a/b/other")
    assert project.masked(view) == set()
    project.write("a/b/.env")
    assert project.masked(view) == {"a/b/.env"}


def test_a_key_written_into_an_existing_file_is_noticed(project):
    project.write("server.pem", "")
    view = project.access()
    assert project.masked(view) == set()
    project.write("server.pem", KEY)
    assert project.masked(view) == {"server.pem"}


def test_a_replaced_root_is_surveyed_afresh(project):
    view = project.access()
    first = view.mounts()
    project.root.rmdir()
    with pytest.raises(SandboxError, match="can't be read"):
        view.mounts()
    project.write(".env")
    assert view.mounts()[0].target == first[0].target
    assert project.masked(view) == {".env"}


def test_a_secret_made_after_the_event_queue_overflowed_is_masked(project):
    project.write("deep/a")
    view = project.access()
    view.mounts()
    for _ in range(9000):
        os.utime(project.root / "deep/a")
        os.utime(project.root / "deep")
    project.write("deep/.env")
    assert project.masked(view) == {"deep/.env"}


def test_a_link_masks_its_target_only_inside_the_tree(project, tmp_path):
    project.write("conf/values")
    (tmp_path / "outside").write_text("x")
    (project.root / ".env").symlink_to("conf/values")
    (project.root / ".env.out").symlink_to(tmp_path / "outside")
    view = project.access()
    assert project.masked(view) == {"conf/values"}
    first = view.mounts()
    project.write("conf/next")
    (project.root / "conf/next").replace(project.root / "conf/values")
    assert view.mounts() != first
    assert project.masked(project.access(reveal=(".env",))) == set()


def test_sockets_and_fifos_are_masked_even_when_all_is_revealed(project, monkeypatch):
    view = project.access(reveal=(".",))
    view.mounts()
    monkeypatch.chdir(project.root)
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("service")
    assert project.masked(view) == {"pipe", "service"}
    assert project.sandboxed(view, "test -f pipe && test -f service").returncode == 0


def test_too_many_masks_are_refused_until_revealed(project, monkeypatch):
    monkeypatch.setattr(access, "MOST_MASKS", 2)
    for number in range(3):
        project.write(f"fixtures/.env.{number}")
    with pytest.raises(SandboxError, match="the limit is 2"):
        project.access().mounts()
    assert project.masked(project.access(reveal=("fixtures",))) == set()


def test_home_and_the_file_system_root_are_no_workspace(tmp_path):
    for root in (Path("/"), Path.home().resolve()):
        with pytest.raises(InputError, match="home folder"):
            Workspace(root, tmp_path)
