"""Fixtures for the tests of agents."""

import os
from pathlib import Path

import pytest

from tests.agents.support import RealAgent


@pytest.fixture
def home(clean_environment):
    return Path(os.environ["HOME"])


@pytest.fixture
def claude(project, bubblewrap):
    return RealAgent("claude", project)


@pytest.fixture
def codex(project, bubblewrap):
    return RealAgent("codex", project)


@pytest.fixture
def gemini(project, bubblewrap):
    return RealAgent("gemini", project)


@pytest.fixture(params=["claude", "codex", "gemini"])
def agent(request):
    return request.getfixturevalue(request.param)
