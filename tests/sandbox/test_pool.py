"""Keeping sandboxes warm, and letting them go."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import Project, wait_until


def running(project):
    return sorted(
        lease.spec.project.rpartition("/")[2] for lease in project.box._dispatcher.services.pool.leases()
    )


@pytest.fixture
def projects(tmp_path):
    made = [Project(tmp_path / name) for name in "abcd"]
    yield made
    for project in made:
        project.close()


def test_a_full_pool_evicts_the_longest_idle_and_never_a_busy_one(projects, monkeypatch):
    monkeypatch.setenv("SANDBOXER_MAX_SANDBOXES", "2")
    busy, *others = projects
    busy.claude("Stop", "until [ -e go ]; do sleep 0.02; done; echo finished")
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(busy.box.fire, "Stop")
        wait_until(lambda: running(busy) == ["a"])
        for other in others:
            other.sh("true")
        assert running(busy) == ["a", "d"]
        busy.write("go", "")
        assert waiting.result().runs[0].stdout == "finished\n"


def test_an_idle_sandbox_is_ended(project, monkeypatch):
    monkeypatch.setenv("SANDBOXER_IDLE_SECONDS", "1")
    project.sh("true")
    wait_until(lambda: not running(project))
    assert project.sh("echo again").stdout == "again\n"


def test_a_run_under_way_outlives_a_change_of_policy(project):
    project.claude("Stop", "until [ -e go ]; do sleep 0.02; done; echo finished")
    project.lyna({"event": "PreToolUse", "command": "true"})
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(project.box.fire, "Stop")
        wait_until(lambda: running(project))
        project.allow("--memory", "512m")
        assert project.fire("PreToolUse").runs[0].status == "ok"
        project.write("go", "")
        assert waiting.result().runs[0].stdout == "finished\n"


def test_session_start_warms_the_sources_that_have_commands(project):
    project.lyna({"event": "Stop", "type": "prompt", "command": "No sandbox for this."})
    project.fire("SessionStart")
    wait_until(lambda: not project.box._dispatcher.busy)
    assert running(project) == []
    project.claude("PreToolUse", "true")
    project.fire("SessionStart")
    wait_until(lambda: running(project))


def test_parked_interpreters_share_one_budget(projects, monkeypatch):
    monkeypatch.setenv("SANDBOXER_MAX_PARKED", "2")
    for project in projects:
        project.write("hook.js", "")
        project.sh("node hook.js")
    leases = projects[0].box._dispatcher.services.pool.leases()
    assert [lease.sandbox.parked for lease in leases] == [0, 0, 1, 1]
