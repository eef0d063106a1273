"""The disk is full, or the database is locked, damaged or deleted."""

import json
import random
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sandboxer.settings import Settings
from sandboxer.store import Store
from tests.faults.rig import has_ended, kill, locked
from tests.support import Project, wait_until


def notices(outcome):
    return " ".join(notice["text"] for notice in outcome["notices"])


def granted():
    with closing(Store(Settings.of_this_process())) as store:
        return [
            name for grant in store.grants.of("project") for name in (*grant.layer.env, *grant.layer.write)
        ]


@pytest.fixture
def home_on_disk(disk, monkeypatch):
    monkeypatch.setenv("SANDBOXER_HOME", str(disk.folder / "state"))
    return disk


def test_a_locked_database_delays_no_answer_and_loses_no_run_even_if_the_daemon_dies(rig):
    rig.works()
    with locked(rig.home):
        rig.works()
        rig.works()
        listed = json.loads(rig.project.cli("runs", "--json").stdout)
        assert [run["id"] for run in listed] == rig.answered[::-1]
        kill(rig.daemon)
    rig.recovers()


def test_a_database_that_cannot_even_be_read_blocks(lone_rig):
    lone_rig.logged()
    with locked(lone_rig.home, "EXCLUSIVE"):
        lone_rig.blocks("state.db is locked by another program")
    lone_rig.recovers()


def test_a_database_damaged_between_daemons_blocks_until_it_is_moved_away(rig):
    rig.home.mkdir(exist_ok=True)
    (rig.home / "state.db").write_bytes(b"not a database" * 1000)
    rig.blocks("state.db is damaged")
    assert (rig.home / "state.db").read_bytes() == b"not a database" * 1000
    (rig.home / "state.db").rename(rig.home / "damaged.db")
    rig.recovers()


def test_a_log_damaged_under_the_daemon_is_reported_and_its_runs_reach_the_next(rig):
    rig.works()
    with closing(sqlite3.connect(rig.home / "state.db")) as connection:
        ((page,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
        # After another writer, the daemon can't go on with the pages that it has in memory.
        connection.executescript("UPDATE revision SET number = number + 1")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with open(rig.home / "state.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    rig.answered.clear()
    outcome = rig.fire()
    assert outcome["runs"][0]["status"] == "ok"
    assert "state.db is damaged" in notices(outcome)
    (rig.home / "state.db").rename(rig.home / "damaged.db")
    time.sleep(1)
    rig.recovers()


def test_on_a_full_disk_guards_still_run_and_are_logged_when_there_is_room(home_on_disk, rig):
    rig.project.allow("--env", "FIRST")
    rig.works()
    home_on_disk.fill()
    outcome = rig.fire()
    assert outcome["runs"][0]["status"] == "ok"
    assert "is full. The run waits in memory" in notices(outcome)
    refused = rig.project.cli("allow", "project", "--env", "SECOND", "--yes")
    assert refused.returncode == 1
    assert "is full" in refused.stderr
    home_on_disk.free()
    time.sleep(1)
    rig.recovers()
    assert granted() == ["FIRST"]


@pytest.mark.parametrize("used", [False, True], ids=["new", "used"])
def test_a_start_on_a_full_disk_blocks(home_on_disk, lone_rig, used):
    if used:
        lone_rig.recovers()
    home_on_disk.fill()
    lone_rig.blocks("is full")
    home_on_disk.free()
    lone_rig.recovers()


def test_a_hook_file_on_a_full_disk_stays_whole(disk):
    project = Project(disk.folder / "project")
    file = project.root / ".lyna_ai" / "hooks.json"
    before = file.read_bytes()
    disk.fill()
    refused = project.command("hooks", "add", "Stop", "--command", "true")
    assert refused.returncode == 1
    assert "No space left" in refused.stderr
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], before)


def test_kills_amid_edits_leave_whole_grants_and_hook_files(lone_rig):
    rig, chance, confirmed = lone_rig, random.Random(6), set()

    def edit(name):
        options = ("--write", f"{name}_A", "--write", f"{name}_B", "--yes")
        if rig.project.cli("allow", "project", *options).returncode == 0:
            confirmed.add(f"{name}_A")
        if rig.project.cli("hooks", "add", "Stop", "--command", f"echo {name}").returncode == 0:
            confirmed.add(f"echo {name}")

    for attempt in range(3):
        rig.project.cli("fire", "SessionEnd")
        edit(f"WARM{attempt}")
        with ThreadPoolExecutor(3) as threads:
            before = len(confirmed)
            edits = threads.map(edit, [f"V{attempt}{number}" for number in range(3)])
            wait_until(lambda before=before: len(confirmed) > before)
            time.sleep(chance.random() / 50)
            kill(rig.daemon)
            list(edits)
    hooks = json.loads((rig.project.root / ".lyna_ai" / "hooks.json").read_text())["hooks"]
    commands, names = [hook["command"] for hook in hooks], granted()
    assert confirmed <= {*commands, *names}
    assert len(commands) == len(set(commands))
    assert sorted(names) == sorted({name[:-1] + end for name in names for end in "AB"})


def test_the_home_is_deleted_during_a_run(rig):
    client, old = rig.begin(), rig.daemon
    shutil.rmtree(rig.home)
    rig.release()
    rig.works(client)
    wait_until(lambda: has_ended(old))
    rig.recovers()


def test_a_program_forgets_the_grants_of_a_deleted_home(project, backend, clean_environment, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    project.write(".env", "hidden")
    for command in ("init --quiet", "remote add origin https://me:hidden@example.com/x"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.claude("PreToolUse", 'echo "[$TOKEN]"; grep -s hidden .env .git/config; touch ~/file')
    project.allow("--env", "TOKEN")
    assert project.fire("PreToolUse").runs[0].stdout == "[secret]\n"
    shutil.rmtree(clean_environment)
    (run,) = project.fire("PreToolUse").runs
    assert (run.status, run.stdout, run.detail) == ("ok", "[]\n", None)
    assert [it["id"] for it in json.loads(project.command("runs", "--json").stdout)] == [run.id]
