"""What a hook that does nothing costs, warm and cold, beside the peers."""

import itertools
import sys
import time
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.bench import PAYLOAD, STDIN, Bench, ran
from benchmarks.measure import Row, Times, at_most, faster, side_by_side, within

SPAWN = "an unsandboxed spawn"


def library(bench: Bench) -> Iterator[Row]:
    box, work = bench.box(bench.project("library")), "Warm no-op hook, library"
    quick = {"ours": lambda: ran(box.fire("PreToolUse", PAYLOAD)), SPAWN: bench.spawn}
    if rex := peers.swe_rex(bench):
        quick["SWE-ReX"] = rex
    times = side_by_side(quick, 50, batch=20)
    ours, added = times["ours"], times["ours"].median - times[SPAWN].median
    yield at_most(work, ours, SPAWN, times[SPAWN], 1.4)
    yield Row("The same", ours, SPAWN, times[SPAWN], f"adds {added:.2f} ms", "at most 2 ms", added <= 2)
    if rex:
        share = added / (times["SWE-ReX"].median - times[SPAWN].median)
        yield Row(
            "The same",
            ours,
            "SWE-ReX",
            times["SWE-ReX"],
            f"{share:.2f}x its overhead",
            "at most 0.5x",
            share <= 0.5,
        )

    if bench.backend == "docker":
        slow = peers.docker_ways(bench)
    else:
        slow = {"`bwrap` for each call": peers.bwrap(bench), "sandbox-runtime": peers.sandbox_runtime(bench)}
    times = side_by_side(
        {"ours": quick["ours"]} | {name: way for name, way in slow.items() if way}, 5, batch=10
    )
    for name in slow.keys() & times.keys():
        yield faster("The same", times["ours"], name, times[name], 15 if "exec_run" in name else None)


def cli(bench: Bench) -> Iterator[Row]:
    project, python = bench.project("cli"), "`python -c pass`"
    ways = {
        "fire": lambda: bench.cli("fire", "PreToolUse", "--payload", "-", "--json", stdin=STDIN, cwd=project),
        "hook": lambda: bench.cli(
            "hook", "claude", stdin=STDIN, cwd=project, CLAUDE_PROJECT_DIR=str(project)
        ),
        python: lambda: bench.run(sys.executable, "-c", "pass"),
    }
    if bench.backend == "docker":
        ways["`docker exec`"] = peers.docker_ways(bench)["`docker exec`"]
    times = side_by_side(ways, 20, batch=10)
    if (
        bench.cli("runs", "--json", "--status", "ok", "--limit", "999", "--project", project).count(b'"id"')
        != 2 * 203
    ):
        raise RuntimeError("Not every command ran its hook.")
    for name in ("fire", "hook"):
        yield at_most(f"Warm no-op hook, `sandboxer {name}`", times[name], python, times[python], 1.8)
        if "`docker exec`" in times:
            yield faster("The same", times[name], "`docker exec`", times["`docker exec`"], 3)


def cold(bench: Bench) -> Iterator[Row]:
    bench.box(bench.project("keeps-the-pool"))
    numbers, work = itertools.count(), "First hook in a new sandbox"

    def first_hook() -> float:
        with bench.box(bench.project(f"cold-{next(numbers)}")) as box:
            started = time.perf_counter()
            ran(box.fire("PreToolUse", PAYLOAD))
            return (time.perf_counter() - started) * 1000

    first_hook()
    ours, theirs = Times([]), Times([])
    for _ in range(15):
        ours.milliseconds.append(first_hook())
        if bench.backend == "docker":
            theirs.milliseconds.extend(
                side_by_side({"": lambda: peers.docker_run(bench)}, 1, warm_up=0)[""].milliseconds
            )
    yield (
        at_most(work, ours, "`docker run --rm`", theirs, 1) if theirs.milliseconds else within(work, ours, 60)
    )
