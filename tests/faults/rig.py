"""A project with one guard, and the checks that follow every fault."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sandboxer.daemon import launcher
from sandboxer.settings import Settings
from sandboxer.store import Store
from tests.support import SANDBOXER, wait_until

# It notes each payload in its private home. For a tool named Wait… it goes on when `release` says so.
GUARD = """input=$(cat); echo "$input" >>~/ran
case $input in *'"Wait'*) until [ -e release ]; do sleep 0.05; done ;; esac; echo checked"""
TIMEOUT = 20
# What a caller may wait beyond a hook's timeout, with room for a busy machine.
DEADLINE = TIMEOUT + 20


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def processes_with(file, *texts):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            content = (entry / file).read_bytes()
            if all(text.encode() in content for text in texts):
                found.append(int(entry.name))
    return found


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: has_ended(pid))


@contextmanager
def locked(home, mode="NORMAL"):
    with closing(sqlite3.connect(home / "state.db", isolation_level=None)) as connection:
        connection.execute(f"PRAGMA locking_mode = {mode}")
        connection.execute("BEGIN EXCLUSIVE")
        yield


class Rig:
    def __init__(self, project, backend):
        self.project, self.backend = project, backend
        self.answered, self.owners, self.clients = [], set(), []
        self.guard()

    @property
    def home(self):
        return Path(os.environ["SANDBOXER_HOME"])

    def guard(self, timeout=TIMEOUT):
        self.project.claude("PreToolUse", {"command": GUARD, "timeout": timeout})

    def start(self, tool="Bash", program=(SANDBOXER,)):
        client = subprocess.Popen(
            [*program, "fire", "PreToolUse", "--json", "--tool", f"{tool}{len(self.clients)}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=self.project.root,
        )
        self.clients.append(client)
        return client

    def begin(self, **options):
        """A caller whose hook is under way."""
        (self.project.root / "release").unlink(missing_ok=True)
        client = self.start("Wait", **options)
        wait_until(lambda: client.args[-1] in self.ran())
        self.daemons()
        return client

    def release(self):
        self.project.write("release", "")

    def finish(self, client):
        stdout, stderr = client.communicate(timeout=DEADLINE)
        assert client.returncode in (0, 2), stderr
        outcome = json.loads(stdout)
        assert (client.returncode == 2) == (outcome["decision"] == "block")
        self.answered += [run["id"] for run in outcome["runs"]]
        self.daemons()
        return outcome

    def fire(self):
        return self.finish(self.start())

    def works(self, client=None):
        outcome = self.finish(client or self.start())
        said = [(run["status"], run["stdout"]) for run in outcome["runs"]]
        assert (outcome["decision"], said, outcome["notices"]) == ("proceed", [("ok", "checked\n")], [])

    def blocks(self, cause, client=None):
        outcome = self.finish(client or self.start())
        assert outcome["decision"] == "block"
        assert cause in outcome["reason"]

    def ran(self):
        """The tool of each payload that the guard has read."""
        files = self.home.glob("sandboxes/*/project/home/ran")
        lines = [line for file in files for line in file.read_text().splitlines() if line.endswith("}")]
        return [json.loads(line)["tool_name"] for line in lines]

    def logged(self, limit=1000):
        with closing(Store(Settings.of_this_process())) as store:
            return store.runs.recent(limit)

    def daemons(self):
        found = launcher.running(str(self.home / "run"))
        self.owners.update(found)
        return found

    @property
    def daemon(self):
        (pid,) = self.daemons()
        return pid

    def sandboxes(self):
        listed = json.loads(self.project.cli("ps", "--json").stdout)
        return [sandbox for sandbox in listed if sandbox["project"] == str(self.project.root)]

    @property
    def container(self):
        """Docker's name for it, or else bubblewrap's process."""
        (sandbox,) = self.sandboxes()
        return sandbox["name"].removeprefix("pid ")

    def inside(self):
        """The host's ids of the processes in the project's sandboxes."""
        return processes_with("mountinfo", f" {self.project.root} ", " /sandboxer/support ")

    @property
    def runner(self):
        (pid,) = set(self.inside()) & set(processes_with("status", "\t1\nNSpgid"))
        return pid

    def pause(self):
        if self.backend == "docker":
            docker("pause", self.container)
        else:
            os.kill(self.runner, signal.SIGSTOP)

    def leftovers(self):
        cgroups = {Path("/sys/fs/cgroup", line.split(":")[1], line.split(":")[2][1:]) for line in _cgroups()}
        label = f"label=sandboxer.home={self.home}"
        return [
            *self.inside(),
            *(pid for pid in self.owners if not has_ended(pid)),
            *(it for pid in self.owners for folder in cgroups for it in folder.glob(f"sandboxer-{pid}-*")),
            *self.home.glob("trials/*"),
            *self.home.glob("stream-*"),
            *self.home.glob("spool/*"),
            *self.home.glob("run/*.sock"),
            *(
                docker("ps", "--all", "--quiet", "--filter", label).split()
                if self.backend == "docker"
                else ()
            ),
        ]

    def recovers(self):
        """The next event works, no hook ran twice, the log has every answer, and nothing stays."""
        self.works()
        assert len(self.ran()) == len(set(self.ran()))
        logged = [run.id for run in self.logged()]
        assert set(self.answered) <= set(logged)
        launcher.stop_all(str(self.home / "run"))
        with suppress(AssertionError):
            wait_until(lambda: not self.leftovers(), 10)
        assert self.leftovers() == []

    def close(self):
        for client in self.clients:
            client.kill()
            client.wait()
        launcher.stop_all(str(self.home / "run"))


def _cgroups():
    return Path("/proc/self/cgroup").read_text().splitlines()
