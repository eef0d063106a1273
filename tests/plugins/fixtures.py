"""Fixtures for tests that run plugins."""

import os
from contextlib import closing

import pytest

from sandboxer.dispatch import Dispatcher
from sandboxer.settings import Settings
from sandboxer.store import Store
from tests.plugins.building import User, commit


@pytest.fixture
def host(every_backend, tmp_path):
    """A user in a git project, whose sandboxes stay warm between commands as with the daemon."""
    engine = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SANDBOXER_", "DOCKER_", "KUBECONFIG"))
    }
    user = User(tmp_path, **engine)
    user.cwd = tmp_path / "project"
    commit(user.cwd, {"README.md": "A project\n"})
    settings = Settings(user.environ, str(user.cwd))
    with closing(Store(settings)) as store, closing(Dispatcher(store, settings)) as user.dispatcher:
        yield user
