"""A team on the deployment that compose.yaml makes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer.team.wire import PATIENCE_SECONDS
from tests.faults.rig import docker
from tests.support import wait_until

GUARD = "cat price.txt; ! grep -q free price.txt || { echo 'Nothing is free.' >&2; exit 2; }"
FIRE = ("fire", "PreToolUse", "--tool", "Bash")
# It counts its runs in its private home, and ends when the test says so.
SLOW = "echo ran >>~/slow; until [ -e ~/go ]; do sleep 0.1; done; cat ~/slow; rm ~/go ~/slow"


def checkout(member, name, price):
    made = member(name)
    made.claude("PreToolUse", GUARD)
    made.write("price.txt", price)
    return made


def sandboxes():
    return set(docker("ps", "--all", "--quiet", "--filter", "label=sandboxer.home").split())


def in_server(deployment, script):
    return deployment.compose("exec", "server", "sh", "-c", script).strip()


def slow_hooks_home(deployment):
    return wait_until(lambda: in_server(deployment, 'find "$SANDBOXER_HOME" -name slow -printf %h'), 60)


def test_two_members_run_on_their_own_edits_see_each_others_runs_and_replay_one(member):
    ann, bob = checkout(member, "ann", "free"), checkout(member, "bob", "9 euros")
    blocked, passed = ann.ask(*FIRE, code=2), bob.ask(*FIRE)
    (hers,), (his,) = blocked["runs"], passed["runs"]
    assert (blocked["reason"], hers["stdout"], hers["backend"]) == ("Nothing is free.", "free", "docker")
    assert (passed["decision"], his["stdout"]) == ("proceed", "9 euros")

    for reader in (ann, bob):
        listed = [(run["id"], run["owner"], run["status"]) for run in reader.ask("runs")[:2]]
        assert listed == [(his["id"], "bob", "ok"), (hers["id"], "ann", "blocked")]

    assert bob.cli("runs", "replay", hers["id"], env=bob.environ).returncode == 1
    assert ann.cli("runs", "share", hers["id"], env=ann.environ).returncode == 0
    bob.write("price.txt", "8 euros")
    replayed = bob.ask("runs", "replay", hers["id"])
    assert (replayed["decision"], replayed["runs"][0]["stdout"]) == ("proceed", "8 euros")


@pytest.mark.parametrize("restart", ["server", "database", "everything"])
def test_nothing_is_lost_in_a_restart(deployment, member, restart):
    ann = checkout(member, "ann", "9 euros")
    ann.ask(*FIRE)
    before = [run["id"] for run in ann.ask("runs")]
    old = sandboxes()
    assert old
    if restart == "everything":
        deployment.compose("down")
        deployment.up()
    else:
        deployment.compose("kill", restart)
        deployment.compose("start", restart)
        deployment.wait()
    ann.write("price.txt", "7 euros")
    (run,) = ann.ask(*FIRE)["runs"]
    assert run["stdout"] == "7 euros"
    assert [run["id"] for run in ann.ask("runs")] == [run["id"], *before]
    if restart != "database":
        wait_until(lambda: not old & sandboxes())


def test_an_async_hooks_write_outlasts_the_server(deployment, member):
    ann = member("ann")
    admin = ann.environ | {"SANDBOXER_TOKEN": deployment.token("ops", "admin")}
    assert ann.cli("allow", "project", "--write", "out", "--yes", env=admin).returncode == 0
    ann.claude("Stop", {"command": f"({SLOW}) >out/late", "async": True})
    (run,) = ann.ask("fire", "Stop")["runs"]
    in_server(deployment, f"touch {slow_hooks_home(deployment)}/go")
    wait_until(lambda: any(it["id"] == run["id"] and it["changed"] for it in ann.ask("runs")))
    deployment.compose("kill", "server")
    deployment.compose("start", "server")
    deployment.wait()
    assert not (ann.root / "out/late").exists()
    assert ann.ask(*FIRE)["notices"] == [] and (ann.root / "out/late").read_text() == "ran\n"


def test_a_run_that_ends_while_the_database_is_away_is_answered_and_logged(deployment, member):
    ann = member("ann")
    ann.claude("PreToolUse", {"command": SLOW, "timeout": 120})
    with ThreadPoolExecutor() as threads:
        firing = threads.submit(ann.ask, *FIRE)
        home = slow_hooks_home(deployment)
        asked_again_at = time.monotonic() + PATIENCE_SECONDS
        deployment.compose("stop", "database")
        try:
            assert "PostgreSQL database" in ann.ask(*FIRE, code=2)["reason"]
            # No condition shows this while the database is away. The metrics confirm it below.
            time.sleep(max(0, asked_again_at - time.monotonic()))
            in_server(deployment, f"touch {home}/go")
            (run,) = firing.result()["runs"]
        finally:
            deployment.compose("start", "database")
    deployment.wait()
    assert (run["status"], run["stdout"]) == ("ok", "ran\n")
    assert 'route="fire",status="202"' in deployment.get("/metrics", ann.environ["SANDBOXER_TOKEN"])
    wait_until(lambda: [(it["id"], it["owner"]) for it in ann.ask("runs")[:1]] == [(run["id"], "ann")])


def test_the_defaults_expose_nothing(deployment, member):
    password = in_server(deployment, "cat /secrets/database-password")
    assert len(password) == 64
    ids = deployment.compose("ps", "--quiet").split()
    described = docker("inspect", *ids)
    assert password not in described + deployment.compose("logs")
    ports = [it["HostConfig"]["PortBindings"] or {} for it in json.loads(described)]
    assert [it for bound in ports for it in bound.values()] == [[{"HostIp": "127.0.0.1", "HostPort": "7717"}]]

    ann = member("ann")
    ann.claude("PreToolUse", "id -u; ls -d /var/run/docker.sock /secrets /run/pgpass; env")
    (run,) = ann.ask(*FIRE, code=0)["runs"]
    assert run["stdout"].splitlines()[0] == "47717"
    assert run["stderr"].count("No such file") == 3
    assert "postgresql" not in run["stdout"]
