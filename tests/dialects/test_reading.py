import json
from pathlib import Path

import pytest

from sandboxer.dialects import DIALECTS, read_hook_file
from sandboxer.dialects.reading import MAX_ENTRIES
from sandboxer.errors import InputError
from tests.dialects.support import hook, read

GOOD = {"type": "command", "command": "good"}
CORPUS = Path(__file__).parents[3] / "shared" / "corpus"


@pytest.mark.parametrize(
    "document",
    [
        {"hooks": {"Stop": [{"hooks": [GOOD]}]}},
        {"Stop": [{"hooks": [GOOD]}]},
        {"hooks": {"Stop": [GOOD]}},
        {"hooks": {"Stop": GOOD}},
        {"hooks": {"hooks": {"Stop": [{"hooks": [GOOD]}]}}},
        {"hooks": {"// Stop": "a comment", "stop": [{"_comment": "x"}, {"command": "good"}]}},
        {"Hooks": [{"Event": "STOP", "Type": "Command", "Command": "good", "Enabled": "TRUE"}]},
        [{"event": "Stop", **GOOD}],
        {"statusLine": {"type": "command", "command": "bar"}, "hooks": {"Stop": [GOOD]}},
    ],
)
def test_odd_shapes_give_the_same_hook(document):
    found = read(document)
    assert [(h.event, h.command, h.enabled) for h in found.hooks] == [("Stop", "good", True)]
    assert not found.problems


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("echo", "must be an object"),
        ({}, 'no "command"'),
        ({"command": " "}, 'no "command"'),
        ({"command": ["a"]}, "must be a string"),
        ({"command": "a\0"}, "NUL"),
        ({"command": "a" * 2**17}, "128 KiB"),
        ({"command": "a", "type": "script"}, "no hook type"),
        ({"command": "a", "args": "b"}, '"args"'),
        ({"command": "a", "matcher": {"tool": "Edit"}}, "not a string"),
        ({"command": "a", "enabled": "maybe"}, '"enabled"'),
        ({"command": "a", "type": "prompt"}, 'no "prompt"'),
    ],
)
def test_a_bad_entry_is_named_and_spares_its_neighbours(entry, cause):
    found = read({"hooks": {"Stop": [{"hooks": [GOOD, entry, GOOD]}]}})
    (problem,) = found.problems
    assert len(found.hooks) == 2
    assert (problem.entry, problem.event, problem.lost) == ("hooks.Stop[0].hooks[1]", "Stop", True)
    assert cause in problem.text


@pytest.mark.parametrize(
    ("dialect", "event", "fields", "cause"),
    [
        ("claude", "PreToolUs", {}, "no event named"),
        ("cursor", "workspaceOpen", {}, "no equivalent"),
        ("claude", "PreToolUse", {"matcher": "*.py"}, "not a valid regular expression"),
        ("claude", "PreToolUse", {"matcher": "tools:Write AND x"}, "no AND"),
        ("claude", "Stop", {"if": "Bash(git *)"}, "never runs on Stop"),
        ("claude", "Stop", {"command": "x ${user_config.KEY}"}, "shell command"),
        ("gemini", "SessionStart", {"matcher": "startup|resume"}, "exact word"),
        ("copilot", "preToolUse", {"env": ["A"]}, '"env"'),
    ],
)
def test_a_hook_that_can_never_run_is_kept_and_reported(dialect, event, fields, cause):
    found = read({"hooks": {event: [GOOD | fields]}}, dialect)
    assert len(found.hooks) == 1
    assert [cause in problem.text and problem.lost for problem in found.problems] == [True]


def test_hooks_under_a_mistyped_key_are_reported():
    found = read({"hook": {"Stop": [{"hooks": [GOOD]}]}})
    assert [problem.entry for problem in found.problems] == ["hook"]


def test_repeated_keys_lose_no_hook_in_silence(tmp_path):
    file = tmp_path / "hooks.json"
    file.write_text('{"hooks": {"Stop": [{"command": "a"}], "Stop": [{"command": "b", "command": "c"}]}}')
    found = read_hook_file(file)
    assert [h.command for h in found.hooks] == ["a", "c"]
    assert [(p.lost, '"b"' in p.text) for p in found.problems] == [(False, False), (True, True)]


def test_a_timeout_counts_in_the_dialects_unit():
    assert hook("claude", "Stop", timeout=600).timeout == 600
    assert hook("gemini", "AfterAgent", timeout=600).timeout == 0.6
    assert hook("copilot", "agentStop", timeoutSec="5").timeout == 5


@pytest.mark.parametrize(("written", "seconds"), [(30000, 30000), (-1, None), (True, None), ("soon", None)])
def test_a_doubtful_timeout_is_reported_and_the_hook_runs(written, seconds):
    found = read({"Stop": [GOOD | {"timeout": written}]})
    assert found.hooks[0].timeout == seconds
    assert [problem.lost for problem in found.problems] == [False]


