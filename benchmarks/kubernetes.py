"""A warm hook in a pod against `kubectl exec`, and the unit costs behind the sizing table.

Run it with `scripts/test kubernetes benchmark`, which starts the cluster.
"""

import itertools
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg

from benchmarks.bench import COMMAND, NO_OP, PAYLOAD, STDIN, Bench, ran, scratch
from benchmarks.measure import HEADING, Row, faster, side_by_side
from sandboxer import Sandboxer
from tests.databases import fresh_postgres

CLUSTER = Path(os.environ["SANDBOXER_TEST_CLUSTER"])
KUBECTL = ("kubectl", f"--kubeconfig={CLUSTER}/admin.conf", "--namespace=sandboxer-hooks")
PROGRAMS = ("kube-apiserver", "kubelet", "containerd")


def fire(box: Sandboxer) -> None:
    ran(box.fire("PreToolUse", PAYLOAD))


def processes_of(program: str) -> list[Path]:
    """Those on the cluster's network, or in its pods."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text().strip() == program and (
                (process / "ns/net").readlink() == Path("/proc/self/ns/net").readlink()
                or "kubepods" in (process / "cgroup").read_text()
            ):
                found.append(process)
        except OSError:
            continue
    return found


def cpu_milliseconds(processes: list[Path]) -> float:
    ticks = (it.joinpath("stat").read_text().rpartition(")")[2].split()[11:15] for it in processes)
    return sum(sum(map(int, each)) for each in ticks) * 1000 / os.sysconf("SC_CLK_TCK")


def megabytes(processes: list[Path]) -> float:
    sizes = (it.joinpath("smaps_rollup").read_text().partition("Pss:")[2].split()[0] for it in processes)
    return sum(map(int, sizes)) / 1024


def cpu_costs(work: str, count: int, action: Callable[[], object], **ours: list[Path]) -> Row:
    groups = (ours or {"sandboxer": [Path("/proc/self")]}) | {it: processes_of(it) for it in PROGRAMS}

    def used() -> dict[str, float]:
        return {name: cpu_milliseconds(processes) for name, processes in groups.items()}

    before = used()
    for _ in range(count):
        action()
    costs = (f"{name} {(after - before[name]) / count:.2f}" for name, after in used().items())
    return Row(f"CPU ms for {work}", ", ".join(costs))


def warm(bench: Bench) -> Iterator[Row]:
    root = bench.project("warm")
    fire(box := bench.box(root))
    listed = json.loads(subprocess.check_output([*KUBECTL, "get", "pods", "--output=json"]))["items"]
    (pod,) = (
        it["metadata"] for it in listed if it["metadata"]["annotations"]["sandboxer/project"] == str(root)
    )
    execute = [*KUBECTL, "exec", "--stdin", pod["name"], "--container=hooks", "--", "sh", "-c", NO_OP]
    ways = {"ours": lambda: fire(box), "exec": lambda: subprocess.run(execute, input=STDIN, check=True)}
    times = side_by_side(ways, 10, batch=10)
    yield faster("A warm no-op hook", times["ours"], "`kubectl exec`", times["exec"], 10)
    yield cpu_costs("a warm run", 2000, lambda: fire(box))


def talking(bench: Bench) -> Iterator[Row]:
    box = bench.box(bench.project("talking", 'tail -n 1 "$(jq -r .transcript_path)" >/dev/null'))

    def turn(name: str, mode: str, lines: int) -> Callable[[], None]:
        transcript, count = bench.top / name, itertools.count()
        transcript.write_text(f"{'x' * 999}\n" * 10_000)

        def add_and_fire() -> None:
            with open(transcript, mode) as file:
                file.write(f"{next(count):999}\n" * lines)
            ran(box.fire("PreToolUse", PAYLOAD | {"transcript_path": str(transcript)}))

        return add_and_fire

    ways = {
        "A hook that reads a 10 MB transcript, after a new line": turn("growing.jsonl", "a", 1),
        "The same after a rewrite": turn("rewritten.jsonl", "w", 10_000),
    }
    yield from itertools.starmap(Row, side_by_side(ways, 10).items())


def served(bench: Bench, count: int = 2000) -> Iterator[Row]:
    with fresh_postgres() as url, psycopg.connect(url, autocommit=True) as database:
        bench.environ["SANDBOXER_DATABASE_URL"] = url
        token = bench.cli("token", "create", "bench").decode().split()[-1]
        command = [COMMAND, "serve", "--port", "0"]
        with subprocess.Popen(command, env=bench.environ, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                with Sandboxer(
                    bench.project("served"), server=address, token=token, environ=bench.environ
                ) as box:
                    yield Row("The same through a server", side_by_side({"": lambda: fire(box)}, 200)[""])
                    sessions = database.execute(
                        "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
                    )
                    ours = {
                        "server": [Path(f"/proc/{server.pid}")],
                        "PostgreSQL": [Path(f"/proc/{pid}") for (pid,) in sessions],
                    }
                    size = "SELECT pg_database_size(current_database())"
                    before = database.execute(size).fetchone()[0]
                    yield cpu_costs("a served event", count, lambda: fire(box), **ours)
                    grown = database.execute(size).fetchone()[0] - before
                    yield Row("Bytes in the database for each", grown // count)
                    yield Row("MB for the server", round(megabytes(ours["server"])))
            finally:
                server.terminate()


def cold(bench: Bench) -> Iterator[Row]:
    numbers = itertools.count()

    def start(files: int) -> Callable[[], None]:
        last_is_there = f"test -s {(files - 1) // 100}/{files - 1}.txt" if files else NO_OP
        roots = [bench.project(f"cold-{next(numbers)}", last_is_there) for _ in range(3)]
        for root, number in itertools.product(roots, range(files)):
            (root / str(number // 100)).mkdir(exist_ok=True)
            (root / f"{number // 100}/{number}.txt").write_bytes(os.urandom(10_000))
        return lambda: fire(bench.box(roots.pop()))

    ways = {"A first hook, in a new pod": start(0), "The same with 5,000 files, 50 MB": start(5000)}
    yield from itertools.starmap(Row, side_by_side(ways, 3, warm_up=0).items())


def idle(bench: Bench, count: int = 20) -> Iterator[Row]:
    def held() -> dict[str, float]:
        groups = {"sandboxer": [Path("/proc/self")]} | {it: processes_of(it) for it in PROGRAMS}
        groups["pod"] = [it for name in ("python3", "sleep") for it in processes_of(name)]
        groups["shim"] = processes_of("containerd-shim")
        return {name: megabytes(processes) for name, processes in groups.items()}

    def start(numbers: Iterator[int] = itertools.count()) -> None:  # noqa: B008
        fire(bench.box(bench.project(f"idle-{next(numbers)}")))

    start()
    before = held()
    yield cpu_costs("a pod's start", count, start)
    sizes = (f"{name} {(after - before[name]) / count:.1f}" for name, after in held().items())
    yield Row("MB for an idle pod", ", ".join(sizes))
    yield cpu_costs(f"a second with {count + 1} idle pods", 20, lambda: time.sleep(1))


def main() -> None:
    print(HEADING)
    for section in (warm, talking, served, cold, idle):
        with scratch("kubernetes") as bench:
            bench.environ["KUBECONFIG"] = os.environ["KUBECONFIG"]
            for row in section(bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
