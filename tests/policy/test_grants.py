"""`allow`, `revoke`, `policy show`, and a project's own policy file."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxer.policy.files import PolicyFiles
from sandboxer.policy.model import LISTS, Layer
from sandboxer.policy.request import split_request
from tests.support import Project


def shown(project, source="project"):
    return json.loads(project.command("policy", "show", source, "--json").stdout)


def test_reads_are_granted_followed_and_revoked(backend, project, tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("one")
    project.claude("Stop", f"cat {file}; echo x > {file}")
    assert project.fire("Stop").runs[0].stdout == ""
    project.allow("--read", "../notes.txt")
    assert project.fire("Stop").runs[0].stdout == "one"
    (tmp_path / "new").write_text("two")
    (tmp_path / "new").rename(file)
    assert project.fire("Stop").runs[0].stdout == file.read_text() == "two"
    assert project.command("revoke", "project", "--read", file).returncode == 0
    assert project.fire("Stop").runs[0].stdout == ""


def test_a_wide_read_never_shows_sandboxers_state(backend, project, clean_environment):
    (clean_environment.parent / "visible").write_text("yes")
    project.allow("--read", clean_environment.parent)
    assert (
        project.sh(f"cat {clean_environment.parent}/visible; ls {clean_environment}/state.db").stdout == "yes"
    )


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (("--read", "/"), "sockets"),
        (("--read", "/no/such/file"), "does not exist"),
        (("--read", ".lyna_ai"), "--reveal"),
        (("--env", "A=b"), "env can't be 'A=b'"),
        (("--memory", "lots"), "limits.memory"),
        (("--cpus", "0"), "limits.cpus"),
        (("--answer", "yes"), "approve"),
        (("--policy", "nope"), "default, packages, strict, workspace"),
        (("--host", "https://a.example/x"), "a.example"),
        (("--write", "../up"), "../up"),
        ((), "Nothing"),
    ],
)
def test_a_bad_grant_changes_nothing(project, options, word):
    before = shown(project)
    result = project.command("allow", "project", *options, "--yes")
    assert result.returncode == 1
    assert word in result.stderr
    assert shown(project) == before


def test_a_grant_needs_a_yes(project):
    assert "--yes" in project.command("allow", "project", "--env", "A").stderr
    assert project.command("allow", "project", "--env", "A", input="n\n").returncode == 1
    assert shown(project)["env"] == []
    assert project.command("allow", "project", "--env", "A", input="y\n").returncode == 0
    assert shown(project)["env"] == ["A"]


def test_variables_lapse_when_the_projects_hooks_or_scripts_change(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    project.write("hooks/guard.sh", ". hooks/lib.sh")
    project.write("hooks/lib.sh", "echo $TOKEN")
    project.claude("Stop", "sh hooks/guard.sh")
    project.allow("--env", "TOKEN", "--memory", "512m")
    assert project.fire("Stop").runs[0].stdout == "hunter2\n"

    project.write("hooks/lib.sh", "echo $TOKEN # changed")
    outcome = project.fire("Stop")
    assert (outcome.runs[0].stdout, outcome.notices[0].fix) == ("\n", "sandboxer allow project --env TOKEN")
    project.allow("--cpus", "2")
    assert (shown(project)["env"], shown(project)["limits"]["memory"]) == ([], 512 * 2**20)


def test_grants_hold_for_one_project_or_for_all(project, tmp_path):
    other = Project(tmp_path / "other")
    project.allow("--env", "HERE")
    project.allow("--env", "ALL", "--write", "cache", "--everywhere")
    assert (shown(project)["env"], shown(other)["env"]) == (["ALL", "HERE"], ["ALL"])
    assert not (project.root / "cache").exists()
    assert "--env ALL" in project.command("revoke", "project").stdout
    assert shown(project)["env"] == ["ALL"]


def test_strict_hides_the_workspace_but_runs_its_scripts(backend, project):
    project.write("source.txt", "code")
    project.write(".claude/hooks/look.sh", "echo ran; cat source.txt")
    project.claude("Stop", "sh .claude/hooks/look.sh")
    project.allow("--policy", "strict")
    assert project.fire("Stop").runs[0].stdout == "ran\n"


def test_the_users_own_named_policy(project, clean_environment):
    os.makedirs(clean_environment / "policies")
    (clean_environment / "policies/mine.toml").write_text('policy = "strict"\n[limits]\nmemory = "128MiB"')
    project.allow("--policy", "mine")
    policy = shown(project)
    assert (policy["name"], policy["workspace"], policy["limits"]["memory"]) == ("mine", False, 2**27)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_projects_file_tightens_at_once_and_only_asks_for_more(project, encoding):
    text = 'Hosts = ["a.example"]\r\n[Limits]\r\nmemory = "256m"\r\nprocesses = 999\r\n'
    project.write(".sandboxer/policy.toml", text.encode(encoding))
    policy = shown(project)
    assert (policy["hosts"], policy["limits"]["memory"], policy["limits"]["processes"]) == ([], 2**28, 256)
    assert shown(project, "user")["limits"]["memory"] == 2**30
    project.allow("--requested")
    policy = shown(project)
    assert (policy["hosts"], policy["limits"]["processes"], policy["notices"]) == (["a.example"], 999, [])


def test_hooks_do_not_run_under_a_policy_file_that_cannot_be_read(project):
    project.write(".sandboxer/policy.toml", "workspase = false")
    outcome = project.hook("true")
    assert (outcome.decision, outcome.runs[0].status) == ("block", "unavailable")
    assert "policy.toml: workspase" in outcome.notices[0].text


_limits = st.fixed_dictionaries(
    {},
    optional={
        "memory": st.integers(2**25, 2**33),
        "cpus": st.floats(0.1, 64),
        "processes": st.integers(8, 9999),
        "timeout": st.floats(0.1, 9999),
        "max_timeout": st.floats(0.1, 9999),
    },
)
_layers = st.fixed_dictionaries(
    {},
    optional={
        **{
            key: st.lists(st.sampled_from(["a", "b"]), max_size=2)
            for key in ("read", "write", "reveal", "env")
        },
        **{key: st.booleans() for key in ("workspace", "background")},
        **{key: st.sampled_from(["x", "y"]) for key in ("image", "setup")},
        "hosts": st.just(["a.example"]),
        "answers": st.lists(st.sampled_from(["approve", "rewrite", "env"]), max_size=2),
        "transcript": st.sampled_from(["never", "if-used", "always"]),
        "limits": _limits,
        "own_limits": _limits,
    },
).map(Layer.model_validate)


def test_a_projects_file_can_never_widen(tmp_path):
    default = PolicyFiles(tmp_path).default(own=True)

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(_layers, _layers)
    def check(granted, wanted):
        before = default.under(granted, own=True)
        after, pending = split_request(before, wanted)
        assert all(getattr(after, key) == getattr(before, key) for key in (*LISTS, "image", "setup"))
        assert all(value <= getattr(before.limits, key) for key, value in after.limits.model_dump().items())
        assert after.workspace <= before.workspace
        assert after.background <= before.background
        order = ["never", "if-used", "always"]
        assert order.index(after.transcript) <= order.index(before.transcript)
        assert not split_request(before.under(pending, own=True), wanted)[1].given()

    check()
