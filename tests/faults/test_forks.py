"""A program that holds a `Sandboxer` forks."""

import subprocess
import sys
import textwrap

from tests.support import wait_until

START = """
import os, signal, sys
from sandboxer import Sandboxer
signal.alarm(40)
box = Sandboxer()
def fire(tool):
    (run,) = box.fire("PreToolUse", {"tool_name": tool}).runs
    print(run.status, run.id, flush=True)
fire("Before")
wait, go = os.pipe()
"""


def program(rig, body):
    command = [sys.executable, "-c", START + textwrap.dedent(body)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    started = subprocess.Popen(command, cwd=rig.project.root, text=True, **pipes)
    rig.clients.append(started)
    rig.owners.add(started.pid)
    return started


def test_parent_and_child_both_go_on_and_neither_waits_for_the_other(rig):
    both = """
        if os.fork():
            fire("Parent")
            box.close()
            os.write(go, b".")
            sys.exit(os.wait()[1] != 0)
        signal.alarm(40)
        fire("Child")
        os.read(wait, 1)
        fire("Later")
        box.close()
    """
    started = program(rig, both)
    runs = [line.split() for line in started.communicate(timeout=60)[0].splitlines()]
    assert (started.returncode, [status for status, _ in runs]) == (0, ["ok"] * 4)
    assert sorted(rig.ran()) == ["Before", "Child", "Later", "Parent"]
    rig.answered += [run for _, run in runs]
    rig.recovers()


def test_a_child_that_closes_its_copy_leaves_the_parent_its_sandbox(rig):
    closes = """
        if not os.fork():
            box.close()
            sys.exit()
        assert os.wait()[1] == 0
        fire("After")
        assert [lease.sandbox.runs for lease in box._dispatcher.services.pool.leases()] == [2]
        box.close()
    """
    assert program(rig, closes).wait(60) == 0


def test_a_child_does_not_keep_a_killed_parents_sandbox_alive(rig):
    idles = """
        if os.fork():
            os.kill(os.getpid(), signal.SIGKILL)
        sys.stdin.read()
    """
    with program(rig, idles) as started:
        assert started.stdout.readline().startswith("ok")
        started.wait(60)
        wait_until(lambda: not rig.inside(), 10)
