"""Processes that try to stay after their hook has ended."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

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
