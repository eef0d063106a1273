"""The other commands and interfaces."""

import asyncio
import json
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import PAYLOAD, Bench, ran
from benchmarks.measure import Row, side_by_side
from benchmarks.scripts import OWN_PLUGINS
from sandboxer import AsyncSandboxer

_COMMANDS = (
    "runs",
    "runs --json --limit 1000",
    "ps",
    "hooks list",
    "policy show",
    "allow project --env CI --yes",
    "exec true",
    "plugin list",
    "plugin review PLUGIN",
    "plugin test PLUGIN",
    "doctor",
    "--help",
)


def other_commands(bench: Bench) -> Iterator[Row]:
    project = bench.project("commands")
    box = bench.box(project)
    for _ in range(1000):
        box.fire("PreToolUse", PAYLOAD)
    bench.cli("fire", "PreToolUse", cwd=project)
    for command in _COMMANDS:
        words = [OWN_PLUGINS[0] if word == "PLUGIN" else word for word in command.split()]
        times = side_by_side({"": partial(bench.cli, *words, cwd=project)}, 3, warm_up=1)
        yield Row(f"`sandboxer {command}`", times[""])

    history = [{"role": "user", "content": "word " * 200}] * 1000
    request = ("request", "--api", "anthropic", "--session", "long")
    build = partial(bench.cli, *request, stdin=json.dumps({"messages": history}).encode(), cwd=project)
    yield Row("`sandboxer request`, 1 MB of history", side_by_side({"": build}, 20)[""])

    with asyncio.Runner() as runner:
        awaited = AsyncSandboxer(project, environ=bench.environ)
        loop = runner.get_loop()
        ways = {
            "async": lambda: ran(loop.run_until_complete(awaited.fire("PreToolUse", PAYLOAD))),
            "sync": lambda: ran(box.fire("PreToolUse", PAYLOAD)),
        }
        times = side_by_side(ways, 10, batch=20)
        runner.run(awaited.close())
    yield Row("Warm no-op hook, `AsyncSandboxer`", times["async"], "`Sandboxer`", times["sync"])
