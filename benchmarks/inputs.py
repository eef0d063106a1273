"""How the cost of reading grows with the input: at a usual size, ten times that, and near the limit."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import Row, side_by_side
from sandboxer.dialects import read_hook_file
from sandboxer.documents import parse_json
from sandboxer.events import make_event
from sandboxer.hooks import Hook
from sandboxer.policy.files import read_layer
from sandboxer.request import read_request
from sandboxer.sources.scripts import named_files

Work = Callable[[], object]


def _hook_file(bench: Bench, count: int) -> Work:
    hooks = [{"event": "PreToolUse", "matcher": "Edit|Write", "command": f"lint {n}"} for n in range(count)]
    (file := bench.top / f"hooks-{count}.json").write_text(json.dumps({"hooks": hooks}, indent=2))
    return partial(read_hook_file, file)


def _policy(bench: Bench, count: int) -> Work:
    paths = [f"packages/part-{n}/src" for n in range(count)]
    (file := bench.top / f"policy-{count}.toml").write_text(f"write = {json.dumps(paths)}")
    return partial(read_layer, file)


def _matching(bench: Bench, count: int) -> Work:
    """Hooks that need a model are matched, checked for repeats, logged and merged, and start no process."""
    project = bench.project(f"matching-{count}", None)
    handlers = [{"type": "prompt", "prompt": f"Check {n}"} for n in range(count)]
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(
        json.dumps({"hooks": {"PreToolUse": [{"hooks": handlers}]}})
    )
    return partial(bench.box(project).fire, "PreToolUse", {"tool_name": "Bash"})


def _command(unit: str, bench: Bench, length: int) -> Work:
    hook = Hook("lyna", Path(), "", "Stop", "command", unit * (length // len(unit)))
    return partial(named_files, hook, {}, bench.top)


def _payload(bench: Bench, length: int) -> Work:
    data = json.dumps({"tool_input": {"content": "a line of code\n" * (length // 16)}}).encode()
    return lambda: make_event("PreToolUse", parse_json(data, ""), cwd="/").json  # type: ignore[arg-type]


def _request(bench: Bench, count: int) -> Work:
    messages = [{"role": ("user", "assistant")[n % 2], "content": "word " * 200} for n in range(count)]
    data = json.dumps({"model": "any", "messages": messages}).encode()
    return lambda: read_request(parse_json(data, ""), "anthropic").outline()  # type: ignore[arg-type]


_INPUTS: dict[str, tuple[Callable[[Bench, int], Work], int, int]] = {
    "Read a hook file, hooks": (_hook_file, 10, 999),
    "Match an event, hooks": (_matching, 10, 999),
    "Read a policy, paths": (_policy, 10, 130_000),
    "Find a command's scripts, bytes of words": (partial(_command, "lint --fix 'a b' "), 200, 130_000),
    "Find a command's scripts, bytes of one word": (partial(_command, "${a:-"), 200, 130_000),
    "Read a payload, bytes": (_payload, 10_000, 60_000_000),
    "Read a request, messages": (_request, 50, 60_000),
}


def growing_inputs(bench: Bench) -> Iterator[Row]:
    for name, (make, usual, largest) in _INPUTS.items():
        baseline = make(bench, usual)
        for size in (10 * usual, largest):
            times = side_by_side({"usual": baseline, "large": make(bench, size)}, 11, warm_up=1)
            ratio = times["large"].median / size / (times["usual"].median / usual)
            # The largest inputs leave the processor's caches, which costs a constant factor.
            limit = 2 if size < largest else 5
            result = f"{ratio:.2f}x the time for each"
            target = f"at most {limit}x"
            yield Row(
                f"{name}: {size:,}",
                times["large"],
                f"{usual:,}",
                times["usual"],
                result,
                target,
                ratio <= limit,
            )
