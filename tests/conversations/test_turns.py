import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from sandboxer import AsyncSandboxer, Blocked
from sandboxer.conversations import state
from sandboxer.store import conversations as table
from tests.conversations.talk import added, context, counting, prepare, run, say, stored, tool_round, user
from tests.support import wait_until

REPLY = {"role": "assistant", "content": "Done."}


def by_message(request):
    return [added(message) for message in request["messages"]]


@pytest.mark.parametrize("keeps", [False, True], ids=["own history", "prepared history"])
def test_instructions_stay_put_through_a_turn_and_end_with_it(project, session, keeps):
    project.lyna(run("UserPromptSubmit", counting("prompt")), run("PostToolUse", "echo E501; exit 1"))
    history, sent = [], []

    def send(*messages):
        history.extend(messages)
        sent.append(prepare(session, *history))
        history[:] = sent[-1]["messages"] if keeps else history

    session.fire("UserPromptSubmit", {"prompt": "One"})
    send(user("One"))
    for number in (1, 2):
        session.fire("PostToolUse", {"tool_name": "Edit"})
        send(*tool_round(number))
    send(*tool_round(3))
    for earlier, later in pairwise(sent):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
    assert [len(texts) for texts in by_message(sent[-1])] == [1, 0, 1, 0, 1, 0, 0]
    assert "E501" in added(sent[1]["messages"][2])[0]

    session.fire("UserPromptSubmit", {"prompt": "Two"})
    send(REPLY, user("Two"))
    assert by_message(sent[-1]) == [[]] * 8 + [["prompt 2"]]


def test_the_reason_of_a_block_after_a_tool_reaches_the_model(project, session):
    project.lyna(run("PostToolUse", "echo Unused import. >&2; exit 2"))
    session.fire("PostToolUse")
    assert added(prepare(session, user("Hi"), *tool_round(1))["messages"][2]) == ["Unused import."]


def test_fixed_words_and_those_of_presend_are_placed_once_in_a_turn(project, session):
    project.lyna(say("PostToolUse", "Check it."), run("PreSend", context("Be safe.")))
    history = [user("Hi")]
    for number in range(3):
        session.fire("PostToolUse")
        history += tool_round(number)
        request = prepare(session, *history)
    assert added(request) == added(request["messages"][2]) == ["Check it.", "Be safe."]


def test_preparing_again_replaces_what_presend_said(project, session):
    project.lyna(run("PreSend", counting("send")))
    assert added(session.prepare(prepare(session), "anthropic")) == ["send 2"]


def test_what_came_between_prompts_waits_but_an_unsent_prompts_words_do_not(project, session):
    project.lyna(run("UserPromptSubmit", counting("prompt")), say("FileChanged", "A file changed."))
    for event in ("UserPromptSubmit", "FileChanged", "UserPromptSubmit"):
        session.fire(event)
    assert added(prepare(session)) == ["A file changed.", "prompt 2"]


def test_a_new_prompt_ends_the_turn_for_a_caller_who_fires_no_prompt_event(project, session):
    project.lyna(say("FileChanged", "A file changed."))
    session.fire("FileChanged")
    assert added(prepare(session, user("One"))) == ["A file changed."]
    assert added(prepare(session, user("One"), *tool_round(1))) == ["A file changed."]
    assert added(prepare(session, user("One"), REPLY, user("One"))) == []


def test_a_trimmed_or_compacted_history_keeps_the_prompts_instructions(project, session):
    project.lyna(say("UserPromptSubmit", "Rule."))
    session.fire("UserPromptSubmit")
    prepare(session, user("Old"), REPLY, user("New"))
    assert by_message(prepare(session, user("New"), REPLY, user("Go on"))) == [["Rule."], [], []]
    assert by_message(prepare(session, user("Summary"), *tool_round(1))) == [["Rule."], [], []]


