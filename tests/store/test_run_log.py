"""The run log and its schema."""

import sqlite3
import stat

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sandboxer import StoreError
from sandboxer.outcome import Run
from sandboxer.settings import Settings
from sandboxer.store import Store, tables
from sandboxer.store.runs import Circumstances, new_run_id


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setenv("SANDBOXER_LOG_MB", "1")
    opened = Store(Settings.of_this_process())
    yield opened
    opened.close()


def add(store, stdout):
    run = Run(id=new_run_id(), source="project", hook="true", status="ok", stdout=stdout)
    store.runs.add(run, Circumstances(0, "/p", "s", "Stop", "/p/hooks.json"))
    return run.id


def test_the_migrations_make_the_schema_that_the_code_uses(store):
    with store.database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.SCHEMA_REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_newer_database_is_left_alone(store):
    with sqlite3.connect(store.database.path) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer sandboxer"):
        Store(Settings.of_this_process())


def test_the_log_stays_within_its_size_and_keeps_the_newest(store):
    ids = [add(store, "x" * 2000) for _ in range(3000)]
    kept = [run.id for run in store.runs.recent(3000)]
    assert 100 < len(kept) < 600
    assert kept == ids[::-1][: len(kept)]
    assert store.database.path.stat().st_size < 1.3 * 2**20


def test_long_output_keeps_both_ends(store):
    logged = store.runs.find(add(store, "start" + "x" * 100_000 + "end")).stdout
    assert (logged[:5], logged[-3:]) == ("start", "end")
    assert "83,624 characters not logged" in logged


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
