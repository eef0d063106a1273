"""Another account on the same machine."""

import os
import pwd
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.rig import Rig

CONNECT = "import os, socket, sys; os.chdir(sys.argv[1]); socket.socket(socket.AF_UNIX).connect(sys.argv[2])"


@pytest.fixture
def as_other(root):
    try:
        user = pwd.getpwnam("sandboxer-test")
    except KeyError:
        user = pwd.getpwnam("nobody")
    identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    return lambda *command: subprocess.run(
        command, capture_output=True, text=True, cwd="/", env={"PATH": os.defpath}, **identity
    )


@pytest.fixture
def open_home(monkeypatch):
    """As careless as can be: a home that all may write, made under an empty umask."""
    umask = os.umask(0)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        Path(folder, "state").mkdir()
        Path(folder, "public").write_text("public")
        monkeypatch.setenv("SANDBOXER_HOME", f"{folder}/state")
        yield Path(folder, "state")
    os.umask(umask)


def test_another_user_reaches_neither_the_daemon_nor_its_files(as_other, open_home, rig):
    rig.works()
    assert as_other("cat", open_home.parent / "public").stdout == "public"
    files = [path for path in open_home.rglob("*") if path.is_file()]
    assert {"state.db", "state.db-wal", "daemon.log", "ran"} <= {file.name for file in files}
    inside = [f"/proc/{rig.daemon}/environ", f"/proc/{rig.runner}/root/etc/hosts"]
    refused = as_other("cat", *files, *inside)
    assert (refused.stdout, refused.stderr.count("Permission denied")) == ("", len(files) + 2)

    # The socket, the database and the log hold even if someone opens the folders again.
    (socket,) = open_home.glob("run/*.sock")
    for mode in (0o700, 0o755):
        open_home.chmod(mode)
        socket.parent.chmod(mode)
        assert "PermissionError" in as_other("python3", "-c", CONNECT, socket.parent, socket.name).stderr
        refused = as_other("cat", open_home / "state.db", open_home / "daemon.log")
        assert refused.stderr.count("Permission denied") == 2


def test_a_home_that_another_user_made_first_is_refused(as_other, open_home, project):
    planted = open_home / "theirs"
    assert as_other("mkdir", "-m", "777", planted).returncode == 0
    os.environ["SANDBOXER_HOME"] = str(planted)
    with closing(Rig(project, "bubblewrap")) as rig:
        rig.blocks("belongs to another user")
    assert list(planted.iterdir()) == []
