"""Systems that can't run here, as far as a Linux host can stand in for them."""

import json
import os
import subprocess
import sys

from sandboxer.sandbox import bootstrap
from sandboxer.sandbox.backends import bubblewrap

AS_MACOS = """
import importlib, os, pkgutil, select, socket, sys
# These would look for macOS's own extension modules.
import ctypes.util, docker, sysconfig, urllib.request, uuid
sysconfig.get_config_vars()

sys.platform = "darwin"
sys.modules["inotify_simple"] = None
LINUX_ONLY = {
    os: "O_PATH O_TMPFILE O_NOATIME ST_NODEV memfd_create pidfd_open eventfd pipe2 splice copy_file_range "
    "fdatasync posix_fallocate getxattr listxattr sched_getaffinity waitid",
    socket: "SO_PEERCRED SOCK_CLOEXEC MSG_CMSG_CLOEXEC",
    select: "epoll",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)

import sandboxer
for found in pkgutil.walk_packages(sandboxer.__path__, "sandboxer."):
    if not any(part in found.name for part in (".runner.", ".migrations.", ".adapters.", ".kubernetes")):
        importlib.import_module(found.name)
with sandboxer.Sandboxer(".") as box:
    print(box.fire("PostToolUse").model_dump_json())
"""
WITHOUT_SETSID = """
import os
def refuse(*arguments, **options):
    raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
os.posix_spawn = refuse
"""


def test_as_macos_the_package_imports_chooses_docker_and_carries_writes(project, docker):
    project.lyna({"event": "PostToolUse", "command": "echo made > out/file"})
    project.allow("--write", "out")
    done = subprocess.run(
        [sys.executable, "-c", AS_MACOS],
        cwd=project.root,
        env={**os.environ, "SANDBOXER_BACKEND": "auto"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["backend"], run["status"]) == ("docker", "ok")
    assert (project.root / "out/file").read_text() == "made\n"


def test_hooks_run_on_a_python_that_was_built_for_an_old_glibc(project, bubblewrap, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(bootstrap, "_LOADER", WITHOUT_SETSID + bootstrap._LOADER)
    run = project.sh('python3 -c "import os; print(os.getsid(0) == $$)"; yes | head -1')
    assert (run.stdout, run.stderr) == ("True\ny\n", "")
    project.write("guard.sh", "#!/bin/sh\n")
    assert "chmod +x" in project.hook("./guard.sh", args=[]).notices[0].fix


def test_doctor_says_how_to_install_the_apparmor_profile(project, monkeypatch):
    failing = project.write(
        "../bin/bwrap", "#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1", 0o755
    )
    monkeypatch.setenv("PATH", str(failing.parent), prepend=":")
    switch = project.write("../switch", "1\n")
    monkeypatch.setattr(bubblewrap, "_RESTRICTED", str(switch))
    result = project.command("doctor")
    assert result.returncode == 1
    assert "uid map" in result.stdout
    assert "\nsudo apparmor_parser --replace /etc/apparmor.d/bwrap-userns-restrict\n" in result.stdout
    switch.write_text("0\n")
    assert "apparmor_parser" not in project.command("doctor").stdout
