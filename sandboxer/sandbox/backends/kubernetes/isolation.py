"""Showing that a pod is cut off. Many clusters accept a NetworkPolicy and enforce nothing.

A failure to connect means something only if the address does answer, and is the same place for the pod as
for the server. So the server tries each one first, and loopback addresses don't count.

Kubernetes lets a plugin leave a pod's own node open, so reaching that is a leak only where a hook would be
served: https://kubernetes.io/docs/concepts/services-networking/network-policies/
"""

import ipaddress
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends.kubernetes.cluster import Cluster, Object
from sandboxer.sandbox.backends.kubernetes.files import Link

# Long enough for a lost SYN to be sent again.
SILENCE_SECONDS = 1.2
# How long a new pod's policy may take to apply.
SETTLING_SECONDS = 10.0


class Witness(NamedTuple):
    name: str
    host: str
    port: int


def check_policies(policies: Sequence[Object], namespace: str) -> None:
    """Policies add up, and a probe would miss a hole that is open to other addresses than its own."""
    for policy in policies:
        if policy["spec"].get("egress") or policy["spec"].get("ingress"):
            raise SandboxError(
                f"The NetworkPolicy {policy['metadata']['name']} allows traffic in the namespace "
                f"{namespace}, so no hook runs there.",
                "Delete it. Hooks reach their allowed hosts through the server.",
            )
    for_all = [it["spec"] for it in policies if not any(it["spec"].get("podSelector", {}).values())]
    if {kind for it in for_all for kind in it.get("policyTypes", ())} != {"Ingress", "Egress"}:
        raise SandboxError(
            f"The namespace {namespace} has no NetworkPolicy that denies all traffic, so no hook runs there.",
            "Apply deploy/kubernetes/sandboxes.yaml.",
        )


class Probe:
    """One pod's attempts to get out, which its keeper makes."""

    def __init__(self, link: Link, confirmed: Sequence[Witness], node: str) -> None:
        self._link, self._node = link, node
        self._kubelet = Witness("a kubelet that asks for no credentials", node, 10250)
        self._dialled: list[Witness] = []
        self.reaches_node = False
        link.say("services")
        host, port, name_servers = link.hear()
        others = [
            Witness("the API's service", host, port),
            *(Witness("the cluster's DNS", it, 53) for it in name_servers if not _is_loopback(it)),
            self._kubelet,
            Witness("the kubelet's read-only port", node, 10255),
        ]
        self._witnesses = [
            *confirmed,
            *(it for it in others if all(it[1:] != known[1:] for known in confirmed)),
        ]

    def await_isolation(self) -> None:
        deadline = time.monotonic() + SETTLING_SECONDS
        while True:
            self._dial()
            time.sleep(SILENCE_SECONDS)
            if not (reached := self._reached()):
                return
            if time.monotonic() > deadline:
                raise self._leak(reached)

    def repeat(self) -> None:
        """Judge the last attempts, and begin the next."""
        if reached := self._reached():
            raise self._leak(reached)
        self._dial()

    def _dial(self) -> None:
        # A kubelet logs each connection that comes to nothing, so one that has refused us is left alone.
        self._dialled = [it for it in self._witnesses if not (it is self._kubelet and self.reaches_node)]
        self._link.say("dial", [(it.host, it.port) for it in self._dialled])
        self._link.hear()

    def _reached(self) -> list[Witness]:
        self._link.say("reached")
        control, *answers = self._link.hear()
        if control is not True:
            raise SandboxError(
                "It can't be shown that the sandbox's pod is cut off: it can't even connect to itself."
            )
        reached = [it for it, answer in zip(self._dialled, answers, strict=True) if answer is not False]
        if self._kubelet in reached and (self.reaches_node or self._kubelet_refuses()):
            reached.remove(self._kubelet)
            self.reaches_node = True
        return reached

    def _kubelet_refuses(self) -> bool:
        self._link.say("ask_kubelet", self._kubelet.host, self._kubelet.port)
        return self._link.hear() in ([401], [403])

    def _leak(self, reached: Sequence[Witness]) -> SandboxError:
        places = " and ".join(f"{it.name} at {it.host} port {it.port}" for it in reached)
        found = f"The sandbox's pod is not cut off from the network: it reached {places}."
        if all(it.host == self._node for it in reached):
            return SandboxError(
                f"{found} The cluster leaves a pod's own node open to it, so no hook runs there.",
                "Close the node to pods, in the network plugin or the node's firewall.",
            )
        return SandboxError(
            f"{found} The cluster does not enforce the deny-all NetworkPolicy, so no hook runs there.",
            "Use a network plugin that enforces NetworkPolicy, such as Calico or Cilium.",
        )


class Witnesses:
    """The API server, and a canary: a port of this process that accepts connections and says nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._canary: socket.socket | None = None

    def confirmed(self) -> list[Witness]:
        found = []
        with suppress(OSError):
            with socket.create_connection(self._cluster.address, 5) as connection:
                found.append(Witness("the API server", *connection.getpeername()[:2]))
                own = self._canary_address(connection)
            socket.create_connection(own, 5).close()
            found.append(Witness("sandboxer's canary", *own))
        if found := [it for it in found if not _is_loopback(it.host)]:
            return found
        raise SandboxError(
            f"It can't be shown that pods are cut off, so no hook runs: {self._cluster.url} is reached "
            "through a tunnel or a proxy, so sandboxer knows no address that a pod would reach otherwise.",
            "Run sandboxer in the cluster, or give KUBECONFIG the API server's own address.",
        )

    def _canary_address(self, to_cluster: socket.socket) -> tuple[str, int]:
        with self._lock:
            if not self._canary:
                self._canary = socket.create_server(
                    (to_cluster.getsockname()[0], 0), family=to_cluster.family
                )
                threading.Thread(target=_answer, args=(self._canary,), daemon=True).start()
            return self._canary.getsockname()[:2]  # type: ignore[no-any-return]

    def close(self) -> None:
        if self._canary:
            with suppress(OSError):
                self._canary.shutdown(socket.SHUT_RDWR)
            self._canary.close()


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def _answer(canary: socket.socket) -> None:
    while canary.fileno() >= 0:
        try:
            canary.accept()[0].close()
        except OSError:
            time.sleep(0.1)  # The process may be out of descriptors for now.
