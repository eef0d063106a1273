"""Prints a table for each backend. Times are the median and the 99th percentile, in milliseconds."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks import commands, inputs, memory, overhead, scale, scripts, team
from benchmarks.bench import scratch
from benchmarks.measure import HEADING

SECTIONS = (
    "library",
    "cli",
    "scripts",
    "cold",
    "plugins",
    "large",
    "inputs",
    "projects",
    "memory",
    "team",
    "commands",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}"
    )
    parser.add_argument("--backend", action="append", choices=("bubblewrap", "docker"), help="default: both")
    parser.add_argument(
        "--plugin", action="append", type=Path, help="a plugin to time; it also runs on the HOST"
    )
    parser.add_argument("--files", type=Path, help="a folder of files that those plugins want in the project")
    parser.add_argument("--events", type=int, default=100_000, help="how many for the daemon's memory")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section named {unknown.pop()}")
    plugins = [plugin.resolve() for plugin in options.plugin or scripts.OWN_PLUGINS]
    sections = {
        "library": overhead.library,
        "cli": overhead.cli,
        "scripts": partial(scripts.script_hooks, plugins=plugins, files=options.files),
        "cold": overhead.cold,
        "plugins": scale.many_plugins,
        "large": scale.large_inputs,
        "inputs": inputs.growing_inputs,
        "projects": scale.many_projects,
        "memory": partial(memory.memory, events=options.events),
        "team": team.team_server,
        "commands": commands.other_commands,
    }
    for backend in options.backend or ("bubblewrap", "docker"):
        print(f"\n### {backend}\n\n{HEADING}")
        for name in options.sections or SECTIONS:
            with scratch(backend) as bench:
                for row in sections[name](bench):
                    print(row, flush=True)


main()
