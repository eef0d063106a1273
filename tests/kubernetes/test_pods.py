"""What the cluster is asked for, what it gets to see, and what happens when it fails."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer.runner.frames import VEIL_KEY
from sandboxer.sandbox.backends import create
from sandboxer.sandbox.backends.kubernetes.attachment import Attachment
from sandboxer.sandbox.process import Process
from sandboxer.settings import Settings
from tests.kubernetes.cluster import FOLDER, api_server_down, kubectl, on_node, pod_of, pods, volume_of
from tests.plugins.building import commit
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("kubernetes")


def holds(folder, text):
    return subprocess.run(["grep", "-rqs", text, folder]).returncode == 0


def test_a_pod_is_restricted_and_has_its_limits_and_no_token(project):
    project.allow("--memory", "200MiB", "--cpus", "0.5")
    assert project.sh("test ! -e /var/run/secrets").status == "ok"
    spec = pod_of(project)["spec"]
    assert spec["containers"][1]["resources"]["limits"] == {"cpu": "500m", "memory": str(200 * 2**20)}
    assert all(set(volume) == {"name", "emptyDir"} for volume in spec["volumes"])

    def admitted(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
        return kubectl(
            "create", "--dry-run=server", "-f-", input=json.dumps(pod), user="sandboxer", check=False
        )

    assert admitted(spec).returncode == 0
    assert 'violates PodSecurity "restricted' in admitted(spec | {"securityContext": {}}).stderr


def test_the_servers_account_has_no_further_rights():
    def can(*what, **where):
        return kubectl("auth", "can-i", *what, user="sandboxer", check=False, **where).stdout.strip()

    assert can("create", "pods") == "yes"
    assert can("create", "pods", namespace="sandboxer") == "no"
    others = ["get secrets", "delete networkpolicies", "patch pods", "create pods --subresource=exec"]
    assert {can(*what.split()) for what in others} == {"no"}


def test_a_hook_cannot_lift_its_limit_on_processes(project):
    project.allow("--processes", "24")
    assert project.sh("bash -c 'ulimit -Hu; ulimit -u 1000 2>/dev/null || echo kept'").stdout == "26\nkept\n"


def test_a_runtime_class_is_used_and_a_missing_one_is_named(project, monkeypatch):
    monkeypatch.setenv("SANDBOXER_RUNTIME", "second")
    assert 'RuntimeClass "second" not found' in project.sh("true").detail
    about = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "second"}}
    kubectl("create", "-f-", input=json.dumps(about | {"handler": "runc"}))
    try:
        project.allow("--write", "out")
        assert project.sh("echo made > out/file").changed == ["out/file"]
        assert pod_of(project)["spec"]["runtimeClassName"] == "second"
    finally:
        kubectl("delete", "runtimeclass", "second")


def test_secrets_never_reach_the_node_and_output_is_not_in_its_logs(project):
    commit(project.root, {"plain.txt": "plain-marker"})
    project.write(".env", "TOKEN=hunter2")
    project.allow("--write", ".")
    assert project.sh("cat plain.txt .env; echo written-marker > ~/file").stdout == "plain-marker"
    pod = pod_of(project)
    assert holds(volume_of(pod), "plain-marker") and not holds(volume_of(pod), "hunter2")
    (logs,) = FOLDER.glob(f"logs/*{pod['metadata']['uid']}")
    project.sh("yes output-marker | head -c 100000; yes written-marker | head -c 100000 > ~/file")
    wait_until(lambda: all(log.stat().st_size > 50_000 for log in logs.glob("*/0.log")))
    assert not holds(logs, "marker")


def test_a_hook_is_not_given_the_key_to_its_output(project):
    assert f"{VEIL_KEY}=" not in (shown := project.sh("env").stdout) and "HOME=" in shown


def test_a_growing_transcript_travels_by_what_was_added(project, tmp_path, monkeypatch):
    sent, send = [], Attachment.send
    monkeypatch.setattr(Attachment, "send", lambda self, data: (sent.append(len(data)), send(self, data)))
    transcript = tmp_path / "talk.jsonl"
    for lines in (300_000, 300_001, 300_002):
        sent.clear()
        transcript.write_text('{"a": 1}\n' * lines)
        run = project.sh('wc -l < "$(jq -r .transcript_path)"', payload={"transcript_path": str(transcript)})
        assert run.stdout == f"{lines}\n"
    assert sum(sent) < 20_000


def test_a_pod_deleted_during_a_run_blocks_the_action_and_leaves_no_half_edit(project):
    project.write("src/app.py", "old")
    project.allow("--write", "src")
    project.sh("true")
    pod = pod_of(project)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(project.hook, "echo half > src/app.py; sleep 25")
        wait_until(lambda: (on_node(pod, project.root / "src") / "app.py").read_text() == "half\n")
        kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")
        outcome = running.result()
    assert (outcome.decision, outcome.runs[0].status) == ("block", "unavailable")
    assert f"{pod['metadata']['name']} was deleted" in outcome.runs[0].detail
    assert project.sh("cat src/app.py").stdout == (project.root / "src/app.py").read_text() == "old"


def test_half_an_edit_of_an_interrupted_run_does_not_come_out_with_the_next(project, monkeypatch):
    project.write("src/app.py", "old")
    project.allow("--write", "src")
    project.sh("true")
    in_pod = on_node(pod_of(project), project.root / "src") / "app.py"

    def interrupt(process, seconds):
        wait_until(lambda: in_pod.read_text() == "half\n")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Process, "wait", interrupt)
        project.sh("echo half > src/app.py; sleep 25")
    assert project.sh("cat src/app.py").stdout == (project.root / "src/app.py").read_text() == "old"


def test_a_pod_deleted_between_runs_is_replaced(project):
    project.sh("echo kept > ~/state")
    kubectl("delete", "pod", pod_of(project)["metadata"]["name"])
    assert project.sh("cat ~/state").stdout == "kept\n"


def test_hooks_block_while_the_api_server_is_down_and_run_again_after(whole_cluster, project):
    project.sh("echo kept > ~/state")
    first = pod_of(project)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(project.hook, "touch ~/started; sleep 25")
        wait_until((on_node(first, "/sandboxer/home") / "started").exists)
        with api_server_down():
            interrupted, refused = running.result(), project.hook("true")
    assert [(it.decision, it.runs[0].status) for it in (interrupted, refused)] == [
        ("block", "unavailable")
    ] * 2
    assert "does not answer" in refused.runs[0].detail
    assert project.sh("cat ~/state").stdout == "kept\n"

    # The first pod could not be deleted at the time.
    second = pod_of(project)["metadata"]["name"]
    wait_until(lambda: [it["metadata"]["name"] for it in pods(project)] == [second], 90)


def test_a_sweep_spares_a_live_pod(project):
    project.sh("touch /tmp/same")
    other_server = create("kubernetes", Settings(os.environ, "/"))
    other_server.sweep()
    other_server.close()
    assert "deletionTimestamp" not in pod_of(project)["metadata"]
    assert project.sh("test -e /tmp/same").status == "ok"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SANDBOXER_KUBERNETES_NAMESPACE", "default", "did not let sandboxer list network policies"),
        ("KUBECONFIG", "/no/such/file", "No cluster can be read from /no/such/file"),
        ("SANDBOXER_IMAGE", "", "can't build the default image"),
        ("SANDBOXER_IMAGE", "Not-An-Image", "can't start"),
    ],
)
def test_a_wrong_setting_is_named(project, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    outcome = project.hook("true")
    assert outcome.decision == "block" and cause in outcome.model_dump_json()


def test_doctor_says_how_a_pod_is_held(project):
    result = project.command("doctor")
    assert result.returncode == 0, result.stdout
    assert "namespace sandboxer-hooks" in result.stdout and "cut off" in result.stdout
