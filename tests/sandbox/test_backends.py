"""The behaviour that every backend must have."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kubernetes.cluster import in_pods
from tests.support import Project, host_processes, wait_until

pytestmark = [pytest.mark.usefixtures("every_backend"), pytest.mark.containment]
MIB = 2**20


def test_a_hook_gets_its_payload_and_its_streams_come_back(project):
    run = project.sh("cat; echo trouble >&2; exit 3", payload={"tool_name": "Écrire", "extra": [1]})
    assert json.loads(run.stdout) | {"cwd": ""} == {
        "hook_event_name": "PreToolUse",
        "session_id": "default",
        "transcript_path": "",
        "cwd": "",
        "tool_name": "Écrire",
        "tool_input": {},
        "tool_use_id": "",
        "extra": [1],
    }
    assert (run.status, run.exit_code, run.stderr) == ("error", 3, "trouble\n")


def test_the_workspace_is_live_read_only_and_at_its_own_path(project, tmp_path):
    (tmp_path / "outside").write_text("not for hooks")
    file = project.write("a.txt", "one")
    assert project.sh('pwd; cat "$CLAUDE_PROJECT_DIR/a.txt"').stdout == f"{project.root}\none"
    file.write_text("two")
    assert project.sh(f"cat {file}").stdout == "two"
    for command in ("echo x > a.txt", "touch new", "touch /usr/new", f"cat {tmp_path}/outside"):
        assert project.sh(command).exit_code != 0, command
    assert file.read_text() == "two"
    assert not (project.root / "new").exists()


def test_a_hook_has_the_callers_uid_and_nothing_else_of_theirs(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setenv("CLAUDE_CODE_MESSAGING_TOKEN", "hunter2")
    uid, *first_range = map(int, project.sh("id -u; head -n 1 /proc/self/uid_map").stdout.split())
    if in_pods():
        assert uid >= 1_000_000
    else:  # A rootless engine shows the caller as root.
        assert uid == os.getuid() or (uid, first_range) == (0, [0, os.getuid(), 1])
    assert "hunter2" not in project.sh("env; cat /proc/*/environ").stdout
    assert project.sh("grep CapEff /proc/self/status").stdout.split() == ["CapEff:", "0" * 16]
    interfaces = project.sh("tail -n +3 /proc/net/dev | cut -d: -f1").stdout.split()
    # A pod always has a device. tests/kubernetes shows that it leads nowhere.
    assert set(interfaces) <= {"lo", "sit0", "tunl0", "ip6tnl0", *(["eth0"] if in_pods() else [])}
    assert "lo" in interfaces


def test_home_and_temp_are_private_and_last_between_runs(project, tmp_path):
    assert project.sh('echo kept > "$HOME/state"; echo also > /tmp/state; id -un').stdout == "sandbox\n"
    assert project.sh('cat "$HOME/state" /tmp/state').stdout == "kept\nalso\n"
    (stored,) = project.box._settings.home.glob("sandboxes/*/project/home/state")
    assert stored.stat().st_uid == os.getuid()

    other = Project(tmp_path / "other")
    try:
        assert other.sh('cat "$HOME/state" /tmp/state').stdout == ""
    finally:
        other.close()
    project.close()
    assert project.sh('cat "$HOME/state"').stdout == "kept\n"


def test_large_input_is_ignored_counted_and_copied_without_a_hang(project):
    payload = {"tool_name": "Write", "tool_input": {"content": "x" * 8 * MIB}}
    ignored = project.sh("echo ok", payload=payload)
    assert (ignored.status, ignored.stdout, ignored.stderr) == ("ok", "ok\n", "")

    project.allow("--output", "16MiB")
    counted, copied = project.sh("wc -c", payload=payload), project.sh("cat >&2", payload=payload)
    assert int(counted.stdout) == len(copied.stderr) > 8 * MIB
    assert json.loads(copied.stderr)["tool_input"] == payload["tool_input"]


def test_a_timeout_keeps_the_output_so_far_and_leaves_no_process(project):
    stubborn = "setsid sh -c 'trap \"\" TERM; exec sleep 4711' & trap '' TERM; echo so far; sleep 4712"
    run = project.sh(stubborn, timeout=1)
    assert (run.status, run.stdout, run.exit_code) == ("timeout", "so far\n", None)
    listing = project.sh("cat /proc/[0-9]*/cmdline | tr '\\0' ' '")
    assert listing.status == "ok"
    assert "sleep 471" not in listing.stdout


def test_processes_end_with_their_hook_unless_granted(project):
    start = "setsid sleep 4713 >/dev/null 2>&1 & sleep 0.2"
    look = "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -c 'sleep 471[3]'"
    project.sh(start)
    assert project.sh(look).stdout == "0\n"
    project.allow("--background")
    project.sh(start)
    assert project.sh(look).stdout == "1\n"


def test_one_hooks_end_does_not_take_a_neighbours_detached_child(project):
    patient = (
        "(setsid sh -c 'sleep 0.7; echo survived > /tmp/late' &); until [ -s /tmp/late ]; do sleep 0.05; done"
    )
    project.claude("PreToolUse", {"command": patient, "timeout": 20}, "sleep 0.3")
    assert [run.status for run in project.fire("PreToolUse").runs] == ["ok", "ok"]


def test_concurrent_callers_each_get_their_own_answer(project):
    project.claude("PreToolUse", "cat")
    box = project.box
    with ThreadPoolExecutor(8) as callers:
        outcomes = list(callers.map(lambda n: box.fire("PreToolUse", {"tool_use_id": str(n)}), range(24)))
    assert [json.loads(it.runs[0].stdout)["tool_use_id"] for it in outcomes] == list(map(str, range(24)))


def test_endless_output_is_cut_and_reported(project):
    project.allow("--output", "64k")
    outcome = project.hook("yes")
    assert (outcome.decision, outcome.runs[0].status, len(outcome.runs[0].stdout)) == ("ask", "error", 65536)
    assert "65,536" in outcome.notices[0].text
    assert outcome.notices[0].fix == "sandboxer allow project --output 256KiB"


def test_temp_is_limited(project):
    project.allow("--temp", "4MiB")
    assert project.sh("head -c 2000000 /dev/zero > /tmp/fits").status == "ok"
    if os.environ.get("SANDBOXER_RUNTIME"):
        pytest.skip("this gVisor set-up enforces no limits")
    assert "No space left" in project.sh("head -c 8000000 /dev/zero > /tmp/too-much").stderr


def test_closing_leaves_no_process(project):
    marker = f"{uuid.uuid4().int % 10**9}"
    project.allow("--background")
    project.sh(f"sleep {marker} >/dev/null 2>&1 &")
    if not os.environ.get("SANDBOXER_RUNTIME"):  # gVisor's processes are not the host's.
        wait_until(lambda: host_processes(f"sleep\0{marker}"))
    project.close()
    wait_until(lambda: not host_processes(f"sleep\0{marker}"))


class TestLimits:
    @pytest.fixture(autouse=True)
    def _not_on_gvisor(self, every_backend):
        if every_backend == "gvisor":
            pytest.skip("this gVisor set-up enforces no limits")

    def test_memory(self, project):
        hog = 'perl -e \'$x = "x" x $ARGV[0]; sleep 1; print "held"\' 150000000'
        assert project.sh(hog).stdout == "held"
        project.allow("--memory", "64m")
        outcome = project.hook(hog)
        assert (outcome.decision, outcome.runs[0].status) == ("ask", "out_of_memory")
        assert outcome.notices[0].fix == "sandboxer allow project --memory 128MiB"
        assert project.sh("echo alive").stdout == "alive\n"

    def test_processes(self, project):
        crowd = "for i in $(seq 60); do sleep 0.5 & done; wait; echo all started"
        assert project.sh(crowd).stdout == "all started\n"
        project.allow("--processes", "24")
        outcome = project.hook(crowd)
        assert (outcome.decision, outcome.runs[0].status, outcome.runs[0].stdout) == ("ask", "error", "")
        assert outcome.notices[0].fix == "sandboxer allow project --processes 48"
        assert project.sh("echo alive").stdout == "alive\n"

    def test_cpu(self, project):
        # A busy machine only makes this slower, so the bound can't be missed by chance.
        project.allow("--cpus", "0.2")
        run = project.sh("perl -e '1 while (times)[0] < 0.3'")
        assert run.status == "ok"
        assert run.duration_ms > 1000