def test_entries_past_the_limit_are_reported():
    found = read({"Stop": [GOOD] * (MAX_ENTRIES + 1)})
    assert len(found.hooks) == MAX_ENTRIES
    assert "more than 1,000" in found.problems[0].text


def test_matchers_past_a_files_limit_are_reported_and_plain_ones_stay():
    costly = [GOOD | {"matcher": f"{number}x{{1900}}"} for number in range(30)]
    found = read({"PreToolUse": [*costly, GOOD | {"matcher": "Bash"}]})
    assert (len(found.hooks), len(found.problems), found.hooks[-1].matcher) == (27, 4, "Bash")


def test_a_command_pasted_with_a_no_break_space_is_pointed_out():
    assert "no-break" in read({"Stop": [{"command": "node\u00a0guard.js"}]}).problems[0].text


def test_a_prompt_is_an_instruction_only_in_lyna():
    assert hook("lyna", "PreSend", type="prompt").kind == "instruction"
    assert hook("claude", "Stop", type="prompt", prompt="Done?").kind == "prompt"
    assert hook("cursor", "stop", type="prompt", prompt="Done?").kind == "prompt"


def test_each_agents_off_switch_is_read():
    assert read({"disableAllHooks": True}).disables_all
    assert read({"features": {"hooks": False}}, "codex").disables_all
    assert read({"hooksConfig": {"enabled": False}}, "gemini").disables_all
    named = {"hooksConfig": {"disabled": ["n"]}, "hooks": {"AfterAgent": [GOOD | {"name": "n"}, GOOD]}}
    assert [h.enabled for h in read(named, "gemini").hooks] == [False, True]


def test_codex_config_is_toml_and_its_trust_records_are_no_hooks(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(
        '[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ncommand = "a"\n[hooks.state.x]\ntrusted_hash = "1"\n'
    )
    found = read_hook_file(file)
    assert ([(h.dialect, h.command) for h in found.hooks], found.problems) == ([("codex", "a")], ())


NESTED = {"hooks": {"SessionStart": [{"hooks": [GOOD]}]}}
GHAST = {"extensions": {"ai.trapezohe.ghast": {"hooks": "./hooks/hooks.json"}}}


@pytest.mark.parametrize(
    ("files", "dialect"),
    [
        ({".gemini/settings.json": NESTED}, "gemini"),
        ({".github/hooks/x.json": NESTED}, "copilot"),
        ({"hooks/hooks.json": NESTED}, "claude"),
        ({"my-codex-advisor.json": NESTED}, "claude"),
        ({"hooks/hooks.json": NESTED, "gemini-extension.json": {}}, "gemini"),
        ({"hooks/hooks.json": NESTED, "plugin.json": GHAST}, "ghast"),
        ({"hooks/codex-hooks.json": NESTED, ".claude-plugin/plugin.json": {}}, "codex"),
        ({"x.json": {"hooks": [{"event": "Stop", **GOOD}]}}, "lyna"),
        ({"x.json": {"hooks": {"BeforeTool": [{"hooks": [GOOD]}]}}}, "gemini"),
        ({"x.json": {"version": 1, "hooks": {"stop": [GOOD]}}}, "cursor"),
        ({"x.json": {"version": 1, "hooks": {"preToolUse": [{"bash": "a"}]}}}, "copilot"),
    ],
)
def test_the_dialect_is_told_from_place_manifest_or_shape(tmp_path, files, dialect):
    for name, document in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(document))
    assert read_hook_file(tmp_path / next(iter(files))).hooks[0].dialect == dialect


def test_an_unknown_dialect_is_refused_with_the_choices(tmp_path):
    with pytest.raises(InputError, match="lyna, claude"):
        read_hook_file(tmp_path / "x.json", "vim")


def commands(value, path=""):
    """Where each command stands, found with no knowledge of any dialect."""
    if isinstance(value, dict):
        if any(isinstance(value.get(key), str) for key in ("command", "bash")):
            yield path
        for key, member in value.items():
            yield from commands(member, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from commands(item, f"{path}[{index}]")


@pytest.mark.skipif(not CORPUS.is_dir(), reason="needs a corpus of public hook files beside the checkout")
def test_no_command_in_public_files_is_lost_without_a_report():
    loaded = 0
    for file in CORPUS.glob("*/*.json"):
        dialect = file.parent.name.partition("-")[0]
        document = json.loads(file.read_bytes())
        if dialect not in DIALECTS:
            continue
        if file.parent.name == "claude-manifest":
            document = document["hooks"]
            if not isinstance(document, dict):
                continue
            found = read(document)
        else:
            found = read_hook_file(file, dialect)
        accounted = {h.entry for h in found.hooks} | {p.entry for p in found.problems if p.lost}
        expected = {path for path in commands(document) if not path.startswith(("statusLine", "mcpServers"))}
        assert expected <= accounted, file
        loaded += len(found.hooks)
    assert loaded > 500
