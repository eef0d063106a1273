"""The JSON Schemas under schemas/."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from sandboxer.dialects import read_hook_file
from sandboxer.errors import InputError
from sandboxer.policy.files import read_layer

TOP = Path(__file__).parents[1]


def validator(kind):
    return Draft202012Validator(json.loads((TOP / f"schemas/{kind}.schema.json").read_text()))


@pytest.mark.parametrize("kind", ["hooks", "policy"])
def test_the_committed_schema_is_current(project, kind):
    printed = json.loads(project.command("schema", kind).stdout)
    Draft202012Validator.check_schema(printed)
    assert printed == validator(kind).schema, f"run: sandboxer schema {kind} > schemas/{kind}.schema.json"


def test_the_examples_and_the_bundled_policies_are_valid():
    for name in ("plugin/hooks/hooks.json", "project/.lyna_ai/hooks.json", "project/.claude/settings.json"):
        validator("hooks").validate(json.loads((TOP / "examples" / name).read_text()))
    for name in ("default", "strict", "workspace", "packages"):
        validator("policy").validate(tomllib.loads((TOP / f"policies/{name}.toml").read_text()))


@pytest.mark.parametrize(
    "hooks",
    [
        [{"event": "PreTool", "command": "true"}],
        [{"event": "Stop"}],
        [{"event": "Stop", "command": "true", "timeout": 0}],
        [{"event": "Stop", "command": "true", "type": "script"}],
        {"Stopp": [{"hooks": [{"type": "command", "command": "true"}]}]},
        {"Stop": [{"hooks": [{"type": "http", "command": "true"}]}]},
        "true",
    ],
)
def test_a_bad_hook_file_fails_both_the_schema_and_the_reader(project, hooks):
    assert not validator("hooks").is_valid({"hooks": hooks})
    assert read_hook_file(project.write("hooks.json", json.dumps({"hooks": hooks}))).problems


@pytest.mark.parametrize(
    "text", ["writes = []", 'write = "src"', 'answers = ["all"]', "limits.cpus = 0", 'limits.memory = "much"']
)
def test_a_bad_policy_fails_both_the_schema_and_the_reader(project, text):
    assert not validator("policy").is_valid(tomllib.loads(text))
    with pytest.raises(InputError):
        read_layer(project.write("policy.toml", text))


def test_a_reference_to_the_schema_changes_nothing(project):
    file = project.write(".lyna_ai/hooks.json", '{"$schema": "hooks.schema.json", "hooks": []}')
    project.write(".claude/settings.json", '{"$schema": "hooks.schema.json", "hooks": {}}')
    assert project.command("hooks", "add", "Stop", "true").returncode == 0
    outcome = project.fire("Stop")
    assert ([run.status for run in outcome.runs], outcome.notices) == (["ok"], [])
    assert json.loads(file.read_text())["$schema"] == "hooks.schema.json"
    validator("hooks").validate(json.loads(file.read_text()))
