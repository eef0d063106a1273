"""The runner or its container is killed or paused."""

import os
import signal
import subprocess

import pytest

from tests.faults.rig import docker, kill, processes_with
from tests.support import SANDBOXER, wait_until


def kill_runner(rig):
    kill(rig.runner)


def kill_container(rig):
    if rig.backend == "docker":
        docker("kill", rig.container)
    else:
        os.killpg(int(rig.container), signal.SIGKILL)


@pytest.mark.parametrize("fault", [kill_runner, kill_container])
def test_a_sandbox_is_killed_before_and_during_a_run(rig, fault):
    rig.works()
    fault(rig)
    wait_until(lambda: not rig.sandboxes())
    client = rig.begin()
    fault(rig)
    rig.blocks("The sandbox ended while the hook ran", client)
    assert rig.logged()[0].status == "unavailable"
    rig.recovers()


def test_a_sandbox_is_paused_before_a_run(rig):
    rig.guard(timeout=1)
    rig.works()
    rig.pause()
    rig.blocks("may have paused it")
    rig.recovers()


def test_a_sandbox_is_paused_during_a_run(rig):
    rig.guard(timeout=3)
    client = rig.begin()
    rig.pause()
    rig.blocks("may have paused it", client)
    rig.recovers()


def test_a_killed_hook_leaves_none_of_its_writes(rig):
    kept = rig.project.write("out/file", "whole")
    rig.project.allow("--write", "out")
    rig.project.claude("PreToolUse", "printf half >out/file; touch ~/begun; sleep 60")
    client = rig.start()
    wait_until(lambda: list(rig.home.glob("sandboxes/*/project/home/begun")))
    kill(rig.daemon)
    rig.blocks("daemon ended", client)
    rig.guard()
    rig.recovers()
    assert kept.read_text() == "whole"


def test_a_rehearsal_that_is_killed_leaves_no_trial_folder(rig, tmp_path, monkeypatch):
    plugin = tmp_path / "plugin"
    (plugin / "hooks").mkdir(parents=True)
    (plugin / "hooks" / "hooks.json").write_text(
        '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch ~/begun; sleep 60"}]}]}}'
    )
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([SANDBOXER, "plugin", "test", plugin], cwd=rig.project.root) as rehearsal:
        rig.owners.add(rehearsal.pid)
        wait_until(lambda: list(rig.home.glob("trials/*/home/begun")))
        os.kill(rehearsal.pid, signal.SIGKILL)
    wait_until(lambda: not processes_with("mountinfo", f"{rig.home}/trials/"))
    rig.recovers()
