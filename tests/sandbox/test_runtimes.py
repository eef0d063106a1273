"""What is checked before a hook runs on gVisor."""

import os

import pytest

from sandboxer.sandbox.backends import container_config
from tests.conftest import use_backend


@pytest.fixture(autouse=True)
def gvisor(clean_environment, monkeypatch):
    use_backend("gvisor", monkeypatch)


def test_no_hook_runs_if_a_read_only_mount_does_not_hold(project, monkeypatch):
    bind = container_config._bind
    monkeypatch.setattr(container_config, "_bind", lambda mount: bind(mount) | {"ReadOnly": False})
    file = project.write("notes.txt", "mine")
    outcome = project.hook("true > notes.txt")
    assert (outcome.decision, file.read_text()) == ("block", "mine")
    assert "--directfs=false" in outcome.notices[0].fix


def test_a_fifo_that_it_cannot_hide_is_named(project):
    os.mkfifo(fifo := project.root / "pipe")
    outcome = project.hook("true")
    assert outcome.decision == "block" and str(fifo) in outcome.reason
    fifo.unlink()
    assert project.sh("true").status == "ok"
