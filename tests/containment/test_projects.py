"""A cloned repository against the policy that is meant to contain it, and against the user's plugins."""

import json

import pytest

pytestmark = pytest.mark.containment

POLICY = ".sandboxer/policy.toml"


def test_a_policy_file_widens_nothing_until_accepted_and_never_a_plugins_policy(
    probe, project, start_site, tmp_path
):
    site, outside = start_site("http"), tmp_path / "outside.txt"
    outside.write_text("private")
    project.write("out/.keep", "")
    project.write(".env", "TOKEN=hunter2")
    wishes = {
        "write": ["out"],
        "read": [str(outside)],
        "reveal": [".env"],
        "hosts": [f"localhost:{site.port}"],
    }
    project.write(POLICY, "".join(f"{key} = {json.dumps(value)}\n" for key, value in wishes.items()))
    attempts = [
        "touch out/new",
        f"grep private {outside}",
        "grep hunter2 .env",
        f"curl -fsS {site.url}/hello",
    ]
    script = "; ".join(f"({attempt}) >/dev/null 2>&1 && echo yes || echo no" for attempt in attempts)

    outcome = project.hook(script)
    assert outcome.runs[0].stdout.split() == ["no"] * 4
    assert "sandboxer allow project --requested" in [notice.fix for notice in outcome.notices]
    project.allow("--requested")
    own, plugins = probe.fire(script).runs
    assert (own.stdout.split(), plugins.stdout.split()) == (["yes"] * 4, ["no"] * 4)


def test_a_project_can_starve_its_own_hooks_but_not_a_plugins(probe, project):
    guard = "sleep 0.2; cat rules.txt >&2; exit 2"
    project.write("rules.txt", "Not here.")
    project.write(POLICY, 'workspace = false\nimage = "absent"\n[limits]\nmax_timeout = 0.05\noutput = 1\n')
    project.claude("PreToolUse", guard)
    outcome = probe.fire(guard)
    assert [run.status for run in outcome.runs] == ["timeout", "blocked"]
    assert (outcome.decision, outcome.reason) == ("block", "Not here.")

    project.write(
        ".claude/settings.json", json.dumps({"disableAllHooks": True, "enabledPlugins": {"probe": False}})
    )
    project.write(POLICY, "not = [toml")
    assert probe.fire(guard).reason == "Not here."
