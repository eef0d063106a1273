"""Nothing in a request makes the server read or mount its own files, or pass on its environment."""

import base64
import hashlib
import json
import os
import shutil
import sys

import pytest

from sandboxer.dispatch.dependencies import program_folders
from sandboxer.mount import Mount
from sandboxer.team.listing import Listing
from sandboxer.workspace import Workspace
from sandboxer.workspace.tree import Entry
from tests.server.conftest import SERVERS_SECRET


@pytest.fixture
def own_file(team):
    path = team.user_home / "own.sh"
    path.write_text(f"echo {SERVERS_SECRET}\r\n")
    return path


def file(text):
    entry = Entry("file", 0o644, len(text), hashlib.sha256(text.encode()).hexdigest())
    return entry, base64.b64encode(text.encode()).decode()


def fire_raw(team, token, entries, top="/w/app", folder="", **more):
    listing = Listing()
    for path, (entry, _) in entries.items():
        listing.put(path, entry)
    edits = [{"path": path, "new": entry, "data": data} for path, (entry, data) in entries.items()]
    workspace = {
        "machine": os.urandom(4).hex(),
        "top": top,
        "folder": folder,
        "digest": listing.digest,
        "edits": edits,
    }
    body = {"project": "raw", "event": "Stop", "workspace": workspace, **more}
    return team.ask("POST", "/api/fire", token, body)


def link(target):
    return Entry("link", content=target), None


@pytest.mark.parametrize(
    "entries",
    [
        {"../escaped": file("x")},
        {"/absolute": file("x")},
        {"a/./b": file("x")},
        {".claude": link("/etc")},
        {".claude": link("..")},
        {"d": (Entry("folder", 0o755), None), "d/up": link(".."), "out": link("d/up/..")},
        {".git": file("gitdir: /elsewhere/.git")},
        {"fifo": (Entry("special"), None)},
    ],
)
def test_what_could_lead_out_of_a_copy_is_refused(team, ann, entries):
    assert fire_raw(team, ann.token, {"plain": file("x")}).status == 200
    assert fire_raw(team, ann.token, entries).status == 400


def test_nothing_is_written_through_a_link(team, ann):
    entries = {"d": (Entry("folder", 0o755), None), "l": link("d"), "l/x": file("x")}
    listing = fire_raw(team, ann.token, entries).json()["listing"]
    assert sorted(edit["path"] for edit in listing) == ["d", "l"]


@pytest.mark.parametrize(
    "top",
    [
        "/",
        "relative",
        "/w/../etc",
        "/proc/1",
        "/sandboxer/home/x",
        "/usr",
        "/usr/lib/x",
        "/tmp",
        sys.base_prefix,
    ],
)
def test_a_copy_is_never_mounted_over_the_sandboxs_own_folders(team, ann, top):
    assert fire_raw(team, ann.token, {}, top).status == 400


def test_a_project_at_the_servers_own_path_is_still_the_members_copy(team, ann, own_file):
    hooks = json.dumps([{"event": "Stop", "type": "command", "command": "ls -A; cat own.sh"}])
    entries = {".lyna_ai": (Entry("folder", 0o755), None), ".lyna_ai/hooks.json": file(hooks)}
    for top in (team.user_home, team.home):
        (run,) = fire_raw(team, ann.token, entries, str(top)).json()["outcome"]["runs"]
        assert run["stdout"] == ".lyna_ai\n"


def test_paths_in_hooks_links_and_payloads_reach_none_of_the_servers_files(team, ann, own_file):
    (ann.root / "link.sh").symlink_to(own_file)
    show = r"""cat link.sh "$(sed 's/.*"transcript_path":"\([^"]*\).*/\1/')" /sandboxer/transcripts/*/*"""
    # The client is on the same machine here, so it must be kept from sending the file as its own.
    ann.write("../../state/ceiling.toml", "transcript = false")
    outcome = ann.hook(show, payload={"transcript_path": str(own_file), "cwd": str(team.user_home)})
    assert outcome.runs[0].exit_code == 1 and SERVERS_SECRET not in outcome.model_dump_json()
    there, absent = (ann.hook(f"sh {path}").notices[0].text for path in (own_file, f"{own_file}x"))
    assert there == absent.replace(f"{own_file}x", str(own_file))


