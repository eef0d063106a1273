"""A team server on loopback: a warm event against a local one, one edit in a large project, and a crowd.

Run it with `scripts/benchmark team`. With BENCHMARK_DATABASE_URL, the server uses that database.
"""

import itertools
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.bench import COMMAND, PAYLOAD, STDIN, Bench, ran
from benchmarks.measure import Row, Times, side_by_side
from sandboxer import Sandboxer
from sandboxer.settings import Settings
from sandboxer.store import Store, server_url
from sandboxer.store.tokens import Tokens

FILES, MEMBERS, EVENTS_EACH = 10_000, 50, 20


class Team:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.environ = bench.environ | {
            "SANDBOXER_HOME": str(bench.top / "server"),
            "SANDBOXER_DATABASE_URL": os.environ.get("BENCHMARK_DATABASE_URL", ""),
        }
        command = [COMMAND, "serve", "--port", "0"]
        server = subprocess.Popen(
            command, env=self.environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        bench.stack.enter_context(server)
        bench.stack.callback(server.terminate)
        assert server.stdout
        self.url = server.stdout.readline().split()[-1]

    def token(self, name: str) -> str:
        settings = Settings(self.environ, "/")
        with closing(Store(settings, server_url(settings))) as store:
            return Tokens(store.database).create(name, "member")[1]

    def box(self, name: str, project: Path) -> Sandboxer:
        box = Sandboxer(project, server=self.url, token=self.token(name), environ=self.bench.environ)
        return self.bench.stack.enter_context(box)


def fire(box: Sandboxer) -> str:
    ran(outcome := box.fire("PreToolUse", PAYLOAD))
    return outcome.runs[0].stdout


def added(work: str, ours: Times, against: str, theirs: Times, limit: float) -> Row:
    extra = ours.median - theirs.median
    result = f"{extra:+.1f} ms, {ours.median / theirs.median:.1f}x the time"
    return Row(work, ours, against, theirs, result, f"+{limit:g} ms", extra <= limit)


def warm_events(team: Team) -> Iterator[Row]:
    bench, project = team.bench, team.bench.project("warm")
    local, remote = bench.box(project), team.box("warm", project)
    times = side_by_side({"remote": lambda: fire(remote), "local": lambda: fire(local)}, 30, batch=10)
    yield added("A warm event on the server, by the library", times["remote"], "locally", times["local"], 10)

    def cli(**variables: str) -> None:
        bench.cli("fire", "PreToolUse", "--payload", "-", stdin=STDIN, cwd=project, **variables)

    login = {"SANDBOXER_SERVER": team.url, "SANDBOXER_TOKEN": team.token("cli")}
    times = side_by_side({"remote": lambda: cli(**login), "local": cli}, 100)
    yield added("The same by `sandboxer fire`", times["remote"], "locally", times["local"], 10)


def one_edit(team: Team) -> Iterator[Row]:
    project, numbers = team.bench.project("large", "cat src/0/0.txt"), itertools.count()
    for number in range(FILES):
        (folder := project / f"src/{number % 500}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(f"{number}\n" * 200)
    (project / ".gitignore").write_text("".join(f"*.ignored{number}\n" for number in range(50)))
    team.bench.run("git", "init", "-q", cwd=project)
    team.bench.run("git", "add", ".", cwd=project)
    team.bench.run(
        "git",
        "-c",
        "user.name=B",
        "-c",
        "user.email=b@example.com",
        "-c",
        "gc.auto=0",
        "commit",
        "-qm",
        ".",
        cwd=project,
    )
    team.bench.run("git", "gc", "-q", cwd=project)
    box, started = team.box("large", project), time.perf_counter()
    fire(box)
    yield Row(f"The first event of a project with {FILES:,} files", f"{time.perf_counter() - started:.1f} s")

    def edit_and_fire() -> None:
        (project / "src/0/0.txt").write_text(text := str(next(numbers)))
        if fire(box) != text:
            raise RuntimeError("The hook did not see the edit.")

    times = side_by_side({"edit": edit_and_fire, "none": lambda: fire(box)}, 100)
    edit, none = times["edit"], times["none"]
    result = f"{edit.median / none.median:.1f}x the time"
    yield Row(
        "Editing one of them, syncing it and running a hook",
        edit,
        "no edit",
        none,
        result,
        "50 ms",
        edit.median <= 50,
    )


def crowd(team: Team) -> Iterator[Row]:
    """All start cold at one moment, and each edits a file before each event."""
    start, times, errors = threading.Barrier(MEMBERS), list[float](), list[str]()
    projects = [team.bench.project(f"member{number}/app", "cat mine") for number in range(MEMBERS)]
    boxes = [team.box(project.parent.name, project) for project in projects]

    def work(box: Sandboxer, project: Path) -> None:
        start.wait()
        for number in range(EVENTS_EACH):
            (project / "mine").write_text(text := f"{project} {number}")
            started = time.perf_counter()
            outcome = box.fire("PreToolUse", PAYLOAD)
            if number:
                times.append((time.perf_counter() - started) * 1000)
            if outcome.notices or [run.stdout for run in outcome.runs] != [text]:
                errors.append(outcome.model_dump_json())

    started = time.perf_counter()
    with ThreadPoolExecutor(MEMBERS) as threads:
        list(threads.map(work, boxes, projects))
    total = MEMBERS * EVENTS_EACH
    result = f"{len(errors)} errors in {total:,} events, in {time.perf_counter() - started:.1f} s"
    yield Row(f"{MEMBERS} members at once", Times(times), result=result, target="no error", met=not errors)
    if errors:
        raise RuntimeError(errors[0])


def team_server(bench: Bench) -> Iterator[Row]:
    team = Team(bench)
    for section in (warm_events, one_edit, crowd):
        yield from section(team)
