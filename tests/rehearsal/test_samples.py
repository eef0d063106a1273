from pathlib import Path

import pytest

from sandboxer.dialects import DIALECTS, read_hook_file
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES
from sandboxer.rehearsal.given import given_events
from sandboxer.rehearsal.samples import samples_for
from tests.plugins.building import hooks

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
PROJECT = Path("/project")


def subjects(document, dialect="claude"):
    [hook] = DIALECTS[dialect].read(document, Path("hooks.json")).hooks
    return [sample.subject for sample in samples_for(hook, PROJECT)]


@pytest.mark.parametrize("event", EVENT_TYPES)
def test_every_event_has_a_sample(event):
    assert subjects(hooks(event=event))


@pytest.mark.parametrize(
    ("event", "matcher", "rule", "expected"),
    [
        ("PreToolUse", "Bash", "Bash(git push:*)", ["Bash git push"]),
        ("PreToolUse", "Read", "Read(src/**/*.{ts,js})", ["Read /project/src/sandboxer_sample.ts"]),
        ("PreToolUse", "Read", "Read(../../x)", []),
        ("PreToolUse", "^mcp__(github|gitlab)__.*$", None, ["mcp__github__sample"]),
        ("PreToolUse", "Skill|ExitPlanMode", None, ["Skill", "ExitPlanMode"]),
        ("SessionStart", "clear|compact", None, ["clear"]),
        ("SubagentStop", "reviewer", None, ["reviewer"]),
        ("FileChanged", ".envrc|.env", None, ["/project/.envrc"]),
    ],
)
def test_a_sample_suits_the_matcher_and_the_rule(event, matcher, rule, expected):
    assert subjects(hooks(event=event, matcher=matcher, **({"if": rule} if rule else {}))) == expected


def test_samples_for_other_agents_matchers():
    assert subjects(hooks(event="BeforeTool", matcher="run_shell_command"), "gemini") == ["Bash git status"]
    cursor = {"hooks": {"beforeShellExecution": [{"command": "x", "matcher": r"curl\s+-X|wget"}]}}
    assert subjects(cursor, "cursor") == ["Bash curl -X"]


@pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of published files")
def test_every_sound_published_hook_gets_a_sample():
    unsuited, count = [], 0
    for folder in ("claude-plugin", "codex", "gemini", "cursor", "copilot"):
        for path in (CORPUS / folder).glob("*.json"):
            file = read_hook_file(path, folder.partition("-")[0])
            for hook in file.hooks:
                if hook.event in EVENT_TYPES and not any(
                    hook.entry.startswith(it.entry) for it in file.problems
                ):
                    count += 1
                    unsuited += [] if samples_for(hook, PROJECT) else [(path.name, hook.event, hook.matcher)]
    assert count and unsuited == []


@pytest.mark.parametrize(
    "data",
    [
        b'{"hook_event_name": "stop"}\r\n\r\n{"hook_event_name": "Setup"}\r\n',
        '[{"hook_event_name": "Stop"},\n // then\n {"hook_event_name": "Setup"},]'.encode("utf-16"),
    ],
)
def test_given_events_as_lines_or_as_an_array(data):
    assert [sample.event for sample in given_events(data, "f")] == ["Stop", "Setup"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "f holds no events"),
        (b'{"hook_event_name": "Stop"}\n{}', "f: line 2 names no event"),
        (b'[{"hook_event_name": "Stpo"}]', "f: event 1: There is no event named"),
        (b"[1]", "f: event 1 must be a JSON object"),
    ],
)
def test_a_bad_given_event_is_located(data, message):
    with pytest.raises(InputError, match=message):
        given_events(data, "f")


def test_lines_of_events_may_have_comments_and_any_line_ends():
    data = b'// Mine.\r{"hook_event_name": "Stop"} // First.\r// More.\r{"hook_event_name": "Setup"}\r'
    assert [sample.event for sample in given_events(data, "f")] == ["Stop", "Setup"]
