"""Starting pods, and removing those that a dead server left behind."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from sandboxer.errors import SandboxError, Transient
from sandboxer.sandbox.backends.kubernetes.cluster import Cluster, Object
from sandboxer.sandbox.backends.kubernetes.isolation import Witnesses, check_policies
from sandboxer.sandbox.backends.kubernetes.layout import places_of
from sandboxer.sandbox.backends.kubernetes.manifest import START_SECONDS, manifest, unused_uid
from sandboxer.sandbox.backends.kubernetes.pod import Pod
from sandboxer.sandbox.spec import Spec
from sandboxer.settings import Settings

SWEEP_SECONDS = 15.0
_HOPELESS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")


class Kubernetes:
    name = "kubernetes"

    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings.environ)
        self._witnesses = Witnesses(self._cluster)
        self._image = settings.image
        self._runtime_class = settings.environ.get("SANDBOXER_RUNTIME") or None
        self._staging = settings.home / "staging"
        self._pods: set[Pod] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_sweeping, name="pod sweeper", daemon=True).start()

    def check(self) -> str:
        cluster = self._cluster
        found = f"Kubernetes {cluster.version()} at {cluster.url}, namespace {cluster.namespace}"
        check_policies(cluster.network_policies(), cluster.namespace)
        return found + (f", runtime class {self._runtime_class}" if self._runtime_class else "")

    def prepare(self, image: str | None, progress: Callable[[str], None]) -> None:
        if not self._image:
            raise SandboxError(
                "A cluster can't build the default image.",
                "Push the one that `sandboxer image build` makes to a registry, and set SANDBOXER_IMAGE.",
            )

    def start(self, spec: Spec, progress: Callable[[str], None]) -> Pod:
        assert self._image
        check_policies(self._cluster.network_policies(), self._cluster.namespace)
        places, uid = places_of(spec), unused_uid()
        wanted = manifest(spec, places, uid, self._image, self._runtime_class)
        name = wanted["metadata"]["name"]
        pod = Pod(self._cluster, name, spec.image or self._image, self._witnesses.confirmed())
        try:
            self._staging.mkdir(parents=True, exist_ok=True)
            self._cluster.create(wanted)
            node = self._await_running(name, progress)["status"]["hostIP"]
            # In gVisor and in virtual machines, one container may get no events for another's writes.
            pod.fill(places, uid, node, self._staging, polled=bool(self._runtime_class))
        except BaseException:
            pod.destroy()
            raise
        if pod.probe.reaches_node:
            progress(f"The pod can reach its own node, {node}, whose kubelet demands credentials.")
        threading.Thread(target=self._watch, args=(pod, spec.background), name=name, daemon=True).start()
        return pod

    def _watch(self, pod: Pod, background: bool) -> None:
        self._pods.add(pod)
        try:
            pod.watch(background)
        finally:
            self._pods.remove(pod)

    def _await_running(self, name: str, progress: Callable[[str], None]) -> Object:
        delay = ""
        for pod in self._cluster.states(name, START_SECONDS):
            if not pod or "deletionTimestamp" in pod["metadata"]:
                raise Transient(f"The pod {name} was deleted as it started.")
            if _is_running(pod):
                return pod
            for condition in pod["status"].get("conditions", ()):
                if condition.get("reason") == "Unschedulable" and condition.get("message", "") != delay:
                    progress(f"Waiting for room in the cluster: {(delay := condition.get('message', ''))}")
        raise SandboxError(
            f"The pod {name} did not start within {START_SECONDS} s. {delay}".strip(),
            f"See `kubectl get events --namespace {self._cluster.namespace}`.",
        )

    def _keep_sweeping(self) -> None:
        while not self._closed.wait(SWEEP_SECONDS):
            for chore in (self._enforce_policies, self.sweep):
                with suppress(SandboxError):
                    chore()

    def _enforce_policies(self) -> None:
        """A hole that is opened later applies to running pods too, and their probes may never meet it."""
        if pods := tuple(self._pods):
            policies = self._cluster.network_policies()
            try:
                check_policies(policies, self._cluster.namespace)
            except SandboxError as fault:
                for pod in pods:
                    pod.condemn(fault)

    def sweep(self) -> None:
        """A pod ends when its streams do, so no server needs to know which of the others are alive."""
        for pod in self._cluster.pods("status.phase!=Running"):
            about = pod["metadata"]
            age = datetime.now(UTC) - datetime.fromisoformat(about["creationTimestamp"])
            over = pod["status"]["phase"] != "Pending" or age.total_seconds() > 2 * START_SECONDS
            if over and "deletionTimestamp" not in about:
                with suppress(SandboxError):  # Another server may have been first.
                    self._cluster.delete(about["name"])

    def close(self) -> None:
        self._closed.set()
        self._witnesses.close()
        self._cluster.close()


def _is_running(pod: Object) -> bool:
    """Raises `SandboxError` if it never will be."""
    status, name = pod["status"], pod["metadata"]["name"]
    containers = status.get("containerStatuses", ())
    for container in containers:
        state = container["state"].get("terminated") or container["state"].get("waiting") or {}
        if "exitCode" in state or state.get("reason") in _HOPELESS:
            raise SandboxError(
                f"The pod {name} can't start: {state.get('message') or state.get('reason')}.",
                f"Check that the cluster can pull {container['image']}, and that it has python3.",
            )
    if status["phase"] == "Failed":
        raise Transient(f"The pod {name} failed as it started: {status.get('message', 'no reason given')}.")
    return bool(containers) and all("running" in container["state"] for container in containers)
