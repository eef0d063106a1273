"""A parked interpreter must behave as one started on the event: each case runs both ways."""

import os
import time

import pytest

from sandboxer.runner.commands import shell_words
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("backend")

PYTHON = {
    "surroundings": """
import os, sys, signal
print(sys.argv, __name__, __file__, __spec__, os.getcwd(), sorted(os.environ.items()), sys.path, sys.flags)
print(sorted(sys.modules), sorted(os.listdir("/proc/self/fd")), sorted(globals()), os.umask(0))
print([signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGCHLD)])
print(sys.stdin.read(), sys.stdout.encoding, [os.get_blocking(fd) for fd in (0, 1, 2)])
""",
    "modules": """
import dataclasses, datetime, json, logging, pathlib, pickle, re, subprocess, typing, uuid, urllib.parse
from json import decoder
import importlib, collections.abc
@dataclasses.dataclass
class Point:
    x: typing.ClassVar[int] = 1
    y: int = 2
print(pickle.loads(pickle.dumps(pathlib.Path("a"))), Point(), json.__spec__.origin, json.decoder is decoder)
print(importlib.reload(json).dumps([1]), re.I, datetime.datetime.strptime("2020", "%Y"))
print(subprocess.run(["env"], capture_output=True).stdout)
logging.warning("to stderr")
""",
    "traceback": "def f():\n    raise ValueError('no')\nf()\n",
    "syntax error": "def (\n",
    "exit code": "import atexit, sys\natexit.register(print, 'last')\nsys.exit(2)\n",
    "signal": "import os\nos.kill(os.getpid(), 15)\n",
    "unclosed file": "f = open('/dev/stdout', 'w')\nf.write('flushed at exit')\n",
    "thread": "import threading\nthreading.Timer(0.1, print, ['late']).start()\n",
    "path": "import re, sys\nsys.path.insert(0, 'lib')\nimport logging\nprint(logging.MINE)\n",
}
NODE = {
    "surroundings": """
const fs = require("fs");
console.log(JSON.stringify([process.argv, process.execArgv, require.main === module, process.cwd()]));
console.log(Object.entries(process.env).sort(), Object.keys(require.cache), fs.readFileSync(0, "utf8"));
console.log(require("child_process").execSync("env | sort").toString(), process.listeners("SIGTERM"));
""",
    "order": """
Promise.resolve().then(() => console.log("promise"));
process.nextTick(() => console.log("tick"));
setTimeout(() => console.log("timer"), 30);
process.stdin.on("data", (data) => console.error(data.length));
process.on("exit", (code) => console.log("exit", code));
""",
    "exception": "throw new Error('no');",
    "rejection": "Promise.reject(new Error('no'));",
    "exit code": "process.exitCode = 2; console.error('blocked');",
    "signal": "process.kill(process.pid, 'SIGTERM'); setTimeout(() => {}, 5000);",
    "explicit exit": "process.on('exit', () => console.log('bye')); process.exit(2);",
    "exit changed": "process.on('exit', () => { console.log('bye'); process.exitCode = 3; });",
    "crash at exit": "process.on('exit', () => { throw 'no'; });",
    "more work": "process.once('beforeExit', () => setTimeout(() => console.log('more'), 20));",
    "long output": "process.stdout.write('x '.repeat(150000));",
    "late child": "require('child_process').spawn('echo', ['child'], { stdio: 'inherit' });",
    "wrapped emit": "const { emit } = process; process.emit = (...a) => (emit.apply(process, a), "
    "a[0] === 'exit' && console.log(require('child_process').execSync('sleep 0.1; echo after') + ''));",
    "worker": "new (require('worker_threads').Worker)('console.log(1)', { eval: true });",
}
MODULE = """
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
await new Promise((done) => setTimeout(done, 1));
console.log(import.meta.url === pathToFileURL(process.argv[1]).href, readFileSync(0, "utf8"));
"""


def parked_run(project):
    def fire():
        time.sleep(0.05)
        (run,) = project.fire("PreToolUse").runs
        return run if run.parked else None

    return wait_until(fire)


def result_of(run):
    return run.status, run.exit_code, run.stdout.split(), run.stderr


def assert_same_both_ways(project, handler):
    project.claude("PreToolUse", handler)
    (ordinary,) = project.fire("PreToolUse").runs
    assert not ordinary.parked
    assert ordinary.stdout or ordinary.exit_code
    assert result_of(parked_run(project)) == result_of(ordinary)


def test_python(project):
    project.write("lib/logging.py", "MINE = 'local logging'")
    for number, source in enumerate(PYTHON.values()):
        project.write(f"case{number}.py", source)
        assert_same_both_ways(project, f'python3 "$CLAUDE_PROJECT_DIR/case{number}.py" "an argument"')


