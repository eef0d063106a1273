"""Two real servers on one PostgreSQL database and one cluster, behind a load balancer."""

import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conversations.talk import added, context, prepare, run
from tests.kubernetes.cluster import pods
from tests.kubernetes.relay import Relay
from tests.server import conftest as team
from tests.support import IMAGE, wait_until

new_server, join = team.new_server, team.join


@pytest.fixture
def replicas(kubernetes, database, new_server):
    settings = {"SANDBOXER_BACKEND": "kubernetes", "SANDBOXER_IMAGE": IMAGE}
    launched = [new_server(SANDBOXER_DATABASE_URL=database, **settings) for _ in range(2)]
    return [server.ready() for server in launched]


def pods_of(replica):
    owners = (pod["metadata"]["annotations"]["sandboxer/owner"] for pod in pods())
    return sum(owner.endswith(f"/{replica.process.pid}") for owner in owners)


def test_one_of_two_replicas_is_killed_under_load_and_no_answered_run_is_lost(replicas, join):
    doomed, survivor = replicas
    ann = join("ann", server=doomed)
    ann.write("note.txt", "from the workspace")
    ann.lyna(run("PreToolUse", "cat note.txt >&2; cat; sleep 0.02"), run("SessionStart", context("$(id -u)")))
    (briefed,) = added(prepare(ann.box.session("talk")))  # Each pod has another uid.
    ann.close()

    with (
        Relay("127.0.0.1", [("127.0.0.1", it.port) for it in replicas]) as balancer,
        ThreadPoolExecutor() as threads,
    ):
        ann.environ["SANDBOXER_SERVER"] = f"http://127.0.0.1:{balancer.port}"
        box, numbers, outcomes, enough = ann.box, itertools.count(), {}, threading.Event()

        def load():
            while not enough.is_set():
                number = str(next(numbers))
                outcomes[number] = box.fire("PreToolUse", {"tool_name": "Bash", "tool_use_id": number})

        callers = [threads.submit(load) for _ in range(6)]
        try:
            wait_until(lambda: len(outcomes) > 150 and pods_of(doomed) and pods_of(survivor), 60)
            doomed.stop(signal.SIGKILL)
            at_the_kill = len(outcomes)
            wait_until(lambda: len(outcomes) > at_the_kill + 150, 60)
        finally:
            enough.set()
        for caller in callers:
            caller.result()
        assert added(prepare(box.session("talk"))) == [briefed]
        logged = {it.id: it for it in box.runs(limit=1000)}

    answered = {number: it.runs[0] for number, it in outcomes.items() if it.decision == "proceed"}
    for number, answer in answered.items():
        assert (json.loads(answer.stdout)["tool_use_id"], answer.stderr) == (number, "from the workspace")
        assert (logged[answer.id].status, logged[answer.id].stdout) == ("ok", answer.stdout)
    # Only those under way at the kill go unanswered. They are blocked, and none runs twice.
    lost = [it for number, it in outcomes.items() if number not in answered]
    assert len(lost) <= len(callers) and all(it.decision == "block" for it in lost)
    ran = [json.loads(it.stdout)["tool_use_id"] for it in logged.values() if "tool_use_id" in it.stdout]
    assert len(ran) == len(set(ran))

    wait_until(lambda: not pods_of(doomed), 60)
    assert pods_of(survivor)
