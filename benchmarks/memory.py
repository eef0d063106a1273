"""What an idle sandbox and the daemon hold."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import docker

from benchmarks.bench import Bench
from benchmarks.measure import Row
from sandboxer.daemon import launcher


def _resident(pid: int) -> float:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def _family(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def memory(bench: Bench, events: int) -> Iterator[Row]:
    project, folder = bench.project("memory"), str(bench.top / "state/run")
    bench.cli("stop")
    bench.cli("fire", "PreToolUse", cwd=project)
    (sandbox,), (daemon,) = json.loads(bench.cli("ps", "--json")), launcher.running(folder)
    if bench.backend == "docker":
        first = docker.from_env().containers.get(sandbox["name"]).attrs["State"]["Pid"]
    else:
        first = int(sandbox["name"].removeprefix("pid "))
    idle = sum(map(_resident, _family(first)))
    yield Row("An idle sandbox, resident", f"{idle:.1f} MB", target="15 MB", met=idle <= 15)

    _fire_many(bench, project, events // 10)
    early = _resident(daemon)
    _fire_many(bench, project, events - events // 10)
    late = _resident(daemon)
    work, against = f"The daemon after {events:,} events", f"after {events // 10:,}"
    yield Row(
        work, f"{late:.1f} MB", against, f"{early:.1f} MB", "", "80 MB, flat", late <= min(80, early * 1.03)
    )


def _fire_many(bench: Bench, project: Path, count: int) -> None:
    """The thin client in a loop, without the start of a Python for each event."""
    loop = (
        "from sandboxer.daemon.client import forward\n"
        f"for _ in range({count}):\n"
        f"    assert forward(['fire', 'PreToolUse', '--json'], {str(project)!r}, start=False) == 0"
    )
    subprocess.run([sys.executable, "-c", loop], stdout=subprocess.DEVNULL, env=bench.environ, check=True)
