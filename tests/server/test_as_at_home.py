"""To git, and to a hook, the server's copy looks as the member's checkout does."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from sandboxer.documents import write_atomically
from sandboxer.mount import Mount
from sandboxer.workspace import Workspace
from sandboxer.workspace.links import stand_ins_file

LINKS = "readlink absolute out sub/climbing sub/deep/winding node_modules/bin/tool"
LOOK = f"git status --short; git diff; {LINKS}; cat absolute; echo end"


def at_home(member, command):
    return subprocess.run(["sh", "-c", command], cwd=member.root, capture_output=True, text=True).stdout


@pytest.fixture
def linked(ann):
    ann.write("sub/deep/a.txt", "text\n")
    ann.write("node_modules/bin/other", "")
    for name, target in {
        "node_modules/bin/tool": "/usr/bin/env",
        "absolute": ann.root / "sub/deep/a.txt",
        "out": "/usr/bin/env",
        "sub/climbing": "../../elsewhere",
        "sub/deep/winding": "../deep/../deep/a.txt",
    }.items():
        (ann.root / name).symlink_to(target)
    ann.write(".gitignore", ".claude/")
    ann.commit_all()
    return ann


@pytest.mark.parametrize("folder", ["node_modules", "lib/site-packages", "environment", "vendor"])
def test_a_dependency_folder_travels_while_git_tracks_something_in_it(ann, team, folder):
    marker, look = f"private-{os.urandom(6).hex()}", "git status --short -uall; git diff"
    ann.write(".gitignore", ".claude/\n*.log")
    for name in ("m/kept.js", "m/edited.js", "pyvenv.cfg" if folder == "environment" else "other"):
        ann.write(f"{folder}/{name}", "first\n")
    ann.commit_all()
    assert ann.sh(f"{look}; cat {folder}/m/kept.js").stdout == "first\n"
    ann.write(f"{folder}/m/edited.js", "second\n")
    ann.write(f"{folder}/m/new.js", "")
    ann.write(f"{folder}/m/build.log", marker)
    assert ann.sh(look).stdout == at_home(ann, look) != ""
    ann.write(f"{folder}/m/.env", marker)
    ann.sh("true")
    assert marker.encode() not in team.stored_bytes()
    ann.git("rm", "-rqf", "--cached", folder)
    assert ann.sh(f"test -e {folder}").exit_code == (folder != "vendor")


@pytest.mark.parametrize("grant", [None, "sub/deep", "."])
def test_links_have_their_own_targets(linked, admin, grant):
    if grant:
        admin.allow("--write", grant)
    assert linked.sh(LOOK).stdout == at_home(linked, LOOK)
    (linked.root / "out").unlink()
    (linked.root / "out").symlink_to("/usr/bin/true")
    linked.write("sub/deep/a.txt", "edited\n")
    assert linked.sh(LOOK).stdout == at_home(linked, LOOK)
    run = linked.sh("touch sub/deep/made; touch made")
    assert (run.changed, run.refused) == (["made", "sub/deep/made"][{None: 2, ".": 0}.get(grant, 1) :], [])


def test_a_link_that_comes_later_has_its_own_target_on_every_backend(backend, new_server, join):
    names = ("SANDBOXER_BACKEND", "SANDBOXER_IMAGE")
    ann = join("ann", "admin", new_server(**{it: os.environ[it] for it in names if it in os.environ}).ready())
    assert ann.sh("readlink out").stdout == ""
    (ann.root / "out").symlink_to("/nowhere")
    assert ann.sh("readlink out").stdout == "/nowhere\n"
    ann.write(".sandboxer/policy.toml", '[setup]\ncommand = "echo set > vendor/up"\nfolders = ["vendor"]')
    ann.allow("--requested")
    assert ann.sh("readlink out; cat vendor/up").stdout == "/nowhere\nset\n"


def test_a_hook_that_commits_everything_commits_only_what_changed(linked, admin):
    admin.allow("--write", ".git")
    linked.write("new.txt", "")
    outcome = linked.hook("git add -A; git -c user.name=H -c user.email=h@example.com commit -qm Second")
    assert outcome.notices == []
    assert linked.git("show", "--name-status", "--format=%s").split() == ["Second", "A", "new.txt"]


def test_a_hook_can_remove_or_replace_such_a_link(linked, admin):
    admin.allow("--write", ".")
    assert linked.hook("rm out; ln -sfn sub absolute").notices == []
    assert linked.sh(LINKS).stdout == at_home(linked, LINKS)
    assert at_home(linked, "readlink out absolute") == "sub\n"


def test_the_server_itself_follows_no_link_out_of_a_copy(linked, team):
    (own := team.user_home / "own.json").write_text('[{"event": "Stop", "command": "echo the server"}]')
    (linked.root / ".lyna_ai/hooks.json").unlink()
    (linked.root / ".lyna_ai/hooks.json").symlink_to(own)
    run = linked.sh("readlink .lyna_ai/hooks.json; cat .lyna_ai/hooks.json", event="Stop")
    assert (run.stdout, run.exit_code) == (f"{own}\n", 1)


@pytest.mark.parametrize("path", ["sub", "sub/deep", ".git", "vendor"])
def test_no_true_link_takes_the_place_of_a_folder_that_a_starting_sandbox_may_mount(tmp_path, path):
    def relink(*paths):
        for name in paths:
            (top / name).symlink_to("held")
        write_atomically(
            Path(stand_ins_file(str(top))),
            json.dumps({it: ["held", "/true"] for it in ("link", *paths)}).encode(),
        )
        return Path(access.mounts()[0].source)

    top = tmp_path / "tree"
    for folder in ("sub/deep", ".git", "vendor"):
        (top / folder).mkdir(parents=True)
    with (
        closing(Workspace(top, tmp_path / "scratch", str(top))) as workspace,
        closing(workspace.access(tmp_path / "copies", ("sub/deep",), relink=True)) as access,
    ):
        access.reserve([Mount("/installed", f"{top}/vendor")])
        relink("link")
        shutil.rmtree(top / path)
        copy = relink(path)
        assert os.readlink(copy / "link") == "/true"
        assert not (copy / path).is_symlink() or os.readlink(copy / path) == "held"
