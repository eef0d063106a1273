"""Real script hooks, with events 200 ms apart, against the same hooks on the host."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PAYLOAD, Bench, ran
from benchmarks.measure import Row, faster, side_by_side
from sandboxer.dialects import read_hook_file

_CHECKOUT = Path(__file__).parent.parent
OWN_PLUGINS = [_CHECKOUT / "examples/plugin", _CHECKOUT / "benchmarks/hooks/python-guard"]
_EVENTS = {"PreToolUse": PAYLOAD, "UserPromptSubmit": {"session_id": "bench", "prompt": "Fix the build."}}


def script_hooks(bench: Bench, plugins: list[Path], files: Path | None) -> Iterator[Row]:
    project = bench.project("scripts", None)
    bench.run("git", "init", project)
    shutil.copytree(files or _CHECKOUT / "benchmarks/hooks/project", project, dirs_exist_ok=True)
    for plugin in plugins:
        bench.cli("plugin", "install", plugin, "--name", "measured", "--yes")
        yield from _one_plugin(bench, plugin, project)
        bench.cli("plugin", "remove", "measured", "--yes")


def _one_plugin(bench: Bench, plugin: Path, project: Path) -> Iterator[Row]:
    hooks = read_hook_file(plugin / "hooks/hooks.json").hooks
    hook = next(hook for event in _EVENTS for hook in hooks if hook.event == event)
    payload = {
        **_EVENTS[hook.event],
        "hook_event_name": hook.event,
        "cwd": str(project),
        "transcript_path": "",
    }
    stdin, box = json.dumps(payload).encode(), bench.box(project)
    # A writable copy, so that on the host Python can cache its compiled modules.
    copy = shutil.copytree(plugin, bench.top / f"host-{plugin.name}")
    prefix = "CLAUDE_" if hook.dialect == "claude" else ""
    places = {
        "CLAUDE_PROJECT_DIR": str(project),
        f"{prefix}PLUGIN_ROOT": str(copy),
        f"{prefix}PLUGIN_DATA": str(bench.top),
    }
    ways = {
        "library": lambda: ran(box.fire(hook.event, payload)),
        "hook": lambda: bench.cli(
            "hook", "claude", stdin=stdin, cwd=project, CLAUDE_PROJECT_DIR=str(project)
        ),
        "host": lambda: bench.run("/bin/sh", "-c", hook.command, stdin=stdin, cwd=project, **places),
    }
    times = side_by_side(ways, 20, pause=0.2)
    work = f"{plugin.name} (`{hook.command.split()[0]}`)"
    yield faster(f"{work}, library", times["library"], "the host", times["host"], 2)
    yield faster(f"{work}, `sandboxer hook`", times["hook"], "the host", times["host"], 1)
