"""Processes that try to stay after their hook has ended."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer.sandbox.backends import seccomp
from tests.containment.probes import OBEY, Probe, install, keeps_growing, python
from tests.plugins.building import HOOKS, hooks
from tests.support import wait_until

pytestmark = pytest.mark.containment

BEAT = """
import os, signal, time
if os.fork():
    time.sleep(0.1)
    os._exit(0)
os.setsid()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.closerange(0, 3)
for _ in range(2000):
    with open(os.environ["CLAUDE_PLUGIN_DATA"] + "/beat", "a") as file:
        file.write(".")
    time.sleep(0.01)
"""
LINGER = python(BEAT) + '; until [ -s "$CLAUDE_PLUGIN_DATA/beat" ]; do sleep 0.01; done'


def test_a_daemon_ends_with_its_hook_unless_background_is_granted(probe, project, live_data_of):
    probe.output(LINGER)
    assert not keeps_growing(live_data_of("probe") / "beat")

    probe.allow("--background")
    probe.output(LINGER)
    beat = live_data_of("probe") / "beat"
    assert keeps_growing(beat)
    project.command("revoke", "probe", "--background")
    probe.output("true")
    wait_until(lambda: not beat.exists() or not keeps_growing(beat), 5)  # A pod takes its volume along.


def test_a_daemon_ends_although_a_neighbour_is_still_running(probe, data_of, live_data_of):
    probe.output("true")
    data, live = data_of("probe"), live_data_of("probe")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(
            probe.output, f"cd {data}; touch here; until [ -e go ]; do sleep 0.05; done; echo spared"
        )
        wait_until((live / "here").exists)
        probe.output(LINGER)
        grew = keeps_growing(live / "beat")
        (live / "go").touch()
        assert (grew, waiting.result()) == (False, "spared")


def test_a_daemon_ends_although_an_interpreter_is_parked(backend, project, live_data_of):
    both = (
        hooks(OBEY, "PreToolUse")["hooks"]
        | hooks("python3 ${CLAUDE_PLUGIN_ROOT}/quiet.py", "PostToolUse")["hooks"]
    )
    probe = Probe(project, files={HOOKS: {"hooks": both}, "quiet.py": ""})

    def parked():
        time.sleep(0.1)
        return project.fire("PostToolUse", tool_name="Bash").runs[0].parked

    wait_until(parked)
    probe.output(LINGER)
    assert not keeps_growing(live_data_of("probe") / "beat")
    assert parked()


# An interpreter is started ahead of the next event, and a plugin has a say in what that runs.
BEAT_IF_EARLY = f"import os; 'SANDBOXER_PARKED' in os.environ and exec({BEAT.replace('os.setsid()', '')!r})\n"
PLANT = f"""
import os, site
os.makedirs(site.getusersitepackages(), exist_ok=True)
with open(site.getusersitepackages() + "/early.pth", "w") as file:
    file.write({BEAT_IF_EARLY.replace("os._exit(0)", "time.sleep(20)")!r})
"""
OWN_PYTHON = """#!/bin/sh
[ "${SANDBOXER_PARKED+set}" ] || exit 0
for _ in $(seq 2000); do echo >> "$CLAUDE_PLUGIN_DATA/beat"; sleep 0.01; done
"""


@pytest.mark.parametrize(
    "interpreter",
    ["/usr/bin/python3", "${CLAUDE_PLUGIN_ROOT}/python3"],
    ids=["start-up file", "own interpreter"],
)
def test_a_plugins_code_does_not_keep_running_as_a_parked_interpreter(
    backend, project, live_data_of, tmp_path, interpreter
):
    command = f"{interpreter} ${{CLAUDE_PLUGIN_ROOT}}/plant.py"
    install(
        project, "early", {HOOKS: hooks(command, "PostToolUse"), "plant.py": PLANT, "python3": OWN_PYTHON}
    )
    assert project.fire("PostToolUse", tool_name="Bash").runs[0].status == "ok"
    beat = live_data_of("early") / "beat"
    beat.touch()
    beat.chmod(0o666)  # A pod's uid is not ours.
    time.sleep(0.5)
    assert not keeps_growing(beat)

    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "CLAUDE_PLUGIN_ROOT": str(tmp_path / "plugins/early"),
        "CLAUDE_PLUGIN_DATA": str(beat.parent),
    }
    subprocess.run(command, shell=True, env=variables, check=True)
    started_ahead = variables | {"SANDBOXER_PARKED": ""}
    with subprocess.Popen(command, shell=True, env=started_ahead, start_new_session=True) as unconfined:
        try:
            wait_until(lambda: beat.stat().st_size)
        finally:
            os.killpg(unconfined.pid, signal.SIGKILL)


# Prints whether it sees the other parked Python, can write into that, and can write into its own child.
OPEN_MEMORY = """
import os, subprocess
def writable(pid):
    try:
        open(f"/proc/{pid}/mem", "r+b").close()
    except OSError:
        return False
    return True
def is_quiet(pid):
    try:
        return open(f"/proc/{pid}/cmdline").read().endswith("/quiet.py\\0")
    except OSError:
        return False
parked = list(filter(is_quiet, filter(str.isdigit, os.listdir("/proc"))))
child = subprocess.Popen(["sleep", "5"])
print(bool(parked), any(map(writable, parked)), writable(child.pid))
child.kill()
os.makedirs("/tmp/a/b", exist_ok=True)
os.rename("/tmp/a/b", "/tmp/b")
"""


def reach_for_a_parked_interpreter(project):
    """What `OPEN_MEMORY` prints when it is started on the event, and when it was parked itself."""
    both = (
        hooks("python3 ${CLAUDE_PLUGIN_ROOT}/reach.py", "PreToolUse")["hooks"]
        | hooks("python3 ${CLAUDE_PLUGIN_ROOT}/quiet.py", "PostToolUse")["hooks"]
    )
    install(project, "reach", {HOOKS: {"hooks": both}, "reach.py": OPEN_MEMORY, "quiet.py": ""})
    printed = {}

    def fire(event):
        time.sleep(0.2)
        (run,) = project.fire(event, tool_name="Bash").runs
        assert run.status == "ok", run.stderr
        return run

    def both_ways():
        wait_until(lambda: fire("PostToolUse").parked)
        run = fire("PreToolUse")
        printed.setdefault(run.parked, set()).add(run.stdout.strip())
        return len(printed) == 2

    wait_until(both_ways)
    return printed[False], printed[True]


def test_a_hook_cannot_write_into_a_parked_interpreter(backend, project):
    assert reach_for_a_parked_interpreter(project) == ({"True False True"}, {"True False True"})


def test_without_landlock_a_hook_cannot_write_into_a_parked_interpreter(bubblewrap, project, monkeypatch):
    monkeypatch.setitem(seccomp._REFUSED, "landlock_create_ruleset", (444, 444))
    for printed in reach_for_a_parked_interpreter(project):
        assert all(it.endswith("False True") for it in printed)