def test_a_blocked_prompt_cannot_be_sent_and_leaves_the_last_turn_as_it_was(project, session):
    guard = "if grep -q secret; then echo No secrets. >&2; exit 2; fi"
    project.lyna(run("UserPromptSubmit", counting("prompt")), run("UserPromptSubmit", guard))
    session.fire("UserPromptSubmit", {"prompt": "Hi"})
    before = prepare(session)
    assert session.fire("UserPromptSubmit", {"prompt": "my secret"}).decision == "block"
    with pytest.raises(Blocked, match="No secrets"):
        prepare(session, user("Hi"), REPLY, user("my secret"))
    assert prepare(session) == before


def test_presend_sees_the_history_but_no_options_and_a_block_loses_nothing(project, session, outcomes):
    project.lyna(
        say("FileChanged", "Waits."), run("PreSend", "tee /dev/stderr | grep -q AKIA && exit 2; true")
    )
    session.fire("FileChanged")
    request = {"model": "m", "messages": [user("AKIA"), REPLY, user("Hi")], "extra_headers": {"key": "sk-1"}}
    with pytest.raises(Blocked) as refusal:
        session.prepare(request, "anthropic")
    seen = json.loads(refusal.value.outcome.runs[0].stderr)
    assert (seen["prompt"], seen["model"], seen["api"]) == ("Hi", "m", "anthropic")
    assert seen["request"]["messages"] == request["messages"]
    assert "sk-1" not in json.dumps(seen)
    assert added(prepare(session)) == ["Waits."]


def test_presend_sees_only_the_prompt_if_its_policy_withholds_the_transcript(project, session, outcomes):
    project.lyna(run("PreSend", "cat >&2"))
    project.allow("--policy", "strict")
    prepare(session, user("Earlier"), REPLY, user("Hi"))
    (ran,) = outcomes[-1].runs
    assert json.loads(ran.stderr)["prompt"] == "Hi" and "Earlier" not in ran.stderr
    assert "withholds the conversation" in outcomes[-1].notices[0].text


def test_a_subagent_has_its_own_instructions_and_no_others(project, session):
    project.lyna(
        *(say(it, it) for it in ("SessionStart", "UserPromptSubmit", "SubagentStart", "PostToolUse"))
    )
    session.fire("UserPromptSubmit")
    session.fire("SubagentStart")
    session.fire("SubagentStart", {"agent_id": "a"})
    session.fire("PostToolUse", {"agent_id": "a"})
    own = prepare(session, agent_id="a")
    assert (added(own["system"]), added(own["messages"])) == (["SubagentStart"], ["PostToolUse"])
    assert added(prepare(session, agent_id="b")) == []
    assert sorted(added(prepare(session))) == ["SessionStart", "UserPromptSubmit"]
    session.fire("SubagentStop", {"agent_id": "a"})
    assert added(prepare(session, agent_id="a")) == []


def test_late_output_arrives_with_the_next_request(project, session, outcomes):
    reply = {"systemMessage": "Tests ran.", "hookSpecificOutput": {"additionalContext": "2 failed"}}
    project.claude("PostToolUse", {"command": f"echo '{json.dumps(reply)}'", "async": True})
    assert not session.fire("PostToolUse").instructions
    wait_until(lambda: not project.box._dispatcher.busy)
    session.fire("UserPromptSubmit")
    assert added(prepare(session)) == added(prepare(session)) == ["2 failed"]
    assert [message for it in outcomes for message in it.messages] == ["Tests ran."]


def test_late_output_does_not_bring_an_ended_conversation_back(project, session):
    project.claude("PostToolUse", {"command": "sleep 0.3; " + context("late"), "async": True})
    session.fire("PostToolUse")
    session.fire("SessionEnd")
    wait_until(lambda: not project.box._dispatcher.busy)
    assert not stored(project)


