"""Large inputs: many plugins, long histories, big workspaces, long logs, many projects."""

import json
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks.bench import NO_OP, PAYLOAD, Bench, ran, scratch
from benchmarks.measure import Row, at_most, side_by_side, within


def many_plugins(bench: Bench) -> Iterator[Row]:
    for number in range(50):
        folder = bench.top / f"plugin-{number}/hooks"
        folder.mkdir(parents=True)
        group = {
            "matcher": "Edit|Write" if number % 5 else f"mcp__s{number}__.*",
            "hooks": [{"type": "command", "command": NO_OP}],
        }
        (folder / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [group]}}))
    with ThreadPoolExecutor(2) as threads:
        list(
            threads.map(
                lambda number: bench.cli("plugin", "install", f"./plugin-{number}", "--yes"), range(50)
            )
        )
    project = bench.project("prompts", None)
    prompts = [
        {"event": "UserPromptSubmit", "type": "prompt", "command": f"Rule {number}."} for number in range(3)
    ]
    (project / ".lyna_ai/hooks.json").write_text(json.dumps({"hooks": prompts}))
    box = bench.box(project)
    time.sleep(0.1)
    ways = {
        "Only prompt hooks, among 50 plugins": lambda: box.fire(
            "UserPromptSubmit", {"prompt": "Hi"}
        ).instructions[2],
        "No match, among 50 plugins": lambda: ran(box.fire("PreToolUse", PAYLOAD), 0),
    }
    for work, times in side_by_side(ways, 20, batch=100).items():
        yield within(work, times, 0.3)

    session = box.session("long")
    turns = [
        {"role": role, "content": [{"type": "text", "text": "word " * 200}]} for role in ("user", "assistant")
    ]
    request = {"model": "m", "messages": json.loads(json.dumps(turns * 500 + turns[:1]))}
    session.fire("UserPromptSubmit", {"prompt": "Hi"})
    times = side_by_side({"": lambda: session.prepare(request, api="anthropic")}, 300)
    yield within("Building a request with 1 MB of history", times[""], 2)


def large_inputs(bench: Bench) -> Iterator[Row]:
    def firing(box, **more):
        return lambda: ran(box.fire("PreToolUse", PAYLOAD | more))

    def compare(work: str, small: Callable[[], object], large: Callable[[], object]) -> Row:
        times = side_by_side({"small": small, "large": large}, 25, batch=20)
        return at_most(work, times["large"], "the small case", times["small"], 1.2)

    small, wide = firing(bench.box(bench.project("small"))), bench.project("wide")
    for number in range(100_000):
        folder = wide / f"{number // 2000}/{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").touch()
    yield compare("A workspace of 100,000 files", small, firing(bench.box(wide)))

    def with_transcript(name: str, size: int) -> Callable[[], object]:
        path = bench.top / f"{name}.jsonl"
        path.write_bytes((b"x" * 999 + b"\n") * (size // 1000))
        fire = firing(bench.box(bench.project(name, f"{NO_OP} # transcript_path")), transcript_path=str(path))
        file = bench.stack.enter_context(path.open("ab", buffering=0))
        return lambda: (file.write(b"y" * 99 + b"\n"), fire())

    yield compare(
        "A 50 MB transcript that grows", with_transcript("short", 10_000), with_transcript("long", 50_000_000)
    )

    with scratch(bench.backend) as other:
        other.environ["SANDBOXER_LOG_MB"] = "2000"
        logged = firing(other.box(other.project("logged")))
        logged()
        _repeat_run(other, 1_000_000)
        yield compare("A log of a million runs", small, logged)


def _repeat_run(bench: Bench, count: int) -> None:
    with closing(sqlite3.connect(bench.top / "state/state.db")) as database, database:
        columns = [
            row[1] for row in database.execute("PRAGMA table_info(runs)") if row[1] not in ("seq", "id")
        ]
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
            f"INSERT INTO runs (id, {', '.join(columns)}) "
            f"SELECT printf('%019x', i), {', '.join(columns)} FROM n, (SELECT * FROM runs LIMIT 1)",
            (count,),
        )


def many_projects(bench: Bench) -> Iterator[Row]:
    boxes = [bench.box(bench.project(f"project-{number}")) for number in range(100)]
    order = random.Random(0).choices(boxes, k=1500)

    def fire(box) -> None:
        ran(box.fire("PreToolUse", PAYLOAD))

    with ThreadPoolExecutor(16) as callers:
        list(callers.map(fire, boxes))
        ways = {
            "ours": partial(callers.map, fire, order),
            "host": partial(callers.map, lambda _: bench.spawn(), order),
        }
        times = side_by_side({name: lambda way=way: list(way()) for name, way in ways.items()}, 5, warm_up=1)
    ours, host = (len(order) / times[name].median * 1000 for name in ways)
    result = f"{ours / host:.0%} of its rate"
    yield Row(
        "100 projects, 16 callers",
        f"{ours:.0f} a second",
        "no sandbox",
        f"{host:.0f} a second",
        result,
        "70%",
        ours >= 0.7 * host,
    )
