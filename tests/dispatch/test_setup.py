"""A project's `setup` command."""

import pytest

pytestmark = pytest.mark.usefixtures("backend")

INSTALL = """
mkdir node_modules/.bin
printf '#!/bin/sh\\necho linter %s\\n' "$(cat package-lock.json)" > node_modules/.bin/lint
chmod +x node_modules/.bin/lint && echo changed > package.json
od -An -N8 -tx8 /dev/urandom > node_modules/installation
"""


@pytest.fixture
def node_project(project):
    project.write("package.json", "{}")
    project.write("package-lock.json", "1")
    project.write("install.sh", INSTALL)
    return project


def test_dependencies_are_private_and_follow_the_lock_file(node_project):
    project = node_project
    hosts_own = project.write("node_modules/.bin/lint", "a binary for another system")
    project.write(".sandboxer/policy.toml", 'setup = "sh -e install.sh"')
    assert "--requested" in project.hook("true").notices[0].fix

    project.allow("--requested")
    assert project.sh("lint").stdout == "linter 1\n"
    first = project.sh("cat node_modules/installation").stdout
    project.close()
    assert project.sh("cat node_modules/installation").stdout == first

    project.write("package-lock.json", "2")
    assert project.sh("lint").stdout == "linter 2\n"
    assert hosts_own.read_text() == "a binary for another system"
    assert (project.root / "package.json").read_text() == "{}"


def test_it_works_where_the_host_has_no_dependency_folder(node_project):
    node_project.allow("--setup", "sh -e install.sh", "--write", ".")
    assert node_project.sh("lint").stdout == "linter 1\n"
    assert list((node_project.root / "node_modules").iterdir()) == []


def test_a_failure_goes_to_the_user_and_not_to_the_model(node_project):
    node_project.allow("--setup", "echo no such package >&2; exit 1")
    node_project.lyna({"event": "PostToolUse", "command": "lint"})
    outcome = node_project.fire("PostToolUse")
    assert (outcome.runs[0].status, outcome.instructions) == ("unavailable", [])
    assert "no such package" in outcome.notices[0].text


def test_a_refused_host_is_shown_while_the_set_up_runs(node_project):
    node_project.allow("--setup", "curl http://127.0.0.1:1/")
    node_project.claude("Stop", "true")
    assert "Refused: 127.0.0.1:1" in node_project.command("fire", "Stop").stderr


def test_a_linked_folder_is_refused(node_project, tmp_path):
    (node_project.root / "node_modules").symlink_to(tmp_path)
    node_project.allow("--setup", "true")
    assert "is a link" in node_project.hook("true").notices[0].text


def test_a_protected_folder_is_refused_and_not_created(node_project):
    policy = '[setup]\ncommand = "true"\nfolders = ["vendor", ".claude/skills/x"]'
    node_project.write(".sandboxer/policy.toml", policy)
    node_project.allow("--requested")
    assert "is protected" in node_project.hook("true").notices[0].text
    assert not any((node_project.root / name).exists() for name in ("vendor", ".claude/skills"))
