import pytest

from tests.plugins.building import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)
