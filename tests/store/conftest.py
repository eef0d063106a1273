from contextlib import ExitStack, closing

import pytest

from sandboxer.settings import Settings
from sandboxer.store import Store


@pytest.fixture
def open_store(database_url, monkeypatch):
    """Each call is as another process would open the same database."""
    monkeypatch.setenv("SANDBOXER_LOG_MB", "1")
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Store(Settings.of_this_process(), database_url)))


@pytest.fixture
def store(open_store):
    return open_store()