def test_node(project):
    for name, source in {
        **{f"case{n}.js": it for n, it in enumerate(NODE.values())},
        "case.mjs": MODULE,
        "unsettled.mjs": "await new Promise(() => {});",
    }.items():
        project.write(name, source)
        assert_same_both_ways(project, f"node ${{CLAUDE_PROJECT_DIR}}/{name} 'an argument'")


def test_shebangs_and_argument_lists(project):
    project.write("a.py", "#!/usr/bin/env python3\n" + PYTHON["surroundings"], 0o755)
    project.write("a.js", "#!/usr/bin/env node\n" + NODE["surroundings"], 0o755)
    for handler in (
        "./a.py",
        "./a.js x",
        {"command": "python3", "args": ["a.py", "$x"]},
        {"command": "./a.js", "args": []},
    ):
        assert_same_both_ways(project, handler)


def test_a_local_module_wins_even_if_it_appears_after_parking(project):
    project.write("hook.py", "import json\nprint(getattr(json, 'MINE', 'standard'))")
    project.claude("PreToolUse", "python3 hook.py")
    assert parked_run(project).stdout == "standard\n"
    time.sleep(0.5)
    project.write("json.py", "MINE = 'local'")
    (run,) = project.fire("PreToolUse").runs
    assert (run.parked, run.stdout) == (True, "local\n")


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("python3 hook", "import os\nopen('/tmp/runs', 'a').write('x')\nprint('VERSION', os.getpid())"),
        ("node hook", "require('fs').appendFileSync('/tmp/runs', 'x'); console.log('VERSION', process.pid)"),
    ],
)
def test_the_script_is_read_after_the_event_and_runs_once_for_each(project, command, source):
    project.write("hook", source.replace("VERSION", "old"))
    project.claude("PreToolUse", command)
    before = parked_run(project)
    time.sleep(0.5)
    project.write("hook", source.replace("VERSION", "new"))
    (after,) = project.fire("PreToolUse").runs
    assert after.parked
    assert after.stdout.startswith("new ")
    assert after.stdout.split()[1] != before.stdout.split()[1]
    fired = len(project.box.runs(1000))
    time.sleep(0.5)
    assert project.sh("cat /tmp/runs").stdout == "x" * fired


def test_a_changed_variable_or_shebang_gets_a_new_process(project, monkeypatch):
    project.write("hook", "#!/usr/bin/env python3\nimport os\nprint(os.environ.get('MODE'))", 0o755)
    project.claude("PreToolUse", "./hook")
    project.allow("--env", "MODE")
    parked_run(project)
    monkeypatch.setenv("MODE", "strict")
    assert parked_run(project).stdout == "strict\n"
    time.sleep(0.2)
    project.write("hook", "#!/bin/sh\necho shell", 0o755)
    assert project.fire("PreToolUse").runs[0].stdout == "shell\n"


def test_an_interpreter_that_ignores_the_preload_is_never_started_ahead(project):
    project.write("bin/node", '#!/bin/sh\n[ "$1" = hook.js ] && printf x >> /tmp/runs', 0o755)
    project.write("hook.js", "")
    project.claude("PreToolUse", "bin/node hook.js")
    for _ in range(3):
        assert not project.fire("PreToolUse").runs[0].parked
        time.sleep(0.2)
    assert project.sh("cat /tmp/runs").stdout == "xxx"


def test_parked_processes_give_way_to_a_run_that_needs_the_whole_limit(project):
    project.allow("--processes", "64")
    project.write("hook.js", "console.log(1)")
    project.claude("PreToolUse", "node hook.js")
    parked_run(project)
    time.sleep(0.3)
    crowd = "for i in $(seq 58); do sleep 2 & sleep 0.005; done; wait; echo all started"
    assert project.sh(crowd).stdout == "all started\n"


def test_a_budget_of_nothing_turns_parking_off(project, monkeypatch):
    monkeypatch.setitem(os.environ, "SANDBOXER_MAX_PARKED", "0")
    project.write("hook.js", "")
    project.claude("PreToolUse", "node hook.js")
    for _ in range(3):
        assert not project.fire("PreToolUse").runs[0].parked
        time.sleep(0.2)


@pytest.mark.parametrize("backend", [None])
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ('node "${ROOT}/a b.js" \'$x\' ""', ["node", "/r/a b.js", "$x", ""]),
        ("python3  $ROOT/é.py --flag=1", ["python3", "/r/é.py", "--flag=1"]),
        *(
            (text, None)
            for text in ("node a; rm b", "node a | cat", "node $(a)", "node *.js", "node a > b", "node a\nb")
        ),
        *(
            (text, None)
            for text in (
                "node $UNSET",
                "node $SPACED",
                "node ${ROOT:-x}",
                'node "`a`"',
                'node "a',
                "node ~/a",
            )
        ),
    ],
)
def test_only_plain_commands_are_candidates(command, words):
    assert shell_words(command, {"ROOT": "/r", "SPACED": "a b"}) == words
