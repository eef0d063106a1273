"""A PostgreSQL that keeps its connections open and says nothing, as a paused container does."""

import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from sandboxer.errors import StoreError
from sandboxer.settings import Settings
from sandboxer.store import Store, postgres
from tests.support import wait_until


class Cluster:
    """One of this module's own, since stopping the shared one would stop other tests."""

    def __init__(self, programs, folder):
        options = {"cwd": "/", "env": {"LC_ALL": "C"}, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, options.setdefault("user", "nobody"))
        data = f"{folder}/data"
        setup = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", data]
        subprocess.run([programs / "initdb", *setup], check=True, **options)
        command = [programs / "postgres", "-D", data, "-k", folder, "-F", "-h", ""]
        self.process = subprocess.Popen(command, **options)
        self.url = f"postgresql://postgres@/postgres?host={folder}&connect_timeout=2"
        self._probe = [programs / "pg_isready", "--quiet", "--host", folder, "--username", "postgres"]

    def is_ready(self):
        return subprocess.run(self._probe).returncode == 0

    @contextmanager
    def frozen(self):
        """Each of its processes leads a group of its own, so each needs the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        children = []
        try:
            for status in Path("/proc").glob("[0-9]*/status"):
                with suppress(OSError):
                    if f"\nPPid:\t{self.process.pid}\n" in status.read_text():
                        children.append(int(status.parent.name))
                        os.kill(children[-1], signal.SIGSTOP)
            yield
        finally:
            for pid in (*children, self.process.pid):
                os.kill(pid, signal.SIGCONT)

    def close(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


@pytest.fixture(scope="module")
def cluster():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's programs are not installed")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        closing(Cluster(Path(initdb).resolve().parent, folder)) as made,
    ):
        wait_until(made.is_ready, 60)
        yield made


def test_events_are_answered_meanwhile_and_the_server_recovers(cluster, new_server, join):
    server = new_server(SANDBOXER_DATABASE_URL=cluster.url).ready()
    ann = join("ann", server=server)
    ann.claude("PreToolUse", f"{ann.hold}; echo No. >&2; exit 2")
    with ThreadPoolExecutor(1) as threads, ExitStack() as freezing:
        with ann.holding_hooks() as held:
            under_way = threads.submit(ann.fire, "PreToolUse")
            held()
            freezing.enter_context(cluster.frozen())
        # Past its deadline, the client would blame the server instead.
        new = ann.fire("UserPromptSubmit", prompt="Hello")
        assert new.decision == "block" and "The PostgreSQL database postgres" in new.reason
        assert under_way.result(60).reason == "No."
        assert server.ask("GET", "/healthz").status == 503
    wait_until(lambda: server.ask("GET", "/healthz").status == 200)
    assert ann.sh("echo again").stdout == "again\n"
    wait_until(lambda: sorted(run.status for run in ann.box.runs()) == ["blocked", "ok"])


def test_a_statement_under_way_is_given_up_and_leaves_no_lock(cluster, monkeypatch):
    def write():
        with store.database.writing(0.1) as connection, cluster.frozen():
            connection.exec_driver_sql("UPDATE revision SET number = -1")

    with closing(Store(Settings.of_this_process(), cluster.url)) as store:
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="did not answer"):
            patch.setattr(postgres, "BUSY_SECONDS", 0)
            write()
        with store.database.writing():
            assert store.database.revision() >= 0
