"""The Docker engine is killed. Each test has one of its own."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults import rig as rigs
from tests.support import wait_until

BUSYBOX = "sandboxer-test-busybox:latest"


class Engine:
    def __init__(self, folder, config):
        self.folder, self.host = folder, f"unix://{folder}/sock"
        (folder / "daemon.json").write_text(json.dumps(config))

    def start(self):
        folder = self.folder
        (folder / "pid").unlink(missing_ok=True)
        places = {"config-file": "daemon.json", "data-root": "data", "exec-root": "run", "pidfile": "pid"}
        options = [f"--{option}={folder / name}" for option, name in places.items()]
        options += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        # Where the host has a containerd, this engine's containers stay apart from the others'.
        options += [f"--containerd-namespace={folder.name.replace('_', 'x')}", f"--host={self.host}"]
        with open(folder / "log", "ab") as log:
            self.process = subprocess.Popen(["unshare", "--net", "dockerd", *options], stdout=log, stderr=log)
        wait_until(lambda: rigs.docker("--host", self.host, "ps", "--all", check=False), 60)

    def kill(self):
        self.process.kill()
        self.process.wait()
        # Its own containerd follows it, and the next engine would take that one for alive.
        for file in self.folder.glob("run/containerd/containerd.pid"):
            wait_until(lambda file=file: not Path("/proc", file.read_text()).exists())

    def close(self):
        if self.process.poll() is not None:
            self.start()
        for container in rigs.docker("--host", self.host, "ps", "--all", "--quiet").split():
            rigs.docker("--host", self.host, "rm", "--force", container, check=False)
        self.process.terminate()
        self.process.wait()
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in reversed(mounts):
            if Path(mount).is_relative_to(self.folder):
                subprocess.run(["umount", "--lazy", mount], check=True)
        shutil.rmtree(self.folder)


@pytest.fixture
def engine(config, root, docker, project, monkeypatch):
    if not shutil.which("dockerd"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("dockerd is not installed")
    # One run on the usual engine lends the small image a Python.
    monkeypatch.setenv("SANDBOXER_IMAGE", BUSYBOX)
    assert project.sh("true").status == "ok"
    project.close()
    # Sockets below pytest's folder would have too long a path.
    with closing(Engine(Path(tempfile.mkdtemp(prefix="engine", dir="/var/tmp")), config)) as made:
        made.start()
        rigs.docker("save", "--output", made.folder / "image.tar", BUSYBOX)
        monkeypatch.setenv("DOCKER_HOST", made.host)
        rigs.docker("load", "--input", made.folder / "image.tar")
        yield made


@pytest.mark.parametrize("config", [{}])
def test_a_warm_sandbox_outlasts_its_engine_and_no_new_one_starts(engine, project):
    with closing(rigs.Rig(project, "docker")) as rig:
        client = rig.begin()
        engine.kill()
        rig.release()
        rig.works(client)
        rig.works()
        rigs.kill(rig.runner)
        wait_until(lambda: not rig.sandboxes())
        rig.blocks("No Docker engine is running")
        engine.start()
        rig.recovers()


# Under another runtime than runc, as on Docker Desktop, the stream goes through the engine.
@pytest.mark.parametrize(
    "config", [{"live-restore": True, "default-runtime": "other", "runtimes": {"other": {"path": "runc"}}}]
)
def test_a_run_through_the_engine_ends_with_it_and_its_container_is_removed_later(engine, project):
    with closing(rigs.Rig(project, "docker")) as rig:
        client = rig.begin()
        engine.kill()
        rig.blocks("docker stopped", client)
        rig.blocks("No Docker engine is running")
        engine.start()
        rig.recovers()
