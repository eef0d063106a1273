"""Repeats, restarts, replicas, quotas and retention."""

import asyncio
import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer import AsyncSandboxer
from tests.plugins.building import serving, write
from tests.rehearsal.test_packages import PYTHON, WHEEL, wheel
from tests.server.test_team import REQUEST, make_plugin
from tests.support import wait_until


def test_replicas_share_plugins_conversations_and_requests(database_url, new_server, join, tmp_path):
    url = database_url if str(database_url).startswith("postgres") else f"sqlite:///{tmp_path}/shared.db"
    one, two = (server.ready() for server in [new_server(SANDBOXER_DATABASE_URL=url) for _ in range(2)])
    admin = join("admin", "admin", one)
    admin.ok("plugin", "install", make_plugin(tmp_path / "plugin", "sleep 0.5; date +%N"), "--yes")
    admin.lyna({"event": "UserPromptSubmit", "type": "prompt", "command": "Be brief."})
    admin.box.session("talk").fire("UserPromptSubmit", {"prompt": "Hello"})

    def fire(server):
        body = {"event": "Notification", "project": "p"}
        return server.ask("POST", "/api/fire", admin.token, body, {"Idempotency-Key": "the-same-key"}).json()

    with ThreadPoolExecutor(4) as threads:
        answers = [*threads.map(fire, [one, two, one, two]), fire(two)]
    assert all(answer["outcome"] == answers[0]["outcome"] for answer in answers)
    assert [run["status"] for run in two.ask("GET", "/api/runs", admin.token).json()] == ["ok"]
    one.stop(signal.SIGKILL)
    admin.close()
    admin.environ["SANDBOXER_SERVER"] = two.url
    assert admin.fire("Notification").runs[0].status == "ok"
    assert "Be brief." in json.dumps(admin.box.session("talk").prepare(REQUEST, "anthropic"))


def test_a_drain_answers_what_is_under_way_and_a_restart_loses_nothing(new_server, join):
    server = new_server().ready()
    ann = join("ann", server=server)
    ann.claude("PreToolUse", f"{ann.hold}; echo done")
    with ThreadPoolExecutor(1) as threads, ann.holding_hooks() as held:
        running = threads.submit(ann.fire, "PreToolUse")
        held()
        server.process.terminate()
        wait_until(lambda: server.ask("GET", "/healthz").status == 503)
        new = server.ask("POST", "/api/fire", ann.token, {"event": "Stop"}, {"Idempotency-Key": "a-new-key"})
    assert (new.status, running.result().runs[0].stdout) == (503, "done\n")
    assert server.process.wait(20) == 0
    down = ann.fire("PreToolUse")
    assert down.decision == "block" and "does not answer" in down.reason
    ann.write("meanwhile", "edited")
    server.start()
    assert ann.sh("cat meanwhile").stdout == "edited"
    assert [run.stdout for run in ann.box.runs()] == ["edited", "done\n"]


def test_a_request_whose_server_died_is_not_run_again(team, ann):
    with team.store() as store:
        (token_id,) = store.database.direct("SELECT id FROM tokens WHERE name = ?", (ann.name,))[0]
        store.database.direct(
            "INSERT INTO requests VALUES (?, ?, ?, NULL)", (f"{token_id}/interrupted", time.time(), False)
        )
    answer = team.ask(
        "POST", "/api/fire", ann.token, {"event": "Stop"}, {"Idempotency-Key": "interrupted"}
    ).json()
    assert "not run again" in answer["problem"]["message"] and "outcome" not in answer


def test_a_key_that_is_used_again_never_gets_another_requests_answer(team, ann):
    def fire(command):
        body = {"event": "PreToolUse", "payload": {"tool_input": {"command": command}}}
        return team.ask("POST", "/api/fire", ann.token, body, {"Idempotency-Key": "always-the-same"})

    assert [fire(command).status for command in ("ls", "rm x", "ls")] == [200, 422, 200]


def test_a_hook_that_outlasts_one_request_runs_once(ann):
    assert ann.sh('echo x >> "$HOME/n"; sleep 10.5; cat "$HOME/n"').stdout == "x\n"


def test_a_cancelled_event_ends_its_hooks_on_the_server(ann):
    ann.claude("Stop", "sleep 60")

    async def give_up():
        async with AsyncSandboxer(ann.root, environ={**os.environ, **ann.environ}) as box:
            firing = asyncio.create_task(box.fire("Stop"))
            await asyncio.to_thread(wait_until, ann.box.runs)
            firing.cancel()
            await asyncio.to_thread(wait_until, lambda: any(it.status != "running" for it in ann.box.runs()))

    asyncio.run(give_up())
    assert "cancelled" in ann.box.runs()[0].detail


@pytest.fixture
def small(new_server):
    quotas = {f"SANDBOXER_{name}": "1" for name in ("MEMBER_EVENTS", "MEMBER_SANDBOXES", "WORKSPACE_MB")}
    return new_server(**quotas, SANDBOXER_MEMBER_WORKSPACES="2").ready()


def test_quotas_hold_one_member_and_spare_the_rest(small, join):
    ann, bob = join("ann", server=small), join("bob", server=small)
    ann.claude("PreToolUse", f"[ -e ~/once ] && exit; touch ~/once; {ann.hold}")
    assert ann.fire("Stop").notices == [] and bob.sh("true").status == "ok"
    with ThreadPoolExecutor(8) as threads, ann.holding_hooks():
        flood = [threads.submit(ann.fire, "PreToolUse") for _ in range(8)]
        wait_until(lambda: sum(future.done() for future in flood) == 3)
        assert bob.sh("true").status == "ok" and not all(future.done() for future in flood)
    refused = [it.result().reason for it in flood if it.result().decision == "block"]
    assert len(refused) == 3 and "quota" in refused[0]
    for name in ("second", "third"):
        ann.close()
        ann.environ["SANDBOXER_PROJECT"] = name
        ann.sh("true")
    assert [it["project"] for it in ann.json("ps")] == ["third"] and len(bob.json("ps")) == 1
    assert len(list(small.home.glob("workspaces/*/*"))) == 3
    ann.write("large", bytes(2 * 2**20))
    assert "quota" in ann.fire("PreToolUse").reason
    ann.write("large", bytes(6 * 2**20))
    assert "SANDBOXER_WORKSPACE_MB" in ann.fire("PreToolUse").notices[0].fix


def test_runs_and_payloads_go_after_the_retention(new_server, join):
    server = new_server().ready()
    ann = join("ann", server=server)
    ann.sh("true")
    with server.store() as store:

        def rows():
            return [
                store.database.direct(f"SELECT count(*) FROM {it}")[0][0]
                for it in ("runs", "run_owners", "events")
            ]

        assert rows() == [1, 1, 1]
        server.environ["SANDBOXER_RETENTION_DAYS"] = "0.00001"
        server.restart()
        wait_until(lambda: rows() == [0, 0, 0])


def test_a_plugins_packages_are_installed_by_the_server_and_kept_in_its_database(new_server, join, tmp_path):
    with serving() as registry:
        registry.pages = {"/simple/greeter/": f'<a href="/{WHEEL}">{WHEEL}</a>', f"/{WHEEL}": wheel()}
        server = new_server(PIP_INDEX_URL=f"{registry.url}/simple/").ready()
        admin = join("admin", "admin", server)
        admin.ok("plugin", "install", write(tmp_path / "plugin", PYTHON), "--dependencies", "--yes")
    shutil.rmtree(server.home / "plugins")
    for action in ("disable", "enable"):
        admin.ok("plugin", action, "guard")
    assert admin.fire("SessionStart").runs[0].stdout == "hello\n"
