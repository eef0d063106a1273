"""The daemon is killed, stopped, replaced or raced for, and its callers go away."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from sandboxer import locations
from tests.faults.rig import has_ended, kill, processes_with
from tests.support import SANDBOXER, wait_until


def test_the_daemon_is_killed_between_events(rig):
    rig.works()
    kill(rig.daemon)
    wait_until(lambda: not rig.inside())
    rig.recovers()


def test_the_daemon_is_killed_during_a_run(rig):
    client = rig.begin()
    kill(rig.daemon)
    rig.blocks("The daemon ended before it had answered", client)
    wait_until(lambda: not rig.inside())
    rig.recovers()


def test_an_agent_is_refused_in_its_own_protocol_when_the_daemon_dies(lone_rig):
    rig, root = lone_rig, lone_rig.project.root
    shutil.rmtree(root / ".claude")
    rig.project.lyna({"event": "PreToolUse", "command": "touch ~/begun; sleep 60"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([SANDBOXER, "hook", "claude", "PreToolUse"], cwd=root, text=True, **pipes) as agent:
        json.dump({"hook_event_name": "PreToolUse", "tool_name": "Bash", "cwd": str(root)}, agent.stdin)
        agent.stdin.close()
        wait_until(lambda: list(rig.home.glob("sandboxes/*/project/home/begun")))
        kill(rig.daemon)
        answer = json.load(agent.stdout)["hookSpecificOutput"]
    assert answer["permissionDecision"] == "deny"
    assert "daemon ended" in answer["permissionDecisionReason"]


def test_the_daemon_is_killed_while_it_loads(lone_rig):
    client = lone_rig.start()
    kill(wait_until(lone_rig.daemons)[0])
    outcome = lone_rig.finish(client)
    assert len(outcome["runs"]) == 1 or "daemon ended" in outcome["reason"]
    lone_rig.recovers()


def test_the_daemon_is_killed_while_its_sandbox_is_paused(rig):
    rig.works()
    rig.pause()
    kill(rig.daemon)
    rig.recovers()


def test_a_stopped_daemon_is_woken_before_and_during_a_run(rig):
    rig.works()
    daemon = rig.daemon
    os.kill(daemon, signal.SIGSTOP)
    client = rig.begin()
    os.kill(daemon, signal.SIGSTOP)
    rig.release()
    rig.works(client)
    assert rig.daemon == daemon
    rig.recovers()


def test_a_daemon_that_stays_silent_is_replaced(lone_rig):
    rig = lone_rig
    running, daemon = rig.begin(), rig.daemon
    # Unlike SIGSTOP, a debugger's stop does not yield to SIGCONT.
    freeze = (
        "import ctypes, sys; trace = ctypes.CDLL(None).ptrace; "
        f"print(trace(0x4206, {daemon}, 0, 0) or trace(0x4207, {daemon}, 0, 0), flush=True); "
        "import os; [os.waitpid(-1, 0x40000000) for _ in range(2)]"
    )
    with subprocess.Popen([sys.executable, "-c", freeze], stdout=subprocess.PIPE) as debugger:
        if int(debugger.stdout.readline()):
            pytest.skip("this user may not trace the daemon")
        queued = rig.start()
        rig.blocks("before it had answered", running)
        rig.works(queued)
    assert has_ended(daemon)
    rig.recovers()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_caller_that_hangs_up_ends_its_hook(rig, number):
    client = rig.begin()
    client.send_signal(number)
    (run,) = wait_until(rig.logged, 10)
    assert "cancelled" in run.detail
    assert rig.inside() == [rig.runner]
    rig.recovers()


def test_stopping_the_daemon_blocks_the_action_under_way(rig):
    client = rig.begin()
    os.kill(rig.daemon, signal.SIGTERM)
    rig.blocks("The sandbox was stopped", client)
    rig.recovers()


def test_24_callers_start_one_daemon(rig):
    for client in [rig.start() for _ in range(24)]:
        rig.works(client)
    assert processes_with("cmdline", "sandboxer.daemon.server", str(rig.home)) == [rig.daemon]
    assert [sandbox["runs"] for sandbox in rig.sandboxes()] == [24]
    assert len(rig.ran()) == 24
    rig.recovers()


def test_after_an_upgrade_the_old_daemon_finishes_its_run_and_leaves(rig, tmp_path):
    installed = tmp_path / "site" / "sandboxer"
    shutil.copytree(locations.PACKAGE, installed)
    for folder in ("images", "policies"):
        shutil.copytree(locations.bundled(folder), installed / folder, dirs_exist_ok=True)
    entry = f"import sys; sys.path.insert(1, {str(installed.parent)!r}); import sandboxer.__main__ as it"
    program = (sys.executable, "-c", f"{entry}; it.main()")
    client, old = rig.begin(program=program), rig.daemon

    source = (installed / "__init__.py").read_text()
    (installed / "__init__.py").unlink()
    (installed / "__init__.py").write_text(f'{source}\n__version__ = "99.0"\n')
    rig.works(rig.start(program=program))
    assert len(list(rig.home.glob("run/99.0-*.sock"))) == 1
    assert len(rig.daemons()) == 2

    rig.release()
    rig.works(client)
    wait_until(lambda: has_ended(old))
    rig.recovers()
