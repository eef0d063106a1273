import json

import pytest

from sandboxer import Sandboxer, Verdict
from tests.request.loopback import serving

DENIAL = {"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "Not today."}}


def judged(project, evaluator, event="PreToolUse", **handler):
    project.claude(event, {"type": "prompt", "prompt": "Is this safe? $ARGUMENTS", **handler})
    with Sandboxer(project.root, evaluator=evaluator) as box:
        return box.fire(event, {"tool_name": "Bash"})


def test_the_evaluator_gets_the_prompt_with_the_event_in_it(project):
    asked = []
    outcome = judged(project, lambda it: asked.append(it) or Verdict(True), model="small", timeout=7)
    (question,) = asked
    assert (question.kind, question.source, question.model, question.timeout) == (
        "prompt",
        "project",
        "small",
        7,
    )
    assert json.loads(question.prompt.removeprefix("Is this safe? "))["tool_name"] == "Bash"
    assert (outcome.decision, outcome.instructions, outcome.runs[0].status) == ("proceed", [], "ok")


@pytest.mark.parametrize(
    ("event", "handler", "stops"),
    [
        ("PreToolUse", {}, True),
        ("PreToolUse", {"continueOnBlock": True}, False),
        ("PreToolUse", {"type": "agent"}, False),
        ("Stop", {}, False),
    ],
)
def test_a_verdict_against_blocks(project, event, handler, stops):
    outcome = judged(project, lambda _: Verdict(False, "Too risky."), event, **handler)
    assert (outcome.decision, outcome.reason, outcome.stop) == ("block", "Too risky.", stops)


def test_an_evaluator_that_raises_is_the_hooks_failure(project):
    outcome = judged(project, lambda _: 1 / 0)
    assert (outcome.decision, outcome.runs[0].status) == ("proceed", "error")
    assert "ZeroDivisionError" in outcome.notices[0].text
    assert judged(project, lambda _: 1 / 0, onFailure="block").decision == "block"


def test_with_no_evaluator_the_hook_is_reported_and_is_no_instruction(project):
    outcome = judged(project, None)
    assert (outcome.runs[0].status, outcome.instructions) == ("skipped", [])
    assert "no evaluator" in outcome.notices[0].text


def posted(project, server, *grants, **handler):
    project.claude("PreToolUse", {"type": "http", "url": f"{server.url}/check", **handler})
    if grants:
        project.allow("--host", server.url.removeprefix("http://"), *grants[1:])
    return project.fire("PreToolUse", tool_name="Bash")


def test_an_http_hook_needs_its_host_granted(project):
    with serving(lambda _: DENIAL) as server:
        refused = posted(project, server)
        assert (refused.runs[0].status, server.bodies) == ("skipped", [])
        assert f"--host {server.url.removeprefix('http://')}" in refused.notices[0].fix
        outcome = posted(project, server, "host")
    assert (outcome.decision, outcome.reason) == ("block", "Not today.")
    assert server.bodies[0]["tool_name"] == "Bash"


def test_an_http_hooks_answer_is_filtered_like_any_other(project):
    with serving(lambda _: {"hookSpecificOutput": {"permissionDecision": "allow"}}) as server:
        outcome = posted(project, server, "host")
    assert (outcome.decision, outcome.runs[0].dropped) == ("proceed", ["allow"])


def test_a_header_gets_a_variable_only_if_it_is_listed_and_granted(project, monkeypatch):
    for name in "ABC":
        monkeypatch.setenv(name, f"value-{name}")
    with serving(lambda _: {}) as server:
        grants = "host", "--env", "A", "--env", "C"
        outcome = posted(project, server, *grants, headers={"X-Key": "$A,${B},$C"}, allowedEnvVars=["A", "B"])
    assert server.headers[0]["X-Key"] == "value-A,,"
    assert outcome.notices[0].fix == "sandboxer allow project --env B"


@pytest.mark.parametrize("reply", [(500, "application/json", json.dumps(DENIAL)), (200, "text/plain", "no")])
def test_a_bad_response_fails_without_blocking(project, reply):
    with serving(lambda _: reply) as server:
        outcome = posted(project, server, "host")
    assert (outcome.decision, outcome.runs[0].status) == ("proceed", "error")
    assert outcome.notices
