import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from sandboxer.workspace import Workspace, watcher


class Project:
    """A real folder, its workspace, and ways to act on it as the host and as a hook."""

    def __init__(self, root, state):
        root.mkdir(parents=True, exist_ok=True)
        self.root, self.state = root, state
        self.workspace = Workspace(root, state / "scratch")
        self.opened = []

    def write(self, path, text="text"):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def read(self, path):
        return (self.root / path).read_text()

    def listing(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*"))

    def git(self, *arguments):
        settings = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "protocol.file.allow=always",
        ]
        command = ["git", *settings, *map(str, arguments)]
        return subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True).stdout

    def commit(self, *paths):
        self.git("init", "-q")
        self.git("add", "-f", "--", *paths)
        self.git("commit", "-qm", "Add files", "--allow-empty")

    def access(self, *write, reveal=()):
        self.opened.append(self.workspace.access(self.state / "copies", write, reveal))
        return self.opened[-1]

    def masked(self, access):
        masks = [mount for mount in access.mounts() if mount.source.startswith(str(self.state / "scratch"))]
        return {mount.target.removeprefix(f"{self.root}/") for mount in masks}

    def sandboxed(self, access, script):
        if not shutil.which("bwrap"):
            pytest.skip("needs bubblewrap")
        command = ["bwrap", "--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--tmpfs", "/tmp"]
        for folder in ("/usr", "/bin", "/lib", "/lib64"):
            command += ["--ro-bind-try", folder, folder]
        for mount in sorted(access.mounts(), key=lambda mount: mount.target.count("/")):
            command += ["--bind" if mount.writable else "--ro-bind", mount.source, mount.target]
        command += ["--chdir", str(self.root), "sh", "-c", script]
        environment = {"PATH": "/usr/bin:/bin", "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def copy_of(self, access):
        return Path(next(mount.source for mount in access.mounts() if mount.writable))

    def hook(self, access, script, **options):
        """Run a script as a hook, and give back the result with its refusals by path."""
        access.mounts()
        with access.run(**options) as result:
            done = self.sandboxed(access, script)
        refused = {refusal.path: refusal.reason for refusal in result.refused}
        return SimpleNamespace(
            changed=result.changed, refused=refused, stdout=done.stdout, stderr=done.stderr
        )

    def close(self):
        for access in self.opened:
            access.close()
        self.workspace.close()


@pytest.fixture
def open_project(tmp_path):
    projects = []

    def open_project(name):
        projects.append(Project(tmp_path / name, tmp_path / f"state-{len(projects)}"))
        return projects[-1]

    yield open_project
    for project in projects:
        project.close()


@pytest.fixture
def project(open_project):
    return open_project("my projé")


@pytest.fixture(params=["inotify", "no watches"])
def either_watcher(request, monkeypatch):
    if request.param == "no watches":
        monkeypatch.setattr(watcher._hub, "add", lambda handle, events: None)
