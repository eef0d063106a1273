"""Fixtures for every test: a clean environment, each real backend, and a project to fire events at."""

import os
import signal
from functools import cache

import pytest

from sandboxer.daemon import launcher
from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends import create
from sandboxer.settings import Settings
from tests.databases import fresh_postgres
from tests.support import IMAGE, Project

BACKENDS = os.environ.get("SANDBOXER_TEST_BACKENDS", "bubblewrap,docker").split(",")
_ENGINES = {
    "bubblewrap": {"SANDBOXER_BACKEND": "bubblewrap"},
    "docker": {},
    "kubernetes": {"SANDBOXER_BACKEND": "kubernetes"},
    "podman": {"DOCKER_HOST": os.environ.get("SANDBOXER_TEST_PODMAN_HOST", "unix:///no-podman-configured")},
    "gvisor": {"SANDBOXER_RUNTIME": os.environ.get("SANDBOXER_TEST_GVISOR_RUNTIME", "runsc")},
}

# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def clean_environment(tmp_path_factory, monkeypatch):
    """No test sees the real user's hooks, state or proxy. Yields SANDBOXER_HOME."""
    top = tmp_path_factory.mktemp("user")
    (top / "home").mkdir()
    for name in list(os.environ):
        ours = name.startswith("SANDBOXER_") and not name.startswith("SANDBOXER_TEST_")
        if (
            ours
            or name.lower().endswith("_proxy")
            or name.startswith(("CLAUDE", "CODEX", "GEMINI", "XDG_DATA"))
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(top / "home"))
    monkeypatch.setenv("SANDBOXER_HOME", str(top / "state"))
    monkeypatch.setenv("SANDBOXER_BACKEND", "bubblewrap")
    yield top / "state"
    launcher.stop_all(str(top / "state" / "run"))


def variables_for(name):
    docker = {"SANDBOXER_BACKEND": "docker", "SANDBOXER_IMAGE": IMAGE}
    return _ENGINES[name] if name == "bubblewrap" else docker | _ENGINES[name]


@cache
def _why_unusable(name):
    settings = Settings({**os.environ, **variables_for(name)}, "/")
    backend = create(settings.backend, settings)
    try:
        backend.check()
        backend.prepare(settings.image, print)
    except SandboxError as error:
        return str(error)
    finally:
        backend.close()
    return None


def use_backend(name, monkeypatch):
    if name not in BACKENDS:
        pytest.skip(f"{name} is not in SANDBOXER_TEST_BACKENDS")
    if why := _why_unusable(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: {why}")
    for variable, value in variables_for(name).items():
        monkeypatch.setenv(variable, value)
    return name


@pytest.fixture(params=[name for name in BACKENDS if name in ("bubblewrap", "docker", "kubernetes")])
def backend(request, clean_environment, monkeypatch):
    """Runs a test on bubblewrap, on Docker and, under `scripts/test kubernetes`, in pods."""
    return use_backend(request.param, monkeypatch)


@pytest.fixture(params=BACKENDS)
def every_backend(request, clean_environment, monkeypatch):
    """As `backend`, and on Podman and gVisor too."""
    return use_backend(request.param, monkeypatch)


@pytest.fixture
def docker(clean_environment, monkeypatch):
    return use_backend("docker", monkeypatch)


@pytest.fixture
def bubblewrap(clean_environment, monkeypatch):
    return use_backend("bubblewrap", monkeypatch)


@pytest.fixture
def project(tmp_path, clean_environment):
    """An empty project. Its hooks run on bubblewrap, unless the test also asks for a backend."""
    made = Project(tmp_path / "project")
    yield made
    made.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, clean_environment):
    """Runs a test on SQLite, at the default place, and on an empty database of a real PostgreSQL."""
    if request.param == "sqlite":
        yield f"sqlite:///{clean_environment / 'state.db'}"
    else:
        with fresh_postgres() as url:
            yield url