def test_concurrent_events_lose_nothing(project, session):
    project.lyna(*(say("PostToolUse", f"n{i}") | {"matcher": f"T{i}"} for i in range(40)))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda i: session.fire("PostToolUse", {"tool_name": f"T{i}"}), range(40)))
    assert sorted(added(prepare(session))) == sorted(f"n{i}" for i in range(40))


def test_a_long_turn_sheds_its_oldest_instructions_and_says_so(project, session, outcomes, monkeypatch):
    monkeypatch.setattr(state, "MOST_NOTES", 4)
    project.lyna(say("UserPromptSubmit", "Rule."), run("PostToolUse", counting("n")))
    for event in ["UserPromptSubmit"] + ["PostToolUse"] * 5:
        session.fire(event)
    assert added(prepare(session)) == ["Rule.", "n 4", "n 5"]
    assert "oldest instructions were dropped" in outcomes[0].notices[0].text


def test_state_expires_and_the_table_is_bounded(project, session, monkeypatch):
    monkeypatch.setattr(table, "MOST_CONVERSATIONS", 3)
    monkeypatch.setattr(table, "_PRUNE_SECONDS", 0)
    project.lyna(say("FileChanged", "Changed."))
    for name in ("a", "b", "c", "d", "talk"):
        project.box.session(name).fire("FileChanged")
    assert sorted(row[0] for row in stored(project)) == ["c", "d", "talk"]
    project.box._dispatcher.store.database.direct("UPDATE conversations SET updated_at = 1")
    assert added(prepare(session)) == []
    assert [row[0] for row in stored(project)] == ["talk"]


def test_an_event_with_no_session_keeps_nothing(project):
    project.lyna(say("UserPromptSubmit", "Rule."))
    assert project.fire("UserPromptSubmit").instructions
    assert not stored(project)


@pytest.mark.parametrize("name", ["default", "é\0'; --", "x" * 5000])
def test_any_name_is_a_conversation(project, name):
    project.lyna(say("UserPromptSubmit", "Rule."))
    project.box.session(name).fire("UserPromptSubmit")
    assert added(prepare(project.box.session(name))) == ["Rule."]


def test_notices_of_prepare_are_shown_once_by_default(project, capsys):
    project.claude("PreSend", {"type": "prompt", "prompt": "Fine?"})
    for _ in range(2):
        prepare(project.box.session("talk"))
    assert capsys.readouterr().err.count("no evaluator") == 1


def test_the_async_session_does_the_same(project):
    project.lyna(say("UserPromptSubmit", "Rule."))

    async def talk():
        async with AsyncSandboxer(project.root) as box:
            await box.session("talk").fire("UserPromptSubmit")
            return await prepare(box.session("talk"))

    assert added(asyncio.run(talk())) == ["Rule."]


@pytest.mark.parametrize("api", ["anthropic", "gemini"])
def test_a_prompt_sent_along_with_a_tools_result_is_checked_too(project, session, api):
    def request(text):
        if api == "gemini":
            parts = [{"functionResponse": {"name": "edit"}}, {"text": text}]
            return {"contents": [{"parts": [{"text": "One"}]}, {"parts": parts}]}
        call, result = tool_round(1)
        return {"messages": [user("One"), call, user([*result["content"], {"type": "text", "text": text}])]}

    project.lyna(
        run("UserPromptSubmit", "! grep -q first || exit 2"),
        run("PreSend", "! jq .prompt | grep -q second || exit 2"),
    )
    session.prepare(request("harmless"), api)
    assert session.fire("UserPromptSubmit", {"prompt": "first"}).decision == "block"
    for text in ("first", "second"):
        with pytest.raises(Blocked):
            session.prepare(request(text), api)


def test_half_a_surrogate_pair_does_not_keep_a_guard_from_a_prompt(project, session):
    project.lyna(run("UserPromptSubmit", "grep -o 'cut.*off' >&2; exit 2"))
    assert session.fire("UserPromptSubmit", {"prompt": "cut \ud83d off"}).reason == "cut \ufffd off"
