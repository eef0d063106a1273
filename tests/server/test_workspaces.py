"""What travels between a member's checkout and the server's copy, in each direction."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer import Sandboxer
from sandboxer.remote.sending import Sender
from tests.server.conftest import SHOW_TRANSCRIPT
from tests.support import SANDBOXER

FILES = "find . -path ./.git -prune -o ! -type d -print | sort"


def files_of(member):
    return {line[2:] for line in member.sh(FILES).stdout.splitlines()} - {
        ".claude/settings.json",
        ".lyna_ai/hooks.json",
    }


def test_each_member_has_their_own_copy_at_their_own_path(join):
    for member in (join("ann"), join("bob")):
        member.write("src/a.txt", member.name)
        run = member.sh('pwd; echo "$CLAUDE_PROJECT_DIR"; cat src/a.txt; ls "$HOME"; touch "$HOME/mine"')
        assert run.stdout.split() == [str(member.root), str(member.root), member.name]


def test_a_guard_blocks_on_every_backend(backend, new_server, join):
    server = new_server(
        **{
            name: value
            for name, value in os.environ.items()
            if name in ("SANDBOXER_BACKEND", "SANDBOXER_IMAGE")
        }
    )
    ann = join("ann", server=server.ready())
    ann.write("guard.sh", "grep -q force && cat why.txt >&2 && exit 2; exit 0")
    ann.write("why.txt", "No force.")
    outcome = ann.hook(
        "sh guard.sh", payload={"tool_name": "Bash", "tool_input": {"command": "push --force"}}
    )
    assert (outcome.decision, outcome.reason, outcome.runs[0].backend) == ("block", "No force.", backend)


def test_edits_moves_and_deletions_arrive_with_the_next_event(ann):
    odd = os.fsdecode(b"caf\xe9 100%.txt")
    ann.write("a/b/old.txt", "1")
    ann.write("gone/x", "1")
    ann.write(odd, "odd")
    assert ann.sh("cat caf*").stdout == "odd"
    (ann.root / odd).unlink()
    (ann.root / "a").rename(ann.root / "c")
    (ann.root / "gone/x").unlink()
    (ann.root / "gone").rmdir()
    ann.write("gone", "#!/bin/sh\necho now a script", 0o755)
    (ann.root / "link").symlink_to(ann.root / "c/b/old.txt")
    assert files_of(ann) == {"c/b/old.txt", "gone", "link"}
    assert ann.sh("./gone; cat link").stdout == "now a script\n1"


@pytest.mark.parametrize("seconds", [-3600, 10**10], ids=["1969", "2286"])
def test_a_file_of_any_date_travels(ann, seconds):
    os.utime(ann.write("dated", "text"), (seconds, seconds))
    assert ann.sh("cat dated").stdout == "text"


def test_only_changes_travel_even_from_a_new_process(ann, team):
    for number in range(700):
        ann.write(f"src/{number % 7}/{number}.txt", str(number))
    ann.write("big.bin", os.urandom(5 * 2**20))
    assert ann.sh("find src -type f | wc -l; wc -c < big.bin").stdout.split() == ["700", str(5 * 2**20)]
    (copy,) = (path for path in team.home.glob("workspaces/*/*/tree/big.bin"))
    before = {path: path.stat().st_ino for path in copy.parent.rglob("*.*") if path.is_file()}
    ann.close()
    ann.write("src/0/0.txt", "edited")
    assert ann.fire("PreToolUse").runs[0].status == "ok"
    assert [path.name for path, inode in before.items() if path.stat().st_ino != inode] == ["0.txt"]


def test_secrets_and_ignored_files_never_leave_the_machine(ann, team):
    marker = f"private-{os.urandom(6).hex()}"
    ann.write(".gitignore", "build/\n*.log\n.claude/\n")
    ann.write("kept.log", "tracked though ignored")
    ann.commit_all()
    ann.git("add", "-f", "kept.log")
    ann.git("remote", "add", "origin", f"https://ann:{marker}@example.com/acme/app.git")
    ann.git("config", "core.excludesFile", ann.write("../ignore", "notes.txt\n"))
    for name in (
        ".env",
        "deep/.env.local",
        "build/out",
        "x.log",
        "node_modules/m/i.js",
        ".claude/history",
        "notes.txt",
    ):
        ann.write(name, marker)
    ann.write(".npmrc", f"_authToken={marker}")
    ann.write(".claude/rule.local.md", "rule")
    ann.write(".claude/settings.local.json", json.dumps({"env": {"KEY": marker}, "model": "m"}))
    assert files_of(ann) == {".gitignore", "kept.log", ".claude/rule.local.md", ".claude/settings.local.json"}
    run = ann.sh("git log --format=%s; git status --short; git remote get-url origin")
    assert run.stdout.splitlines() == [
        "First",
        "A  kept.log",
        *run.stdout.splitlines()[2:-1],
        "https://example.com/acme/app.git",
    ]
    assert marker.encode() not in team.stored_bytes()


def test_a_change_of_the_ignore_rules_holds_at_once(ann):
    ann.write("sub/a.txt", "")
    assert files_of(ann) == {"sub/a.txt"}
    ann.write("sub/.gitignore", "*")
    ann.write("sub/b.txt", "")
    assert files_of(ann) == set()
    (ann.root / "sub/.gitignore").unlink()
    assert files_of(ann) == {"sub/a.txt", "sub/b.txt"}


def test_a_worktree_and_a_sub_folder_have_their_git_metadata(ann):
    ann.write(
        "pkg/.lyna_ai/hooks.json",
        json.dumps(
            [{"event": "Stop", "type": "command", "command": "pwd; ls ..; git branch --show-current"}]
        ),
    )
    ann.commit_all()
    ann.git("worktree", "add", "-qb", "feature", other := ann.root.with_name("other"))
    with Sandboxer(other / "pkg", environ=ann.environ) as box:
        assert box.fire("Stop").runs[0].stdout.split() == [str(other / "pkg"), "pkg", "feature"]


def test_a_hook_file_that_links_out_is_not_skipped_in_silence(ann):
    ann.write("../dotfiles/settings.json", "{}")
    (ann.root / ".claude").symlink_to("../dotfiles")
    assert ".claude is a link out of the project" in ann.fire("PreToolUse").notices[0].text


def test_a_file_that_never_stands_still_holds_up_no_event(ann):
    log, done = ann.write("busy.txt", ""), threading.Event()
    ann.claude("PreToolUse", "true")

    def scribble():
        while not done.wait(0.0005):
            log.write_text(str(time.time()))

    with ThreadPoolExecutor(4) as threads:
        threads.submit(scribble)
        try:
            outcomes = list(threads.map(lambda _: ann.fire("PreToolUse"), range(30)))
        finally:
            done.set()
    assert [it.reason for it in outcomes if it.decision != "proceed"] == []


def test_granted_writes_come_back_and_protected_ones_do_not(ann, admin):
    admin.allow("--write", ".")
    ann.write("src/a.txt", "old")
    ann.write("src/gone.txt", "")
    run = ann.sh(
        "echo new > src/a.txt; rm src/gone.txt; mkdir -p n/e; echo w > n/e/w; "
        "echo x > .envrc; ln -s /etc/passwd l"
    )
    assert run.changed == ["n/e/w", "src/a.txt", "src/gone.txt"]
    assert [it.path for it in run.refused] == [".envrc", "l"]
    assert (ann.root / "src/a.txt").read_text() == "new\n"
    assert sorted(os.listdir(ann.root)) == [".claude", ".lyna_ai", "n", "src"]
    assert files_of(ann) == {"n/e/w", "src/a.txt"}


def test_a_write_never_goes_over_a_newer_local_edit(ann, admin):
    admin.allow("--write", "src")
    ann.write("src/a.txt", "old")
    ann.claude("Stop", f"{ann.hold}; echo hook > src/a.txt")
    with ThreadPoolExecutor(1) as threads, ann.holding_hooks() as held:
        running = threads.submit(ann.fire, "Stop")
        held()
        ann.write("src/a.txt", "mine")
    outcome = running.result()
    assert outcome.runs[0].changed == [] and "conflict" in outcome.runs[0].refused[0].reason
    assert "not kept here" in outcome.notices[0].text
    assert (ann.root / "src/a.txt").read_text() == ann.sh("cat src/a.txt").stdout == "mine"


def test_a_hooks_ignored_state_lasts_but_the_members_edit_of_it_stays_home(ann, admin):
    admin.allow("--write", ".state")
    ann.write(".gitignore", ".state/")
    count = "echo x >> .state/n; wc -l < .state/n"
    assert [ann.sh(count).stdout.strip() for _ in range(2)] == ["1", "2"]
    ann.close()
    assert ann.sh(count).stdout.strip() == "3"
    assert (ann.root / ".state/n").read_text() == "x\n" * 3
    ann.write(".state/n", "private")
    assert ann.sh("ls .state").stdout == ""


def test_the_set_up_command_installs_dependencies_on_the_server(ann, admin):
    admin.allow("--setup", "echo theirs > node_modules/m")
    ann.write("package.json", "{}")
    ann.write("node_modules/m", "mine")
    assert [ann.sh("cat node_modules/m").stdout for _ in range(2)] == ["theirs\n"] * 2


def test_a_transcript_travels_only_for_a_hook_that_reads_it(ann, team):
    marker = os.urandom(8).hex()
    transcript = ann.write("../talk.jsonl", marker)
    payload = {"transcript_path": str(transcript)}
    assert ann.sh("true", payload=payload).status == "ok"
    assert marker.encode() not in team.stored_bytes()
    for text in (marker, f"{marker} and more", "rewritten"):
        transcript.write_text(text)
        assert ann.sh(SHOW_TRANSCRIPT, payload=payload).stdout == text


def test_a_request_that_was_overtaken_does_not_put_an_older_version_back(ann, monkeypatch):
    ann.sh("true")
    file, snapshot = ann.write("file", "half"), Sender.snapshot

    def overtaken(*arguments):
        monkeypatch.setattr(Sender, "snapshot", snapshot)
        older = snapshot(*arguments)
        file.write_text("whole")
        ann.fire("PreToolUse")
        return older

    monkeypatch.setattr(Sender, "snapshot", overtaken)
    assert ann.sh("cat file").stdout == "whole"


def test_writes_of_overlapping_events_all_arrive(ann, admin):
    admin.allow("--write", "src")
    ann.claude("PostToolUse", r"""f=$(sed 's/.*"file_path":"\([^"]*\).*/\1/'); sed -i s/old/new/ "$f" """)

    def edit(number):
        return ann.fire("PostToolUse", tool_input={"file_path": str(ann.write(f"src/{number}", "old"))})

    with ThreadPoolExecutor(4) as threads:
        assert not any(outcome.notices for outcome in threads.map(edit, range(30)))
    assert [path.read_text() for path in ann.root.glob("src/*")] == ["new"] * 30


def test_a_hooks_commit_comes_back(ann, admin):
    admin.allow("--write", ".git")
    ann.commit_all()
    outcome = ann.hook("git -c user.name=H -c user.email=h@example.com commit -q --allow-empty -m Second")
    assert outcome.notices == [] and ann.git("log", "--format=%s").split() == ["Second", "First"]


def test_watch_does_not_fire_for_a_hooks_own_write(ann, admin):
    admin.allow("--write", "src")
    ann.write("src/a", "")
    ann.lyna({"event": "FileChanged", "command": "echo x >> src/log"})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [SANDBOXER, "watch", "--json"], cwd=ann.root, env=os.environ | ann.environ, **pipes
    ) as watch:
        try:
            watch.stderr.readline()
            for name in ("a", "b"):
                path = ann.write(f"src/{name}", "edited")
                assert json.loads(watch.stdout.readline())["file_path"] == str(path)
                time.sleep(0.6)
        finally:
            watch.terminate()
