"""The test cluster from its administrator's side. The product itself has only the rights in deploy/."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support import wait_until

FOLDER = Path(os.environ.get("SANDBOXER_TEST_CLUSTER", "/no-cluster"))
NAMESPACE = "sandboxer-hooks"


def in_pods():
    return os.environ.get("SANDBOXER_BACKEND") == "kubernetes"


def kubectl(*arguments, input=None, user="admin", namespace=NAMESPACE, check=True):
    command = ["kubectl", f"--kubeconfig={FOLDER}/{user}.conf", f"--namespace={namespace}", *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)
    assert not (check and done.returncode), done.stderr
    return done.stdout if check else done


def pods(project=None):
    """Oldest first."""
    found = json.loads(kubectl("get", "pods", "--output=json", "--sort-by=.metadata.creationTimestamp"))[
        "items"
    ]
    return [it for it in found if not project or _about(it, "project") == str(project.root)]


def _about(pod, key):
    return pod["metadata"].get("annotations", {}).get(f"sandboxer/{key}")


def pod_of(project, source="project"):
    return [pod for pod in pods(project) if _about(pod, "source") == source][-1]


def volume_of(pod):
    return FOLDER / "kubelet/pods" / pod["metadata"]["uid"] / "volumes/kubernetes.io~empty-dir/files"


def on_node(pod, target):
    """The node's own path of what a pod has mounted at `target`."""
    mounts = pod["spec"]["containers"][1]["volumeMounts"]
    return volume_of(pod) / next(it["subPath"] for it in mounts if it["mountPath"] == str(target))


def on_the_node(*command):
    """Run a command in the node's network and process namespaces."""
    holder = f"/proc/{FOLDER.with_suffix('.pid').read_text().strip()}/ns"
    subprocess.run(
        ["nsenter", f"--net={holder}/net", f"--pid={holder}/pid_for_children", *command], check=True
    )


def enforce_policy():
    on_the_node("nft", "--file", FOLDER / "cut-off.nft")


@contextmanager
def leaking():
    on_the_node("nft", "delete", "table", "inet", "cut_off")
    try:
        yield
    finally:
        enforce_policy()


@contextmanager
def letting_through(match):
    on_the_node("nft", f"insert rule inet cut_off pods {match} accept")
    try:
        yield
    finally:
        on_the_node("nft", "flush table inet cut_off")
        enforce_policy()


def kill(program):
    """The node starts it again."""
    on_the_node("sh", "-c", f"kill -KILL {(FOLDER / f'{program}.pid').read_text()}")


@contextmanager
def api_server_down():
    held = FOLDER / "kube-apiserver.held"
    held.touch()
    try:
        kill("kube-apiserver")
        yield
    finally:
        held.unlink()
        wait_until(lambda: not kubectl("get", "--raw=/readyz", check=False).returncode, 120)


@contextmanager
def kubelet_open_to_all():
    file = FOLDER / "kubelet.yaml"
    usual = file.read_text()

    def restart(settings):
        def in_force():
            shown = kubectl("get", "--raw=/api/v1/nodes/node/proxy/configz", check=False).stdout
            return shown and ("10255" in shown) == ("10255" in settings)

        file.write_text(settings)
        kill("kubelet")
        wait_until(in_force, 120)

    try:
        restart(
            usual.replace("anonymous: {enabled: false}", "anonymous: {enabled: true}") + "readOnlyPort: 10255"
        )
        yield
    finally:
        restart(usual)
