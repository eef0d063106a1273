"""100,000 events through one daemon, on both backends, with seeded faults between them."""

import json
import os
import random
import re
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from sandboxer.daemon import client
from tests.conftest import use_backend
from tests.faults.rig import Rig, kill, locked
from tests.support import Project, wait_until

EVENTS = int(os.environ.get("SANDBOXER_TEST_SOAK_EVENTS", 100_000))
ROUND = 250


def kill_idle_runner(rig):
    kill(rig.runner)
    wait_until(lambda: not rig.sandboxes())


def kill_busy_runner(rig):
    caller = rig.begin()
    kill(rig.runner)
    rig.blocks("ended while the hook ran", caller)


def pause_sandbox(rig):
    rig.guard(timeout=1)
    rig.pause()
    rig.blocks("may have paused it")
    rig.guard()


def hang_up(rig):
    caller = rig.begin()
    caller.kill()
    caller.communicate()
    wait_until(lambda: len(rig.inside()) == 1)


def lock_database(rig):
    with locked(rig.home):
        rig.works()


def stop_daemon(rig):
    os.kill(rig.daemon, signal.SIGSTOP)
    rig.works()


def change_policy(rig):
    rig.project.allow("--memory", f"{300 + len(rig.clients)}m")


def kill_daemon(rig):
    caller = rig.begin()
    kill(rig.daemon)
    rig.blocks("daemon ended", caller)
    rig.works()


FAULTS = [
    kill_idle_runner,
    kill_busy_runner,
    pause_sandbox,
    hang_up,
    lock_database,
    stop_daemon,
    change_policy,
]


def fire_round(rig, number, capfd):
    """The thin client in this process, which spares the start of a Python for each event."""
    tools = [f"Round{number}x{it}" for it in range(ROUND)]
    for tool in tools:
        arguments = ["fire", "PreToolUse", "--json", "--tool", tool, "--session", f"s{number}"]
        assert client.forward([*arguments, "--project", str(rig.project.root)], os.getcwd(), start=False) == 0
        outcome = json.loads(capfd.readouterr().out)
        (run,) = outcome["runs"]
        assert (run["status"], run["stdout"], outcome["notices"]) == ("ok", "checked\n", [])
        rig.answered.append(run["id"])
    return tools


def settle_accounts(rig, tools):
    ran = Counter(rig.ran())
    assert set(tools) <= set(ran)
    assert set(ran.values()) == {1}
    assert set(rig.answered) <= {run.id for run in rig.logged(2 * ROUND)}
    rig.answered.clear()
    for file in rig.home.glob("sandboxes/*/project/home/ran"):
        file.write_text("")


def measure(rig):
    process = Path("/proc", str(rig.daemon))
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    return {
        "memory_mb": int(status["VmRSS"]) / 1024,
        "descriptors": len(os.listdir(process / "fd")),
        "threads": int(status["Threads"]),
        "disk_mb": sum(path.lstat().st_size for path in rig.home.rglob("*")) / 2**20,
    }


@pytest.mark.soak
@pytest.mark.timeout(3 * 3600)
def test_memory_descriptors_and_disk_stay_flat(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SANDBOXER_LOG_MB", "2")
    chance, rounds = random.Random(os.environ.get("SANDBOXER_TEST_SOAK_SEED", "1")), EVENTS // ROUND
    injected, samples = Counter(), []
    with (
        closing(Rig(Project(tmp_path / "one"), "bubblewrap")) as one,
        closing(Rig(Project(tmp_path / "two"), "docker")) as two,
    ):
        one.works()
        for number in range(rounds):
            rig = (one, two)[number % 2]
            use_backend(rig.backend, monkeypatch)
            tools = fire_round(rig, number, capfd)
            samples.append(measure(rig))
            # A new daemon would hide a leak, so the last nine tenths are served by one.
            early = number < rounds // 10 and chance.random() < 0.3
            fault = kill_daemon if early else chance.choice(FAULTS)
            fault(rig)
            injected[fault.__name__] += 1
            settle_accounts(rig, tools)
        two.owners |= one.owners
        two.recovers()
        assert one.inside() == []

    fifth = rounds // 5
    early, late = (
        {name: round(max(sample[name] for sample in part), 1) for name in samples[0]}
        for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    with capfd.disabled():
        print(f"\n{EVENTS:,} events, faults: {dict(injected)}\nsecond fifth: {early}\nlast fifth:   {late}")
    allowed = {"memory_mb": 2, "descriptors": 4, "threads": 4, "disk_mb": 1}
    assert {name: late[name] for name in late if late[name] > early[name] + allowed[name]} == {}
