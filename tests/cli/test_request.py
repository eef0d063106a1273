import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conversations.talk import added, counting, run, say, user

REQUEST = {"model": "m", "seed": 2**70, "temperature": 0.1, "messages": [user("Héllo 🌍")]}
OPTIONS = ("request", "--api", "anthropic", "--session", "talk")


def test_fire_and_request_share_a_conversation_that_outlasts_the_daemon(project, bubblewrap):
    project.lyna(run("SessionStart", counting("start")), say("UserPromptSubmit", "Rule."))
    project.cli("fire", "UserPromptSubmit", "--session", "talk")
    with ThreadPoolExecutor(3) as threads:
        (first,) = set(
            threads.map(lambda _: project.cli(*OPTIONS, input=json.dumps(REQUEST)).stdout, range(3))
        )
    built = json.loads(first)
    assert (added(built["system"]), added(built["messages"])) == (["start 1"], ["Rule."])
    project.cli("stop")
    assert project.cli(*OPTIONS, input=first).stdout == first


def test_all_else_is_untouched_in_any_encoding(project):
    assert json.loads(project.cli(*OPTIONS, input=json.dumps(REQUEST).encode("utf-16")).stdout) == REQUEST


def test_a_block_prints_its_reason_and_no_request(project, bubblewrap):
    project.lyna(run("PreSend", "echo Over budget. >&2; exit 2"))
    done = project.command(*OPTIONS, input=json.dumps(REQUEST))
    assert (done.returncode, done.stdout) == (2, "")
    assert "Over budget." in done.stderr


@pytest.mark.parametrize(
    ("api", "text", "words"),
    [
        ("anthropic", "", "not valid JSON"),
        ("anthropic", "[]", "not a JSON object"),
        ("anthropic", '{"contents": []}', "messages is missing"),
        ("anthropic", '{"messages": [{"role": "user", "content": 3}]}', "content is of type int"),
        ("openai-chat", '{"messages": ["Hi"]}', "messages[0]"),
        ("openai-responses", '{"messages": []}', "another API"),
        ("gemini", '{"contents": [3]}', "contents"),
        ("gemini", '{"contents": "Hi", "config": 3}', "config"),
        ("claude", "{}", "Use one of anthropic"),
    ],
)
def test_bad_input_is_named_before_any_hook_runs(project, api, text, words):
    project.lyna(run("SessionStart", "true"))
    done = project.command("request", "--api", api, "--session", "talk", input=text)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
    assert not project.box.runs()
