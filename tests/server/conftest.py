"""A real `sandboxer serve` on loopback, and members with checkouts and state of their own."""

import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager
from functools import cached_property

import pytest
import urllib3

from sandboxer import Sandboxer
from sandboxer.settings import Settings
from sandboxer.store import Store, server_url
from sandboxer.store.tokens import Tokens
from tests.support import SANDBOXER, Project, wait_until

SERVERS_SECRET = "only-the-server-knows-this"
SHOW_TRANSCRIPT = r"""cat "$(sed 's/.*"transcript_path":"\([^"]*\).*/\1/')" """


class Server:
    def __init__(self, folder, **variables):
        self.home, self.user_home = folder / "state", folder / "home"
        self.user_home.mkdir(parents=True)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SANDBOXER_")}
        self.environ = inherited | {
            "HOME": str(self.user_home),
            "SANDBOXER_HOME": str(self.home),
            "SANDBOXER_BACKEND": "bubblewrap",
            "API_KEY": SERVERS_SECRET,
            **variables,
        }
        self.port, self.log = 0, folder / "serve.log"
        self._pool = urllib3.PoolManager(retries=False, maxsize=8)

    def launch(self):
        with self.log.open("a") as log:
            command = [SANDBOXER, "serve", "--port", str(self.port)]
            self.process = subprocess.Popen(command, env=self.environ, stdout=subprocess.PIPE, stderr=log)
        return self

    def ready(self):
        line = self.process.stdout.readline().decode()
        assert line.startswith("Serving on "), self.log.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def start(self):
        return self.launch().ready()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(40)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def close(self):
        self.stop()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def store(self):
        settings = Settings(self.environ, "/")
        return closing(Store(settings, server_url(settings)))

    def token(self, name, role="member", projects=(), seconds=None):
        with self.store() as store:
            return Tokens(store.database).create(name, role, tuple(projects), seconds)[1]

    def ask(self, method, path, token=None, body=None, headers=None, **options):
        given = {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {token}"} if token else {}),
        }
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return self._pool.request(
            method, self.url + path, body=data, headers=given | (headers or {}), **options
        )

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())


class Member(Project):
    """A checkout on a machine of its own."""

    def __init__(self, folder, server, name, role, project, **variables):
        super().__init__(folder / "work" / "app")
        (folder / "home").mkdir()
        self.server, self.name, self.token = server, name, server.token(name, role)
        self.environ = {
            "HOME": str(folder / "home"),
            "SANDBOXER_HOME": str(folder / "state"),
            "SANDBOXER_SERVER": server.url,
            "SANDBOXER_TOKEN": self.token,
            "SANDBOXER_PROJECT": project,
            **variables,
        }

    @cached_property
    def box(self):
        return Sandboxer(self.root, environ={**os.environ, **self.environ})

    def command(self, *arguments, input=""):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.environ.items():
                patch.setenv(name, value)
            return super().command(*arguments, input=input)

    def ok(self, *arguments, input=""):
        result = self.command(*arguments, input=input)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    @contextmanager
    def holding_hooks(self):
        """A hook of `project` stays in `hold` until this ends. Gives a function that waits for one to."""
        mark = f"sandboxes/*/project/home/held-{self.name}"

        def held():
            return wait_until(lambda: list(self.server.home.glob(mark)))

        try:
            yield held
        finally:
            for file in held():
                file.unlink()

    @property
    def hold(self):
        """A command that waits until `holding_hooks` ends."""
        mark = f"~/held-{self.name}"
        return f"touch {mark}; while [ -e {mark} ]; do sleep 0.02; done"

    def leave_writes(self, command):
        """Run an `async` hook, which writes only after its event has been answered."""
        with self.holding_hooks():
            (run,) = self.hook(f"{self.hold}; {command}", "Stop", **{"async": True}).runs
        wait_until(lambda: any(it.id == run.id and it.changed for it in self.box.runs()))

    def git(self, *arguments, cwd=None):
        command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd or self.root, check=True, capture_output=True, text=True
        ).stdout

    def commit_all(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "First")


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """One server for most tests. Each has its own project, and undoes what it sets for all projects."""
    with closing(Server(tmp_path_factory.mktemp("server")).start()) as server:
        yield server


@pytest.fixture
def new_server(tmp_path_factory):
    servers = []

    def make(**variables):
        servers.append(Server(tmp_path_factory.mktemp("server"), **variables).launch())
        return servers[-1]

    yield make
    for server in servers:
        server.close()


@pytest.fixture
def join(request, tmp_path):
    """Makes a member of this test's project."""
    members = []

    def make(name, role="member", server=None, **variables):
        server, project = server or request.getfixturevalue("team"), tmp_path.name.lower()
        members.append(Member(tmp_path / name, server, f"{name}-{project[-30:]}", role, project, **variables))
        return members[-1]

    yield make
    for member in members:
        member.close()


@pytest.fixture
def ann(join):
    return join("ann")


@pytest.fixture
def admin(join):
    return join("admin", "admin")
