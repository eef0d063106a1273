"""Linters and toolchains as a new user has them: in the home folder, and in the project."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

pytestmark = pytest.mark.usefixtures("backend")
UV_PYTHONS = ".local/share/uv/python"


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def link_python(project, prefix):
    (prefix / "lib").mkdir(parents=True)
    (prefix / "lib/version").write_text("managed\n")
    python = program(prefix / "bin/python3", f"cat {prefix}/lib/version")
    (project.root / ".venv/bin").mkdir(parents=True)
    (project.root / ".venv/bin/python").symlink_to(python)


def lint(project, command):
    project.lyna({"event": "PostToolUse", "command": command})
    return project.fire("PostToolUse")


@pytest.mark.parametrize("store", [UV_PYTHONS, ".pyenv/versions"])
def test_an_environments_python_may_be_a_version_managers(project, store, monkeypatch):
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    link_python(project, Path.home() / store / "3.12")
    assert project.sh(".venv/bin/python").stdout == "managed\n"


def test_a_link_in_the_project_shows_nothing_else_of_the_home(project):
    link_python(project, Path.home() / "private")
    project.write("uv.lock", "")
    assert project.sh(f"cat {Path.home()}/private/lib/version").stdout == ""
    outcome = lint(project, ".venv/bin/python")
    assert outcome.instructions == []
    assert outcome.notices[0].fix == "sandboxer allow project --setup 'uv sync --frozen'"


def test_an_environment_is_on_the_path_only_if_activated(project, monkeypatch):
    linter = program(project.root / ".venv/bin/linter", "echo linted")
    assert ".venv/bin/linter" in lint(project, "linter").notices[0].fix
    project.close()
    monkeypatch.setenv("PATH", str(linter.parent), prepend=":")
    assert project.sh("linter").stdout == "linted\n"


def test_ruff_works_in_a_read_only_workspace(project):
    (project.root / ".venv/bin").mkdir(parents=True)
    shutil.copy(Path(sys.executable).with_name("ruff"), project.root / ".venv/bin")
    source = project.write("src/a.py", "import  os\n")
    checked = lint(project, ".venv/bin/ruff check --select F401")
    assert "F401" in checked.instructions[0].text
    assert checked.notices == []

    refused = lint(project, ".venv/bin/ruff format src")
    assert (refused.decision, refused.instructions) == ("proceed", [])
    assert refused.notices[0].fix == "sandboxer allow project --write src"
    project.allow("--write", "src")
    assert project.fire("PostToolUse").notices == []
    assert source.read_text() == "import os\n"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("python3 -m no_such_linter", "`no_such_linter`"),
        ("""node -e "fs.writeFileSync('.eslintcache', '')" || exit 2""", "--cache-location"),
        (
            "curl --silent --fail http://127.0.0.1:9/ --noproxy '' || { echo no 127.0.0.1; exit 1; }",
            "without the network",
        ),
    ],
)
def test_a_fault_of_the_surroundings_goes_to_the_user_alone(project, command, words):
    outcome = lint(project, command)
    assert (outcome.decision, outcome.instructions) == ("proceed", [])
    assert words in str(outcome.notices)


def test_a_broken_import_in_the_project_goes_to_the_model(project):
    assert "misspelt" in lint(project, "python3 -c 'import misspelt'").instructions[0].text


def test_git_knows_the_users_name_and_nothing_else_of_their_settings(project):
    subprocess.run(["git", "init", "--quiet", project.root], check=True)
    (Path.home() / ".work").write_text("[user]\nemail = ann@work.example\n")
    (Path.home() / ".gitconfig").write_text(
        '[user]\nname = "Zoë \\"Z\\" Lee"\nemail = ann@home.example\n[github]\ntoken = secret\n'
        f'[includeIf "gitdir:{project.root}/"]\npath = ~/.work\n'
    )
    shown = project.sh("git var GIT_AUTHOR_IDENT; git config --list").stdout
    assert shown.startswith('Zoë "Z" Lee <ann@work.example>')
    assert "secret" not in shown


def test_a_source_with_hosts_trusts_the_users_certificates_and_gets_no_key(project, tmp_path, monkeypatch):
    authority = trustme.CA()
    (tmp_path / "proxy.pem").write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    monkeypatch.setitem(os.environ, "SSL_CERT_FILE", str(tmp_path / "proxy.pem"))
    for variable in ("REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.delenv(variable, raising=False)
    assert project.sh("cat /dev/null $SSL_CERT_FILE $PIP_CERT $NODE_EXTRA_CA_CERTS").stdout == ""
    project.allow("--host", "127.0.0.1:9")
    bundles = project.fire("PreToolUse").runs[0].stdout
    assert bundles.count(authority.cert_pem.bytes().decode()) == 3
    assert "PRIVATE KEY" not in bundles


def test_uv_run_needs_no_network_for_a_locked_project(project, backend):
    if backend == "bubblewrap":
        pytest.skip("only the image is sure to have uv")
    build = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    project.write("pyproject.toml", f'[project]\nname = "calc"\nversion = "1"\n{build}')
    project.write("uv.lock", 'version = 1\nrequires-python = ">=3.11"\n')
    project.allow("--setup", "uv venv")
    assert project.sh("uv run python -c 'print(1)'").stdout == "1\n"
