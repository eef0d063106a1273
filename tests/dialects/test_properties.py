"""No file, payload or output, however odd, makes a dialect raise anything but `InputError`."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandboxer.dialects import DIALECTS
from sandboxer.dialects.detection import detect
from sandboxer.dialects.translation import EVENTS
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES
from tests.dialects.support import BASH, EDIT, hook, invocation, matches, read, reply

quick = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def documents(words):
    word = st.sampled_from(words.split())
    leaves = word | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner), max_leaves=12
    )


FILES = documents(
    "hooks event Stop PreToolUse command type prompt matcher timeout args if env enabled exec name"
)
OUTPUTS = documents(
    "hookSpecificOutput decision reason continue permissionDecision permission deny allow behavior "
    "additionalContext tool_input modifiedArgs modifiedResult updated_input updatedInput command file_path"
)
KEYS = st.sampled_from(["type", "matcher", "timeout", "args", "if", "env", "enabled", "exec", "cwd", "shell"])


@quick
@given(document=FILES, fields=st.dictionaries(KEYS, FILES, max_size=2))
def test_any_document_can_be_read_and_its_hooks_started(document, fields):
    assert detect("hooks.json", document) in DIALECTS
    for dialect in DIALECTS:
        assert all(problem.text for problem in read({"hooks": document}, dialect).problems)
        assert all(found.command for found in read(document, dialect).hooks)
        found = read({"PreToolUse": [{"command": "a", **fields}]}, dialect)
        assert found.hooks or found.problems
        for declared in found.hooks:
            with suppress(InputError):
                matches(declared, BASH)
                invocation(declared, BASH)


@quick
@given(
    output=OUTPUTS, banner=st.sampled_from(["", "", "{", "x\n"]), code=st.sampled_from([0, 0, 1, 2, 127, -9])
)
def test_any_output_can_be_interpreted(output, banner, code):
    for dialect in DIALECTS:
        for event in ("PreToolUse", "PostToolUse", "PermissionRequest", "Stop", "SessionStart"):
            for document in (output, {"hookSpecificOutput": output}):
                text = banner + json.dumps(document)
                answer = reply(hook(dialect, event), text, code, payload=EDIT, env_file=text)
                assert answer.decision != "block" or answer.reason


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_event_can_be_matched_fed_and_answered(dialect):
    for event in [*EVENT_TYPES, *(name for name, claude in EVENTS.get(dialect, {}).items() if claude)]:
        declared = hook(dialect, event, matcher="x.*y")
        assert isinstance(matches(declared), bool)
        assert json.loads(invocation(declared).stdin)["cwd"] == "/app"
        assert reply(declared, "{}").decision == "proceed"


@quick
@given(matcher=st.text(r"ab()[]{}|*+?^$\.,-:<=!19", min_size=1, max_size=12), tool=st.text("ab", max_size=6))
def test_a_matcher_works_or_was_reported_on_loading(matcher, tool):
    found = read({"PreToolUse": [{"command": "a", "matcher": matcher}]})
    try:
        matches(found.hooks[0], {"tool_name": tool})
    except InputError:
        assert found.problems
    else:
        assert not found.problems


@quick
@given(names=st.lists(st.text("abc_", min_size=1, max_size=2), min_size=1), tool=st.text("abc_", max_size=2))
def test_a_list_of_names_matches_exactly_those(names, tool):
    assert matches(hook("claude", "PreToolUse", matcher="|".join(names)), {"tool_name": tool}) == (
        tool in names
    )
