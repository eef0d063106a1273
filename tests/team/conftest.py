"""The real compose.yaml, on the engine that `scripts/test team` starts for it."""

import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import Project, wait_until

CHECKOUT = Path(__file__).parents[2]
URL = "http://127.0.0.1:7717"


class Deployment:
    def __init__(self, program, data):
        self.data = data
        self._command = [program, "--project-directory", CHECKOUT, "--env-file", os.devnull]
        self._environ = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST")} | {
            "SANDBOXER_DATA": str(data),
            "SANDBOXER_ENGINE_SOCKET": os.environ["DOCKER_HOST"].removeprefix("unix://"),
        }

    def compose(self, *arguments):
        done = subprocess.run(
            [*self._command, *arguments],
            env=self._environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def up(self):
        self.compose("up", "--detach", "--wait", "--no-build", "--pull", "never")

    def token(self, name, role):
        return self.compose("exec", "server", "sandboxer", "token", "create", name, "--role", role).strip()

    def get(self, path, token=""):
        request = urllib.request.Request(URL + path, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read().decode()

    def wait(self):
        def healthy():
            with suppress(OSError):
                return self.get("/healthz")

        wait_until(healthy, 60)


class Member(Project):
    """One person's checkout of the shared project, and their own state."""

    def __init__(self, folder, token):
        super().__init__(folder / "shop")
        for command in ("init --quiet", "remote add origin https://example.com/team/shop.git"):
            subprocess.run(["git", *command.split()], cwd=self.root, check=True)
        self.environ = {
            "SANDBOXER_SERVER": URL,
            "SANDBOXER_TOKEN": token,
            "SANDBOXER_HOME": str(folder / "state"),
        }

    def ask(self, *arguments, code=0):
        done = self.cli(*arguments, "--json", env=self.environ)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="session")
def deployment():
    if not (program := os.environ.get("SANDBOXER_TEST_COMPOSE")):
        pytest.skip("`scripts/test team` runs these tests")
    top = Path(tempfile.mkdtemp(prefix="sandboxer-team-"))
    made = Deployment(program, top / "data")
    made.compose("down", "--volumes")
    try:
        made.up()
        yield made
    finally:
        print(made.compose("logs", "--tail", "40"))
        # Its files belong to the server's user.
        made.compose("run", "--rm", "--no-deps", "server", "find", made.data, "-mindepth", "1", "-delete")
        made.compose("down", "--volumes")
        shutil.rmtree(top, ignore_errors=True)


@pytest.fixture(scope="session")
def tokens(deployment):
    return {name: deployment.token(name, "member") for name in ("ann", "bob")}


@pytest.fixture
def member(tokens, tmp_path):
    made = []

    def join(name):
        made.append(Member(tmp_path / name, tokens[name]))
        return made[-1]

    yield join
    for it in made:
        it.cli("stop", env=it.environ)
