import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from sandboxer import Sandboxer
from sandboxer.conversations import opening
from tests.conversations.talk import added, context, counting, install, prepare, run, say, stored, user


def test_session_start_runs_at_the_first_request_and_is_reused(project, session):
    project.lyna(run("SessionStart", counting("start")))
    first = prepare(session)
    assert added(first["system"]) == ["start 1"]
    assert prepare(project.box.session("talk"), user("Other"))["system"] == first["system"]
    assert added(prepare(project.box.session("another"))) == ["start 2"]


def test_one_that_was_fired_is_not_run_again(project, session):
    project.lyna(run("SessionStart", counting("start")))
    session.fire("SessionStart")
    assert added(prepare(session)) == ["start 1"]


def test_conversations_share_the_bytes_of_the_same_instructions(project, session):
    project.lyna(say("SessionStart", "Be brief."))
    assert prepare(session)["system"] == prepare(project.box.session("another"))["system"]


def test_only_automatic_compaction_of_the_main_agent_rebuilds(project, session):
    project.lyna(run("SessionStart", counting("start")))
    prepare(session)
    session.fire("PostCompact", {"trigger": "manual"})
    session.fire("PostCompact", {"trigger": "auto", "agent_id": "helper"})
    assert added(prepare(session)) == ["start 1"]
    session.fire("PostCompact", {"trigger": "auto"})
    assert added(prepare(session)) == added(prepare(session)) == ["start 2"]


def test_a_hook_that_matches_only_startup_keeps_its_words_through_compaction(project, session):
    project.lyna(run("SessionStart", counting("start"), matcher="startup"))
    prepare(session)
    session.fire("PostCompact", {"trigger": "auto"})
    assert added(prepare(session)) == ["start 1"]


def test_an_edit_to_hooks_or_their_script_rebuilds_and_a_mere_save_does_not(project, session):
    project.write("hooks/start.sh", counting("start"))
    project.lyna(run("SessionStart", "sh hooks/start.sh"))
    prepare(session)
    project.lyna(run("SessionStart", "sh hooks/start.sh"))
    assert added(prepare(session)) == ["start 1"]
    project.write("hooks/start.sh", counting("other"))
    assert added(prepare(session)) == ["other 1"]
    project.lyna(say("SessionStart", "New."))
    assert added(prepare(session)) == ["New."]


def test_a_restart_of_the_program_rebuilds_and_older_workers_accept_the_result(project, session):
    project.lyna(run("SessionStart", counting("start")))
    prepare(session)
    program = """from sandboxer import Sandboxer
with Sandboxer() as box: box.session("talk").prepare({"messages": []}, "anthropic")"""
    subprocess.run([sys.executable, "-c", program], cwd=project.root, check=True)
    assert added(prepare(session)) == ["start 2"]


def test_a_disabled_plugins_instructions_stop_at_once(project, session):
    install(project, "style", {"SessionStart": "echo standing", "UserPromptSubmit": "echo passing"})
    session.fire("UserPromptSubmit", {"prompt": "Hi"})
    before = prepare(session)
    assert sorted(added(before)) == ["passing", "standing"]
    project.command("plugin", "disable", "style")
    assert added(session.prepare(before, "anthropic")) == []


def test_first_requests_at_once_run_it_once_even_past_the_claims_term(project, session, monkeypatch):
    monkeypatch.setattr(opening, "CLAIM_SECONDS", 0.6)
    project.lyna(run("SessionStart", "sleep 1; " + counting("start")))
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda _: added(prepare(session)), range(6))) == [["start 1"]] * 6


def test_the_claim_of_a_process_that_died_lapses(project, session):
    project.lyna(say("SessionStart", "Hello."))
    row = str(project.root), "talk", time.time(), f'{{"claimed_until": {time.time() + 0.2}}}'
    project.box._dispatcher.store.database.direct("INSERT INTO conversations VALUES (?, ?, ?, ?)", row)
    assert added(prepare(session)) == ["Hello."]


def test_it_is_tried_again_once_the_sandbox_works(project, session, outcomes, monkeypatch, tmp_path):
    project.lyna(run("SessionStart", "echo ready"))
    with monkeypatch.context() as broken:
        broken.setenv("SANDBOXER_BACKEND", "docker")
        broken.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
        with Sandboxer(project.root) as box:
            assert added(prepare(box.session("talk", on_outcome=outcomes.append))) == []
    assert outcomes[0].runs[0].status == "unavailable"
    assert added(prepare(session)) == ["ready"]


def test_a_failed_hook_is_tried_again_at_two_more_prompts_and_others_are_left_alone(project, session):
    project.lyna(run("SessionStart", counting("start")))
    install(project, "flaky", {"SessionStart": "exit 1"})
    for _ in range(5):
        session.fire("UserPromptSubmit")
        assert added(prepare(session)) == added(prepare(session)) == ["start 1"]
    assert sorted(it.source for it in project.box.runs()) == ["flaky", "flaky", "flaky", "project"]


def test_a_pause_withholds_instructions_and_loses_none(project, session):
    project.lyna(run("SessionStart", counting("start")))
    project.command("pause")
    session.fire("SessionStart")
    assert added(prepare(session)) == []
    project.command("resume")
    assert added(prepare(session)) == ["start 1"]


def test_clear_starts_afresh_and_session_end_frees_the_state(project, session):
    project.lyna(say("UserPromptSubmit", "Old."), run("SessionStart", context("Hello.")))
    session.fire("UserPromptSubmit")
    session.fire("SessionStart", {"source": "clear"})
    assert added(prepare(session)) == ["Hello."]
    assert stored(project)
    session.fire("SessionEnd")
    assert not stored(project)


def test_resuming_keeps_what_hooks_that_match_only_the_start_have_said(project, session):
    project.lyna(
        run("SessionStart", counting("start"), matcher="startup"),
        say("SessionStart", "Rules.") | {"matcher": "startup"},
        run("SessionStart", counting("always")),
    )
    prepare(session)
    for _ in range(2):
        session.fire("SessionStart", {"source": "resume"})
    assert added(prepare(session)) == ["start 1", "Rules.", "always 3"]
