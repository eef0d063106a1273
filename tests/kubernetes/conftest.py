import pytest

from tests.conftest import use_backend


@pytest.fixture
def kubernetes(clean_environment, monkeypatch):
    return use_backend("kubernetes", monkeypatch)


@pytest.fixture
def whole_cluster(kubernetes):
    """For a test that changes the cluster under all its pods; see turns.py."""
