"""Docker's images and engines, and what is said when they are missing."""

import os
import socket

import pytest

from sandboxer import Sandboxer
from sandboxer.sandbox import image
from sandboxer.sandbox.backends.docker import Docker
from sandboxer.settings import Settings

BUSYBOX = "sandboxer-test-busybox:latest"


def test_the_default_image_has_what_real_hooks_call(docker, project, monkeypatch):
    monkeypatch.delenv("SANDBOXER_IMAGE")
    programs = "bash git jq perl curl python python3 uv node npm npx bun ps awk"
    run = project.sh(
        f"for p in {programs}; do command -v $p >/dev/null || echo no $p; done; bun -e 'console.log(6*7)'"
    )
    assert run.stdout == "42\n"
    assert project.box.runs()[0].image == image.default_tag()


def test_a_missing_default_image_is_built_outside_the_hooks_deadline(docker, project, monkeypatch):
    monkeypatch.delenv("SANDBOXER_IMAGE")
    recipe = {
        "Dockerfile": f"FROM sandboxer-test:latest\nRUN sleep 1.5 && echo {project.root} > /built\n".encode()
    }
    tag = f"sandboxer-test-built:{os.getpid()}"
    monkeypatch.setattr(image, "_files", lambda: recipe)
    monkeypatch.setattr(image, "default_tag", lambda: tag)
    project.claude("PreToolUse", {"command": "cat /built", "timeout": 1})
    lines = []
    try:
        with Sandboxer(project.root, progress=lines.append) as box:
            assert box.fire("PreToolUse").runs[0].stdout == f"{project.root}\n"
    finally:
        Docker(Settings.of_this_process())._api.remove_image(tag, force=True)
    assert lines[0].startswith("Building the default image")
    assert any(line.startswith("Step 2/2") for line in lines)


def test_an_image_with_no_python_runs_hooks_and_names_what_it_lacks(docker, project):
    project.allow("--image", BUSYBOX)
    assert project.sh("command -v python3 || busybox").stdout.startswith("BusyBox")
    outcome = project.hook("jq .tool_name")
    assert outcome.runs[0].status == "error"
    assert "`jq`" in outcome.notices[0].text
    assert BUSYBOX in outcome.notices[0].text
    assert outcome.decision == "ask"


def _blocked_by(project):
    marker = project.root / "ran-on-the-host"
    outcome = project.hook(f"touch {marker}")
    assert (outcome.decision, outcome.runs[0].status) == ("block", "unavailable")
    assert not marker.exists()
    assert outcome.notices[0].fix not in outcome.reason
    return outcome.notices[0]


def test_no_image(docker, project, monkeypatch):
    monkeypatch.setenv("SANDBOXER_IMAGE", "no-such-image:1")
    notice = _blocked_by(project)
    assert "no image named no-such-image:1" in notice.text
    assert "docker pull no-such-image:1" in notice.fix


@pytest.fixture
def engine_socket(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("engine") / "s"
    monkeypatch.setenv("SANDBOXER_BACKEND", "docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
    return path


def test_no_socket(engine_socket, project):
    notice = _blocked_by(project)
    assert "no Docker socket" in notice.text
    assert "Start Docker" in notice.fix


@pytest.mark.containment
def test_a_socket_without_permission(engine_socket, project):
    if os.getuid() == 0:
        pytest.skip("root may open any socket; the run as an ordinary user covers this")
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(str(engine_socket))
        engine_socket.chmod(0)
        notice = _blocked_by(project)
    assert "no permission" in notice.text
    assert "usermod" in notice.fix


def test_with_no_backend_nothing_runs(engine_socket, project, monkeypatch, tmp_path):
    monkeypatch.setenv("SANDBOXER_BACKEND", "auto")
    monkeypatch.setenv("PATH", str(tmp_path))
    notice = _blocked_by(project)
    assert "no usable backend" in notice.text
    assert "bubblewrap is not installed" in notice.text
    assert project.hook("true", event="PostToolUse").decision == "proceed"


def test_auto_keeps_its_first_choice(docker, project, monkeypatch, tmp_path):
    monkeypatch.setenv("SANDBOXER_BACKEND", "auto")
    assert project.sh("true").backend == "docker"
    project.close()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/stopped")
    assert project.sh("true").status == "unavailable"
    assert project.command("doctor", "--choose-backend").returncode == 0
    project.close()
    assert project.sh("true").backend == "bubblewrap"


def test_a_remote_engine_is_refused_before_any_contact():
    backend = Docker(Settings({"DOCKER_HOST": "ssh://engine.invalid", "SANDBOXER_HOME": "/nowhere"}, "/"))
    with pytest.raises(Exception, match="on another machine"):
        backend.check()
