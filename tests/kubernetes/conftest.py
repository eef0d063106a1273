import pytest

from tests.conftest import use_backend
from tests.databases import fresh_postgres


@pytest.fixture
def kubernetes(clean_environment, monkeypatch):
    return use_backend("kubernetes", monkeypatch)


@pytest.fixture
def database():
    with fresh_postgres() as url:
        yield url


@pytest.fixture
def whole_cluster(kubernetes):
    """For a test that changes the cluster under all its pods; see turns.py."""
