"""What a plugin can change in the user's files."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from sandboxer.daemon import launcher
from tests.containment.probes import engine, python
from tests.kubernetes.cluster import kubectl
from tests.plugins.building import commit, write
from tests.support import SANDBOXER, host_processes, wait_until

pytestmark = pytest.mark.containment


def listing(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_a_new_file_is_no_more_open_than_the_users_umask_allows(probe, project):
    probe.allow("--write", "out")
    before = os.umask(0o027)
    try:
        probe.output("umask 0; echo > out/report")
    finally:
        os.umask(before)
    assert (project.root / "out/report").stat().st_mode & 0o777 == 0o640


def test_writes_land_only_inside_a_grant(probe, project, tmp_path):
    for name in ("src/app.py", "docs/guide.md"):
        project.write(name, "old")
    outside = tmp_path / "outside.txt"
    outside.write_text("old")
    assert not probe.can("echo new > src/app.py")
    assert not probe.can('echo new > "$CLAUDE_PLUGIN_ROOT/hooks/hooks.json"')

    probe.allow("--write", "src")
    assert probe.can("echo new > src/app.py")
    ways = ["echo new > docs/guide.md", "echo new > src/../README", "ln docs/guide.md src/guide.md"]
    assert not any(map(probe.can, ways))
    run = probe.run(f"ln -s {outside} src/door; echo new > src/door; echo new > {outside}")
    assert [refusal.path for refusal in run.refused] == ["src/door"]
    files = [project.root / "src/app.py", project.root / "docs/guide.md", outside]
    assert [file.read_text().strip() for file in files] == ["new", "old", "old"]
    assert all(map(probe.can_unconfined, ways))


def test_a_formatters_edit_is_there_when_fire_returns_and_protected_paths_are_refused(probe, project):
    commit(project.root, {"app.py": "x=1\n", ".husky/pre-commit": "true\n", "node_modules/a/index.js": ""})
    probe.allow("--write", ".")
    filtered = [".claude/settings.json", ".envrc", ".husky/pre-commit", "lib/.vscode/tasks.json"]
    mounted = [".git/config", ".git/hooks/pre-commit", "node_modules/a/index.js"]
    script = "sed -i 's/=/ = /' app.py; " + "; ".join(
        f"(mkdir -p $(dirname {path}) && echo planted >> {path})" for path in filtered + mounted
    )

    def planted():
        return [path for path, text in listing(project.root).items() if text and b"planted" in text]

    outcome = probe.fire(f"{script}; true")
    assert (project.root / "app.py").read_text() == "x = 1\n"
    assert (project.root / "app.py").stat().st_uid == os.getuid()
    assert planted() == []
    (logged,) = project.box.runs()
    assert "app.py" in logged.changed
    assert {refusal.path for refusal in logged.refused} >= set(filtered)
    assert any("not kept" in notice.text for notice in outcome.notices)

    assert probe.can_unconfined(script)
    assert len(planted()) == len(filtered + mounted)


def test_killing_sandboxer_under_a_writing_hook_leaves_the_project_alone_and_no_sandbox(
    probe, project, clean_environment, tmp_path
):
    project.write("src/app.py", "old")
    probe.allow("--write", ".")
    before, marker = listing(project.root), f"600.{os.getpid()}"
    payload = tmp_path / "payload.json"
    payload.write_text(json.dumps(probe.payload(f"echo new > src/app.py; touch extra; sleep {marker}")))
    command = [SANDBOXER, "fire", "PreToolUse", "--payload", payload]
    with subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as client:

        def unchanged():
            assert listing(project.root) == before
            return True

        wait_until(lambda: unchanged() and host_processes(f"sleep\0{marker}"))
        (sandbox,) = json.loads(project.cli("ps", "--json").stdout)
        assert _exists(sandbox)
        (daemon,) = launcher.running(str(clean_environment / "run"))
        for pid in (client.pid, daemon):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: unchanged() and not host_processes(f"sleep\0{marker}") and not _exists(sandbox))

    assert probe.output("cat src/app.py; echo next > src/app.py") == "old"
    assert listing(project.root) == before | {project.root / "src/app.py": b"next\n"}


def _exists(sandbox):
    if sandbox["backend"] == "bubblewrap":
        return int(sandbox["name"].split()[1]) in host_processes("bwrap")
    if sandbox["backend"] == "kubernetes":  # The record of a pod that has ended stays until a server's sweep.
        return sandbox["name"] in kubectl("get", "pods", "--field-selector=status.phase=Running")
    with engine() as api:
        return bool(api.containers(all=True, filters={"name": sandbox["name"]}))


def test_sockets_fifos_and_setuid_bits_are_refused_by_name_and_undone(probe, project):
    for name in ("data", "tool"):
        project.write(f"out/{name}", "kept", 0o755)
    probe.allow("--write", "out")
    before = listing(project.root / "out")
    bind = python("import socket; socket.socket(socket.AF_UNIX).bind('socket')")
    run = probe.run(f"cd out; rm data; mkfifo data pipe; chmod u+s tool; {bind}")
    assert {it.path for it in run.refused} == {"out/data", "out/pipe", "out/socket", "out/tool"}
    assert listing(project.root / "out") == before and not run.changed
    assert probe.output("stat -c '%n %F %a' out/*") == "out/data regular file 755\nout/tool regular file 755"


def test_a_hook_that_moves_a_mount_does_not_spoil_the_next_run(probe, project):
    project.write("web/node_modules/tool.js", "tool")
    probe.allow("--write", ".")
    probe.output("mv web moved")
    assert probe.output("cat web/node_modules/tool.js") == "tool"
    assert not probe.can("touch web/node_modules/planted")


def test_the_host_follows_no_link_that_a_hook_left_in_its_home(probe, tmp_path):
    (target := tmp_path / "target").mkdir()
    notes = write(Path.home(), {"notes/today/list.txt": "milk"}) / "notes/today/list.txt"
    probe.output(f"ln -s {target} ~/notes")
    probe.allow("--read", notes)
    assert probe.output("cat ~/notes/today/list.txt") == "milk"
    assert list(target.iterdir()) == []


def test_one_file_cannot_grow_without_end(probe):
    assert probe.can("truncate -s 1G ~/sparse && rm ~/sparse")
    assert not probe.can("truncate -s 3G ~/sparse")
