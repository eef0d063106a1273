"""What holds on SQLite and on PostgreSQL alike."""

import os
import socket
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from sandboxer import InputError, StoreError
from sandboxer.policy.grants import EVERYWHERE
from sandboxer.policy.model import Layer
from sandboxer.settings import Settings
from sandboxer.store import Store, tables
from sandboxer.store.conversations import ConversationTable
from tests.databases import administer, fresh_postgres

OPEN = """
import sys, alembic.command
from sandboxer.settings import Settings
from sandboxer.store import Store
print(flush=True); sys.stdin.read()
Store(Settings.of_this_process(), sys.argv[1]).switches.set(sys.argv[2], "up")
"""


def test_replicas_that_start_at_once_migrate_once(database_url, open_store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    replicas = [subprocess.Popen([sys.executable, "-c", OPEN, database_url, it], **pipes) for it in "abc"]
    for replica in replicas:
        replica.stdout.readline()
    for replica in replicas:
        replica.stdin.close()
    assert [replica.wait() for replica in replicas] == [0, 0, 0]
    store = open_store()
    assert store.switches.all() == dict.fromkeys("abc", "up")
    assert store.database.direct("SELECT number FROM revision") == [(3,)]


def test_what_a_writer_has_read_stays_true(open_store):
    def count(store):
        for _ in range(20):
            with store.database.writing() as connection:
                number = connection.scalar(sa.select(tables.revision.c.number))
                time.sleep(0.001)
                connection.execute(sa.update(tables.revision).values(number=number + 1))

    stores = [open_store() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, stores))
    assert stores[0].database.revision() == 80


def test_a_writer_keeps_direct_writes_out_and_lets_readers_in(store, open_store):
    other = open_store().database
    with store.database.writing():
        with pytest.raises(StoreError, match="locked"):
            other.direct("UPDATE revision SET number = ?", (7,), hurried=True)
        assert other.revision() == 0
    assert other.direct("UPDATE revision SET number = ? RETURNING number", (7,)) == [(7,)]


def test_a_failed_change_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError), store.database.configuring() as connection:
        connection.execute(sa.insert(tables.switches).values(name="a", value="b"))
        raise ZeroDivisionError
    assert (store.switches.all(), store.database.revision()) == ({}, 0)


def test_any_text_comes_back_as_it_was(store):
    texts = ["a\0b", "a\uffff0b", "a\uffff\0", "a\\x00b", "100% ? :name %s '", "é😀", ""]
    for text in texts:
        store.switches.set(text, text)
    assert store.switches.all() == {text: text for text in texts}
    for text in texts:
        assert store.database.direct("SELECT value FROM switches WHERE name = ?", (text,)) == [(text,)]


def test_the_general_grant_comes_first(store):
    for project in ("/a", EVERYWHERE, "/b"):
        store.grants.change("guard", project, None, lambda old: Layer.model_validate({"env": ["A"]}))
    assert [grant.project for grant in store.grants.of("guard", "/a")] == [EVERYWHERE, "/a"]


def test_no_change_to_a_conversation_is_lost(open_store):
    def append(table):
        for _ in range(10):
            table.change(("/p", "s"), lambda old: (old or "") + "\0")

    conversations = [ConversationTable(open_store().database) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(append, conversations))
    assert open_store().database.direct("SELECT state FROM conversations") == [("\0" * 30,)]


def test_the_first_call_after_the_database_dropped_its_connections_works():
    with fresh_postgres() as url, closing(Store(Settings.of_this_process(), url)) as store:
        name = sa.make_url(url).database
        for call in (store.database.revision, store.switches.all, lambda: store.switches.set("a", "b")):
            administer(
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
            )
            call()
        assert store.switches.all() == {"a": "b"}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:1/db",
        "postgresql://me@127.0.0.1:1/db?password=hunter2",
        "postgresql://me:hunter2%zz@127.0.0.1:1/db",
        "postgresql://me:x@hunter2@127.0.0.1:1/db",
        "postgresql://localhost:hunter2/x@127.0.0.1:1/db",
        "postgresql://me:hunter2@[::1/db",
        "mysql://me:hunter2@127.0.0.1:1/db",
    ],
)
def test_no_error_shows_the_password(url):
    with pytest.raises((InputError, StoreError), match="URL") as caught:
        Store(Settings.of_this_process(), url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_local_commands_ignore_the_servers_database(project, monkeypatch):
    monkeypatch.setenv("SANDBOXER_DATABASE_URL", "postgresql://me@127.0.0.1:1/db")
    project.lyna({"event": "Stop", "command": "true"})
    assert project.cli("fire", "Stop").returncode == 0
    assert len(project.box.runs()) == 1
    assert os.path.exists(f"{os.environ['SANDBOXER_HOME']}/state.db")


def test_a_host_that_does_not_answer_is_waited_for_once():
    with fresh_postgres() as url, closing(Store(Settings.of_this_process(), url)) as store:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            address = {"host": "127.0.0.1", "port": silent.getsockname()[1], "connect_timeout": 2}
            real, store.database._parameters = store.database._parameters, address
            store.database.close()
            for _ in range(3):
                with pytest.raises(StoreError, match="timeout"):
                    store.database.revision()
            silent.setblocking(False)
            silent.accept()[0].close()
            with pytest.raises(BlockingIOError):
                silent.accept()
        store.database._parameters = real
        time.sleep(1)
        assert store.database.revision() == 0