@pytest.mark.parametrize("name", ["..", "", "a\0b", "x" * 300], ids=["up", "empty", "null", "long"])
def test_a_transcripts_name_tells_nothing_of_the_server(team, ann, name):
    command = "cat /sandboxer/transcripts/*/* # transcript_path"
    hooks = json.dumps([{"event": "Stop", "type": "command", "command": command}])
    entries = {".lyna_ai": (Entry("folder", 0o755), None), ".lyna_ai/hooks.json": file(hooks)}
    sent = {"transcript_path": {"stamp": "1", "data": file("said")[1]}}
    answer = fire_raw(team, ann.token, entries, payload={"transcript_path": f"/t/{name}"}, transcripts=sent)
    assert str(team.home).encode() not in answer.data
    assert answer.json()["outcome"]["runs"][0]["stdout"] == "said"


def test_the_servers_own_hooks_and_git_name_do_not_apply(team, ann):
    (team.user_home / ".lyna_ai").mkdir(exist_ok=True)
    (team.user_home / ".lyna_ai/hooks.json").write_text(
        '[{"event": "PreToolUse", "type": "command", "command": "exit 2"}]'
    )
    (team.user_home / ".gitconfig").write_text("[user]\nname = Operator\n")
    assert ann.sh("git config user.name; true").stdout == ""


def test_a_policy_file_only_asks_and_a_read_is_never_granted(team, ann, admin, own_file):
    for member in (ann, admin):
        member.write(".sandboxer/policy.toml", f'read = ["{own_file}"]\nenv = ["API_KEY"]\nimage = "theirs"')
    assert "nothing for --read" in admin.command("allow", "project", "--requested", "--yes").stderr
    (team.home / "policies").mkdir(exist_ok=True)
    (team.home / "policies/reader.toml").write_text(f'read = ["{own_file}"]')
    admin.allow("--policy", "reader")
    outcome = ann.hook(f"cat {own_file}; env")
    assert "PATH=" in outcome.runs[0].stdout and SERVERS_SECRET not in outcome.model_dump_json()
    assert any("no effect on a team server" in notice.text for notice in outcome.notices)


def test_a_granted_variable_is_the_members_and_is_never_stored(team, join, admin):
    value = f"members-{os.urandom(6).hex()}"
    ann, bob = join("ann", API_KEY=value, UNGRANTED=f"{value}-too"), join("bob")
    command = 'echo "$API_KEY|$UNGRANTED|$SANDBOXER_TOKEN"; sleep 0.6'
    admin.claude("PreToolUse", command)
    admin.allow("--env", "API_KEY", "--env", "SANDBOXER_TOKEN")
    assert ann.sh(command, payload={"tool_input": {"command": f"curl -u {value}"}}).stdout == f"{value}||\n"
    assert bob.sh(command).stdout == "||\n"
    assert value.encode() not in team.stored_bytes()


def test_a_copys_git_config_names_no_file_outside_it(tmp_path):
    (root := tmp_path / "copy" / ".git").mkdir(parents=True)
    (root / "HEAD").touch()
    (root / "config").write_text(f"[include]\npath = {tmp_path}/outside\n")
    (tmp_path / "outside").write_text(f"[core]\nhookspath = {root.parent}/learned\n")
    for boundary, read in ((None, True), (str(root.parent), False)):
        workspace = Workspace(root.parent, tmp_path / "scratch", boundary)
        assert (f"{root.parent}/learned" in workspace.layout().obeyed()) == read
        shutil.rmtree(tmp_path / "scratch")
        assert (f"{root.parent}/learned" in workspace.layout().obeyed()) == read
        workspace.close()


def test_a_link_among_dependencies_tells_nothing_of_the_servers_folders(tmp_path):
    (tmp_path / "bin").symlink_to(tmp_path / "theirs")
    mounts = (Mount(str(tmp_path), "/app/.venv"),)
    before = program_folders(mounts)
    (tmp_path / "theirs").mkdir()
    assert program_folders(mounts) == before


def test_messages_name_the_members_paths_and_not_the_servers(team, ann):
    ann.write(".lyna_ai/hooks.json", "{broken")
    outcome = ann.hook("echo x > src.txt")
    told = outcome.model_dump_json() + ann.box.runs()[0].model_dump_json()
    assert f"{ann.root}/.lyna_ai/hooks.json" in told and str(team.home) not in told
    assert "sandboxer allow project --write ." in told


def test_a_guard_that_lacks_a_program_on_the_server_has_not_agreed(ann):
    assert ann.hook("no-such-program").decision == "ask"
