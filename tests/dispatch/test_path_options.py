"""A plugin's option may name a path that its sandbox does not show."""

import shlex

import pytest

from tests.plugins.building import plugin_files, write


@pytest.fixture
def install(project, tmp_path):
    def install(value, **option):
        command = 'cat "$CLAUDE_PLUGIN_OPTION_NOTES"/* 2>/dev/null; true'
        files = plugin_files(command=command, userConfig={"notes": {"type": "directory", **option}})
        source = write(tmp_path / "plugin", files)
        done = project.command("plugin", "install", source, "--option", f"notes={value}", "--yes")
        assert done.returncode == 0, done.stderr

    return install


def test_a_folder_outside_the_project_gets_a_notice_whose_command_works(project, tmp_path, install):
    install(write(tmp_path / "my notes", {"a": "noted"}))
    (notice,) = project.fire("SessionStart").notices
    assert "option notes" in notice.text
    assert project.command(*shlex.split(notice.fix)[1:], "--yes").returncode == 0
    outcome = project.fire("SessionStart")
    assert (outcome.runs[0].stdout, outcome.notices) == ("noted", [])


def test_only_those_of_several_that_the_sandbox_lacks_are_named(project, tmp_path, install):
    inside, granted, other = (write(tmp_path / it, {"a": ""}) for it in ("project/in", "granted/x", "other"))
    install(f"{inside},{granted},{other}", multiple=True)
    project.allow("--read", granted.parent, source="guard")
    assert [it.fix for it in project.fire("SessionStart").notices] == [
        f"sandboxer allow guard --read {other}"
    ]


def test_a_path_that_cannot_be_granted_gets_the_cause_until_it_can(project, tmp_path, install):
    install(tmp_path / "absent")
    (notice,) = project.fire("SessionStart").notices
    assert "does not exist" in notice.text and notice.fix is None
    (tmp_path / "absent").mkdir()
    assert "--read" in project.fire("SessionStart").notices[0].fix


def test_a_sensitive_path_is_not_repeated(project, tmp_path, install):
    install(write(tmp_path / "hunter2", {"a": ""}), sensitive=True)
    (notice,) = project.fire("SessionStart").notices
    assert "--read PATH" in notice.fix and "hunter2" not in notice.model_dump_json()
