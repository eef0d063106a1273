"""The run log and its schema."""

import os
import stat
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sandboxer import StoreError
from sandboxer.outcome import Run
from sandboxer.store import tables
from sandboxer.store.runs import Circumstances, new_run_id


def add(store, stdout="", project="/p", session="s"):
    run = Run(id=new_run_id(), source="project", hook="true", status="ok", stdout=stdout)
    store.runs.add(run, Circumstances(0, project, session, "Stop", "/p/hooks.json"))
    return run.id


def test_the_migrations_make_the_schema_that_the_code_uses(store):
    with store.database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.SCHEMA_REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_newer_database_is_left_alone(store, open_store):
    store.database.direct("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer sandboxer"):
        open_store()


def test_the_log_stays_within_its_size_and_keeps_the_newest(store):
    ids = [add(store, "x" * 2000) for _ in range(1500)]
    kept = [run.id for run in store.runs.recent(3000)]
    assert 100 < len(kept) < 600
    assert kept == ids[::-1][: len(kept)]
    assert sum(file.stat().st_size for file in store.home.glob("state.db")) < 1.3 * 2**20


def test_long_output_keeps_both_ends(store):
    logged = store.runs.find(add(store, "start" + "x" * 100_000 + "end")).stdout
    assert (logged[:5], logged[-3:]) == ("start", "end")
    assert "83,624 characters not logged" in logged


@pytest.mark.parametrize("name", ["a\0b", "caf\udce9", os.urandom(3000).hex()], ids=["nul", "bytes", "long"])
def test_a_run_is_found_under_any_name(store, name):
    run = add(store, "a\0b", project=name, session=name)
    add(store, project=name + "x")
    assert store.database.direct("SELECT count(*) FROM runs") == [(2,)]
    assert [(it.id, it.stdout) for it in store.runs.recent(5, project=name, session_id=name)] == [
        (run, "a\0b")
    ]


def test_runs_wait_for_a_locked_database_and_are_listed_meanwhile(store, open_store):
    ids, reader = [add(store)], open_store()
    with open_store().database.writing():
        for _ in range(3):
            time.sleep(0.002)
            ids.append(add(store))
        assert [run.id for run in reader.runs.recent(9)] == ids[::-1]
        assert reader.runs.recent(9, project="/other") == []
        assert reader.runs.find(ids[2]).id == ids[2]
        store.close()
    assert [run.id for run in reader.runs.recent(9)] == ids[::-1]
    assert reader.database.direct("SELECT count(*) FROM runs") == [(4,)]
    assert list(store.home.glob("spool*/*")) == []


def test_a_spooled_run_that_is_taken_in_twice_is_logged_once(store, open_store):
    with open_store().database.writing():
        add(store)
    (file,) = store.home.glob("spool*/*")
    data = file.read_bytes()
    store.runs.take_in()
    file.write_bytes(data)
    file.with_name("emptied.json").touch()
    assert store.runs.take_in() == []
    assert len(store.runs.recent(9)) == 1


def test_a_run_is_logged_with_its_policy_for_its_user_alone(project, clean_environment):
    project.allow("--memory", "300m")
    run = project.sh("echo out; exit 2")
    (logged,) = project.box.runs()
    assert (logged.id, logged.event, logged.status, logged.duration_ms) == (
        run.id,
        "PreToolUse",
        "blocked",
        run.duration_ms,
    )
    assert (logged.file, logged.policy["limits"]["memory"]) == (
        f"{project.root}/.claude/settings.json",
        300 * 2**20,
    )
    for path in (clean_environment, *clean_environment.glob("state.db*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
