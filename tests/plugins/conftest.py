import pytest

from tests.plugins.building import User
from tests.plugins.fixtures import host  # noqa: F401


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)
