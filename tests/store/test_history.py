"""The team's view of the run log, on both databases."""

import time

from sandboxer.outcome import Run
from sandboxer.store.history import History, KeptEvent, RunFilter
from sandboxer.store.runs import Circumstances, new_run_id


def add(store, history, owner, project="p", ms=1.0, age=0, payload=""):
    run = Run(
        id=f"{int((time.time() - age) * 1000):011x}{new_run_id()[11:]}",
        source="s",
        hook="h",
        status="ok",
        duration_ms=ms,
    )
    history.add_event(run.id, KeptEvent(name="Stop", payload={"text": payload}))
    history.add_owner(run.id, owner, False, run.id)
    store.runs.add(run, Circumstances(time.time() - age, project, "session", "Stop", "file"))
    return run.id


def test_runs_are_filtered_paged_shared_and_timed(store):
    history = History(store.database, store.runs)
    ids = [add(store, history, *it) for it in (("ann", "p", 1), ("bob", "p", 5), ("ann", "q", 9))]

    def listed(projects=(), before=None, **wanted):
        return [ids.index(run.id) for run in history.recent(9, RunFilter(**wanted), projects, before)]

    assert (listed(), listed(owner="ann"), listed(["p"]), listed(before=ids[1])) == (
        [2, 1, 0],
        [2, 0],
        [1, 0],
        [0],
    )
    history.share(ids[0], True)
    assert history.find(ids[0], ())[0].shared and not history.find(ids[0], ["q"])
    (timing,) = history.timings(RunFilter(), ["p"], 60, lambda run: run.hook)
    assert (timing.runs, timing.total_ms, timing.max_ms) == (2, 6, 5)


def test_a_running_run_gives_way_to_its_record(store):
    history = History(store.database, store.runs)
    (ended,) = history.find(add(store, history, "ann"), ())
    running = ended.model_copy(update={"id": new_run_id(), "status": "running"})
    history.add_owner(running.id, "ann", False, "")
    for run in (running, ended.model_copy(update={"status": "running"})):
        history.show_running(run)
    assert [run.status for run in history.recent(9, RunFilter(), ())] == ["running", "ok"]


def test_old_runs_go_and_large_payloads_cost_no_runs(open_store, monkeypatch):
    monkeypatch.setenv("SANDBOXER_LOG_MB", "1")
    store = open_store()
    history = History(store.database, store.runs)
    old, first = add(store, history, "ann", age=100), add(store, history, "ann")
    for number in range(5):
        history.add_event(f"{new_run_id()}{number}", KeptEvent(name="Stop", payload={"text": "x" * 400_000}))
    history.prune(50)
    later = [add(store, history, "ann") for _ in range(150)]
    assert history.find(first, ()) and not history.find(old, ())
    assert history.event_of(later[-1]) and not history.event_of(first)
