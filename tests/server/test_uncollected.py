"""What `async` hooks leave on the server reaches the member, or the member hears why not."""

import re
import shutil
import signal
import tracemalloc
from pathlib import Path

import pytest

from sandboxer.remote.connection import Connection, Unreachable
from tests.support import wait_until

EDIT = "echo hook > out/a.txt; mv out/old out/new; mkdir out/d; echo deep > out/d/f"
BEFORE = {"a.txt": "old", "old": "moved"}
AFTER = {"a.txt": "hook\n", "new": "moved", "d/f": "deep\n"}


@pytest.fixture
def server(new_server):
    return new_server(SANDBOXER_MEMBER_WORKSPACES="2", SANDBOXER_DRAIN_SECONDS="1").ready()


@pytest.fixture
def ann(join, server):
    made = join("ann", "admin", server)
    made.allow("--write", "out")
    for name, text in BEFORE.items():
        made.write(f"out/{name}", text)
    return made


def files(member):
    out = member.root / "out"
    return {str(it.relative_to(out)): it.read_text() for it in out.rglob("*") if it.is_file()}


def told(member):
    return " ".join(notice.text for notice in member.fire("Notification").notices)


def fire_in(member, project):
    body = {
        "event": "Stop",
        "project": project,
        "workspace": {"machine": "m", "top": "/w", "digest": "0" * 64},
    }
    assert member.server.ask("POST", "/api/fire", member.token, body).status == 200


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["drained", "killed"])
def test_writes_arrive_after_restarts(server, ann, how):
    ann.leave_writes(EDIT)
    for _ in range(2):
        server.restart(how)
    assert (files(ann), told(ann), files(ann)) == (BEFORE, "", AFTER)
    ann.write("out/a.txt", "old")
    assert told(ann) == ""
    server.restart(how)
    assert (told(ann), files(ann)) == ("", AFTER | {"a.txt": "old"})


@pytest.mark.parametrize("new_client", [False, True])
def test_after_a_restart_a_write_still_gives_way_to_a_newer_edit(server, ann, new_client):
    ann.leave_writes(EDIT)
    server.restart()
    ann.write("out/a.txt", "mine")
    if new_client:
        ann.close()
    assert "'out/a.txt' (conflict" in told(ann)
    assert files(ann) == AFTER | {"a.txt": "mine"}


def test_a_write_that_gave_way_does_not_hide_the_next_hooks(ann):
    ann.leave_writes(EDIT)
    ann.write("out/a.txt", "mine")
    outcome = ann.hook("echo ' too' >> out/a.txt")
    assert "'out/a.txt' (conflict" in outcome.notices[0].text and files(ann)["a.txt"] == "mine too\n"
    assert (outcome.runs[0].changed, outcome.runs[0].refused) == (["out/a.txt"], [])


def test_a_copy_with_writes_is_evicted_last_and_their_loss_is_told_once(ann):
    ann.leave_writes(EDIT)
    for project in ("second", "third"):
        fire_in(ann, project)
    assert (told(ann), files(ann)) == ("", AFTER)

    ann.leave_writes("echo again > out/a.txt")
    ann.server.environ["SANDBOXER_MEMBER_WORKSPACES"] = "1"
    ann.server.restart()
    fire_in(ann, "fourth")
    assert "were lost" in (text := told(ann)) and "'out/a.txt'" in text
    assert (told(ann), files(ann)) == ("", AFTER)


@pytest.mark.parametrize("damage", ["out/new", ""], ids=["one file", "the copy"])
def test_a_damaged_copy_costs_the_member_no_file(server, ann, damage):
    ann.leave_writes(EDIT)
    server.stop()
    (tree,) = server.home.glob("workspaces/*/*/tree")
    (tree / damage).write_text("") if damage else shutil.rmtree(tree)
    server.start()
    assert "'out/new'" in told(ann) and files(ann) == BEFORE


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["drained", "killed"])
def test_a_hook_that_a_restart_cuts_short_is_reported(server, ann, how):
    ann.hook("echo half > out/a.txt; sleep 60", "Stop", **{"async": True})
    wait_until(ann.box.runs)
    server.restart(how)
    assert "`async` Stop hook did not finish" in told(ann)
    assert (told(ann), files(ann)) == ("", BEFORE)


def test_a_command_that_runs_no_hook_passes_the_news_on(server, ann):
    ann.leave_writes(EDIT)
    ann.write("out/a.txt", "mine")
    assert "'out/a.txt' (conflict" in ann.command("policy", "show").stderr


def lose_next_answer(member):
    """The server gives it in full, and the client never reads it."""
    real = Connection._answer

    def lose(*arguments):
        real(*arguments)
        raise Unreachable("The line went dead.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "_answer", lose)
        assert "went dead" in told(member)


@pytest.mark.parametrize("restart", [False, True])
def test_writes_in_an_answer_that_never_arrives_come_with_the_next(server, ann, restart):
    ann.leave_writes(EDIT)
    lose_next_answer(ann)
    if restart:
        ann.close()
        server.restart(signal.SIGKILL)
    assert (files(ann), told(ann), files(ann)) == (BEFORE, "", AFTER)
    ann.close()
    ann.write("out/a.txt", "old")
    assert (told(ann), files(ann)) == ("", AFTER | {"a.txt": "old"})
    assert not [*server.home.glob("uncollected/*"), *server.home.glob("workspaces/*/*/outbox/*")]


@pytest.mark.parametrize("edit_first", [False, True])
def test_a_write_that_comes_again_gives_way_to_a_newer_edit_and_says_so(ann, edit_first):
    ann.leave_writes(EDIT)
    steps = [lambda: lose_next_answer(ann), lambda: ann.write("out/a.txt", "mine")]
    for step in reversed(steps) if edit_first else steps:
        step()
    assert "'out/a.txt' (conflict" in told(ann)
    assert (told(ann), files(ann)) == ("", AFTER | {"a.txt": "mine"})


def test_writes_whose_receipt_is_lost_are_not_made_twice(ann, monkeypatch):
    ann.leave_writes(EDIT)
    monkeypatch.setattr(Connection, "tell", lambda *_: None)
    assert (told(ann), files(ann)) == ("", AFTER)
    ann.write("out/a.txt", "old")
    assert (told(ann), files(ann)) == ("", AFTER | {"a.txt": "old"})


def test_large_writes_that_cannot_be_fetched_come_with_the_next_event(ann, monkeypatch):
    def fail(*_):
        raise Unreachable("The line went dead.")

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "fetch", fail)
        outcome = ann.hook(f"{EDIT}; head -c 2000000 /dev/zero > out/large")
    assert outcome.decision == "proceed" and "went dead" in outcome.notices[0].text and files(ann) == BEFORE
    assert (told(ann), files(ann)) == ("", AFTER | {"large": "\0" * 2000000})


def test_a_large_write_is_held_in_memory_on_neither_side(server, ann):
    def peak():
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10
        )

    size = 48 << 20
    ann.sh("echo warm > out/a.txt")
    before = peak()
    tracemalloc.start()
    try:
        ann.sh(f"head -c {size} /dev/zero > out/large")
        ours = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (ann.root / "out/large").stat().st_size == size
    assert (peak() - before < size / 2, ours < size / 2) == (True, True)


def test_a_commit_that_waits_gives_way_whole_to_the_members_use_of_git(ann):
    ann.allow("--write", ".git")
    ann.commit_all()
    ann.leave_writes("git add -A; git -c user.name=H -c user.email=h@example.com commit -qm Second")
    ann.git("add", ann.write("mine", ""))
    assert "git was used" in told(ann) and ann.git("log", "--format=%s") == "First\n"
