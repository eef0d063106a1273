import pytest


@pytest.fixture
def outcomes():
    return []


@pytest.fixture
def session(project, bubblewrap, outcomes):
    return project.box.session("talk", on_outcome=outcomes.append)
