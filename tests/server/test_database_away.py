"""A database whose name can't be looked up, as when Compose has stopped its service."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from sandboxer.errors import StoreError
from sandboxer.settings import Settings
from sandboxer.store import Store
from tests.databases import fresh_postgres
from tests.support import wait_until


def test_a_lookup_that_hangs_holds_up_neither_the_refusal_nor_the_recovery(monkeypatch):
    ended = threading.Event()

    def hang(*_, **__):
        ended.wait()
        raise socket.gaierror

    def revision():
        with suppress(StoreError):
            return [store.database.revision()]

    with (
        fresh_postgres() as url,
        closing(Store(Settings.of_this_process(), url)) as store,
        ThreadPoolExecutor() as threads,
    ):
        monkeypatch.setattr(socket, "getaddrinfo", hang)
        parameters = store.database._parameters
        real = parameters.copy()
        parameters.update(host="database.invalid", connect_timeout=2)
        store.database.close()
        try:
            for _ in range(3):
                with pytest.raises(StoreError, match="host's name"):
                    threads.submit(store.database.revision).result(20)
            parameters.clear()
            parameters.update(real)
            assert wait_until(revision) == [0]
        finally:
            ended.set()
