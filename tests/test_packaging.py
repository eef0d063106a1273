"""Installed outside the checkout, sandboxer runs the same job."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import sandboxer

CHECKOUT = Path(__file__).parent.parent
SHIPPED = ("sandboxer", "images", "policies", "bin", "pyproject.toml", "README.md", ".gitignore")


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_fires_events(way, project, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / name)
    # Offline: the build backend and the dependencies are borrowed from the environment of the tests.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip, offline = (
        (environment / "bin/python", "-m", "pip"),
        ("--no-index", "--no-deps", "--no-build-isolation"),
    )
    if way == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in (
            "init",
            "add --all",
            "-c user.name=test -c user.email=test@localhost commit -m source",
        ):
            run("git", *command.split(), cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--ignore-installed", requirement)
    shutil.rmtree(source)

    project.lyna({"event": "Stop", "command": "echo installed"})
    outcome = json.loads(run(environment / "bin/sandboxer", "fire", "Stop", "--json", cwd=project.root))
    assert outcome["runs"][0]["stdout"] == "installed\n"
    where = "from sandboxer import locations as l; print(l.bundled('images') + '/Dockerfile', end='')"
    dockerfile = Path(run(environment / "bin/python", "-c", where, cwd="/"))
    assert dockerfile.is_file()
    assert dockerfile.is_relative_to(environment)


def test_every_public_name_can_be_imported():
    assert [name for name in sandboxer.__all__ if getattr(sandboxer, name).__name__ != name] == []
