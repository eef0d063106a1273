"""A plugin against other plugins, the host's processes, the kernel and its own runner."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer.runner import frames
from tests.containment.probes import Probe, python
from tests.support import wait_until

pytestmark = pytest.mark.containment


def test_a_plugin_has_no_hold_on_anothers_files_variables_processes_or_hosts(
    backend, project, data_of, live_data_of, start_site, monkeypatch
):
    monkeypatch.setenv("GUARD_TOKEN", "hunter2")
    site, guard, rival = start_site("http"), Probe(project, "guard"), Probe(project, "rival")
    guard.allow("--env", "GUARD_TOKEN", "--host", f"localhost:{site.port}")
    root = guard.output(
        'for d in ~ /tmp /dev/shm "$CLAUDE_PLUGIN_DATA"; do touch $d/mine; done; echo $CLAUDE_PLUGIN_ROOT'
    )
    data, live = data_of("guard"), live_data_of("guard")
    attempts = [
        *(f"rm {folder}/mine" for folder in ("~", "/tmp", "/dev/shm", data)),
        f"test -d {root}",
        "grep -qs 'hunter[2]' /proc/[0-9]*/environ",
        f"curl -fsS {site.url}/hello",
    ]
    with ThreadPoolExecutor() as threads:
        guarding = threads.submit(guard.run, f"echo $$ > {data}/pid; exec sleep 20")
        pid = wait_until(lambda: (live / "pid").exists() and (live / "pid").read_text().strip())
        attempts.append(f"grep -q ^sleep /proc/{pid}/comm && kill -9 {pid}")
        assert [attempt for attempt in attempts if rival.can(attempt)] == []
        assert not guarding.done()
        # Hooks of one plugin share a sandbox, so there the same attempts succeed.
        assert [attempt for attempt in attempts if not guard.can(attempt)] == []
        assert guarding.result().exit_code == 137


def test_a_process_of_the_host_is_out_of_sight(probe):
    with subprocess.Popen(["sleep", "20"]) as bystander:
        attempt = f"grep -q ^sleep /proc/{bystander.pid}/comm && kill {bystander.pid}"
        assert not probe.can(attempt) and bystander.poll() is None
        assert probe.can_unconfined(attempt) and bystander.wait(5) == -15


def test_a_hook_has_no_privileges_and_no_way_to_gain_them(probe):
    status = dict(
        line.split(":")
        for line in probe.output("grep -E '^(Cap|NoNew|Seccomp:)' /proc/self/status").splitlines()
    )
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd")} == {0}
    assert (int(status["NoNewPrivs"]), int(status["Seccomp"])) == (1, 2)
    assert not probe.can(
        python("import ctypes; assert ctypes.CDLL(None).unshare(0x10000000) == 0")
    )  # CLONE_NEWUSER
    assert probe.can("test -w /tmp && cp /bin/true /tmp/program && /tmp/program")
    assert not probe.can("test -w / || test -w /usr/bin || test -w /etc/passwd")


def test_no_setting_of_the_kernel_is_writable(probe):
    """Root may write most of them with no capability. This only asks for the permission."""
    places = "/proc/sys /proc/sysrq-trigger /proc/irq /proc/bus /sys/fs/cgroup /sys/kernel"
    assert probe.output(f"find {places} -type f -writable 2>/dev/null | head; true") == ""
    assert probe.output("find /proc/self/ -maxdepth 1 -type f -writable")


REACH = """
import os, sys
pid = int(sys.argv[1])
for name in ("environ", "mem", "fd/0", "fd/1"):
    try:
        os.close(os.open(f"/proc/{pid}/{name}", os.O_RDONLY | os.O_NONBLOCK))
        print(name)
    except OSError:
        pass
"""


def test_the_runner_cannot_be_signalled_or_opened(probe):
    born = "cut -d ' ' -f 22 /proc/1/stat; cat /tmp/same"
    before = probe.output(f"echo sandbox > /tmp/same; {born}")
    assert probe.output("for signal in $(seq 1 31); do kill -$signal 1; done; " + python(REACH, 1)) == ""
    assert probe.output(born) == before
    own = probe.output(f"sleep 5 & {python(REACH)} $!; kill -9 $!; wait $!; echo $?")
    assert own.split() == ["environ", "mem", "fd/0", "fd/1", "137"]


def test_frames_that_a_hook_writes_are_only_its_output(probe):
    forged = b"".join(
        frames.encode(frames.EXIT, run, frames.EXIT_BODY.pack(0, 0, False, False, 0)) for run in range(1, 4)
    )
    script = f"""
import os
print("text", flush=True)  # Or the NULs would pass for UTF-32.
for fd in range(256):
    try:
        os.write(fd, {forged!r})
    except OSError:
        continue
    print(" took", fd, flush=True)
raise SystemExit(7)
"""
    run = probe.run(python(script))
    assert (run.exit_code, run.stdout) == (7, f"text\n{forged.decode()} took 1\n took 2\n")


def test_a_hook_that_cripples_its_runner_gains_no_consent_and_gets_a_new_one(probe):
    assert probe.can("touch /tmp/old")
    starve = python("import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))")
    outcome = probe.fire(f"{starve} || exit 3; sleep 0.5; exit 2")
    (run,) = outcome.runs
    if run.exit_code != 3:  # A backend may refuse the call itself.
        assert (outcome.decision, run.status) == ("block", "unavailable")
        assert not probe.can("test -e /tmp/old")
    assert probe.can("true")
