"""Showing that a pod is cut off. Many clusters accept a NetworkPolicy and enforce nothing.

A failure to connect means something only if the address does answer, and is the same place for the pod as
for the server. So the server tries each one first, and loopback addresses don't count.
"""

import ipaddress
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends.kubernetes.cluster import Cluster, Object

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


def leak(reached: Sequence[Witness]) -> SandboxError:
    places = " and ".join(f"{it.name} at {it.host} port {it.port}" for it in reached)
    return SandboxError(
        f"The sandbox's pod is not cut off from the network: it reached {places}. "
        "The cluster does not enforce the deny-all NetworkPolicy, so no hook runs there.",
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
        if found := [it for it in found if not ipaddress.ip_address(it.host).is_loopback]:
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


def _answer(canary: socket.socket) -> None:
    with suppress(OSError):
        while True:
            canary.accept()[0].close()
