"""What `allow` tells the user before it asks, and when it can't do as asked."""

import os
import subprocess

import pytest


def test_a_missing_path_is_said_to_become_a_folder(project):
    project.write("there.md", "")
    asked = project.command("allow", "project", "--write", "CHANGES.md", "--write", "there.md").stdout
    assert "CHANGES.md does not exist, and will be made as a folder" in asked
    assert "there.md does not" not in asked


def test_a_path_given_in_a_sub_folder_is_said_to_start_at_the_root(project):
    below = project.write("src/a", "").parent
    assert "not at this folder" in project.cli("allow", "project", "--write", ".", cwd=below).stdout
    assert "not at this folder" not in project.command("allow", "project", "--write", ".").stdout


def test_reading_the_home_folder_is_said_to_show_its_keys(project):
    assert (
        "no secret in it is hidden"
        in project.command("allow", "project", "--read", os.environ["HOME"]).stdout
    )


def test_a_grant_whose_folder_cannot_be_made_is_not_stored(project):
    project.write("file", "")
    assert project.command("allow", "project", "--write", "file/x", "--yes").returncode == 1
    assert "file/x" not in project.command("policy", "show", "project").stdout


def test_a_worktree_is_named_as_the_reason_why_git_cannot_write(project, tmp_path):
    git = ["git", "-C", tmp_path / "main", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    (tmp_path / "main").mkdir()
    for step in ("init", "commit --allow-empty -m first", "worktree add ../linked"):
        subprocess.run([*git, *step.split()], check=True, capture_output=True)
    linked = type(project)(tmp_path / "linked")
    try:
        assert "worktree" in linked.command("allow", "project", "--write", ".git").stdout.split("\n", 1)[1]
        (notice,) = linked.hook("git add -A", "Stop").notices
        assert "can't stage or commit in a linked worktree" in notice.text
    finally:
        linked.close()


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("--memory", "2", "at least 32 MiB"),
        ("--output", "1g", "at most 64 MiB"),
        ("--env", "A=b", "env can't be 'A=b': Give a variable's name alone"),
        ("--host", "https://a.example/x", "hosts can't be"),
    ],
)
def test_a_bad_value_is_explained_in_the_users_terms(project, option, value, said):
    assert said in project.command("allow", "project", option, value, "--yes").stderr


def test_a_lone_path_in_a_policy_file_is_shown_how_to_be_a_list(project):
    project.write(".sandboxer/policy.toml", 'write = "src"')
    assert "Write a list, in square brackets" in project.command("policy", "show", "project").stderr
