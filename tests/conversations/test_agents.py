import os

import pytest

from sandboxer.conversations import Conversations
from sandboxer.dispatch import Call, Dispatcher
from sandboxer.errors import StoreError
from sandboxer.events import make_event
from sandboxer.settings import Settings
from sandboxer.store import Store
from sandboxer.store.conversations import ConversationTable
from tests.conversations.talk import context, run, say, stored
from tests.support import wait_until


@pytest.fixture
def replica(project, bubblewrap):
    """Makes a function that fires as an agent, through a dispatcher of its own."""
    dispatchers = []

    def make(environ=(), **options):
        settings = Settings({**os.environ, **dict(environ)}, str(project.root))
        dispatchers.append(dispatcher := Dispatcher(Store(settings), settings))

        def fire(name, session="talk", **payload):
            event = make_event(name, {"session_id": session, **payload}, cwd=settings.cwd, agent="claude")
            outcome = Conversations(dispatcher, **options).fire(Call(project.root, settings), event)
            wait_until(lambda: not dispatcher.busy)
            return outcome

        return fire

    yield make
    for dispatcher in dispatchers:
        dispatcher.close()
        dispatcher.store.close()


def texts(outcome):
    return [it.text for it in outcome.instructions]


def test_late_output_comes_once_with_the_next_event_that_can_carry_it(project, replica):
    project.lyna(run("FileChanged", context("late"), **{"async": True}))
    fire = replica()
    fire("PostToolUse")
    fire("FileChanged")
    assert texts(fire("Stop")) == texts(fire("PostToolUse", agent_id="helper")) == []
    assert texts(fire("PostToolUse", session="another")) == []
    assert texts(fire("PostToolUse")) == ["late"]
    assert texts(fire("PostToolUse")) == []
    assert not stored(project)


def test_late_output_reaches_another_process(project, replica):
    project.lyna(run("FileChanged", context("late"), **{"async": True}))
    one, other = replica(), replica(replicated=True)
    other("PostToolUse")
    one("FileChanged")
    assert texts(other("PostToolUse")) == ["late"]
    one("FileChanged")
    assert texts(replica()("UserPromptSubmit")) == ["late"]


def test_a_notice_shows_once_in_each_conversation(project, replica):
    project.claude("Stop", {"type": "prompt", "prompt": "Done?"})
    fire = replica()
    assert fire("Stop").notices
    assert not fire("Stop").notices and not replica()("Stop").notices
    assert fire("Stop", session="another").notices


def test_a_block_is_explained_each_time(project, replica, tmp_path):
    project.lyna(run("PreToolUse", "true"))
    fire = replica({"SANDBOXER_BACKEND": "docker", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    first, second = fire("PreToolUse"), fire("PreToolUse")
    assert second.decision == "block"
    assert first.notices and second.notices == first.notices


def test_warm_events_do_not_look_at_the_state_and_a_fault_there_loses_no_answer(
    project, replica, monkeypatch
):
    def fail(*_):
        raise StoreError("The disk is full.")

    project.lyna(say("UserPromptSubmit", "Rule."), run("UserPromptSubmit", "exit 0") | {"type": "unknown"})
    fire = replica()
    assert fire("UserPromptSubmit").notices
    monkeypatch.setattr(ConversationTable, "change", fail)
    warm, cold = fire("UserPromptSubmit"), fire("UserPromptSubmit", session="another")
    assert texts(warm) == texts(cold) == ["Rule."]
    assert not warm.notices
    assert "The disk is full." in cold.notices[-1].text
