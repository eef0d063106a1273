"""No hook runs in a pod that is not shown to be cut off. Every address here is the test cluster's own."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import yaml

from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends.kubernetes import backend, isolation, pod
from tests.containment.probes import python
from tests.kubernetes.cluster import (
    FOLDER,
    enforce_policy,
    kubectl,
    kubelet_open_to_all,
    leaking,
    letting_through,
    on_node,
    pod_of,
    pods,
)
from tests.support import Project, wait_until

DENY_ALL = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def policy(name, spec):
    about = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    return {**about, "metadata": {"name": name}, "spec": spec}


def kubeconfig():
    return yaml.safe_load((FOLDER / "sandboxer.conf").read_text())


def refusal(project, state):
    outcome = project.hook("touch ~/ran")
    assert (outcome.decision, outcome.runs[0].status) == ("block", "unavailable")
    assert not list(state.rglob("ran"))
    wait_until(lambda: not pods(project))
    return outcome.runs[0].detail


def connects(project, host, port):
    return (
        project.sh(python(f"import socket; socket.create_connection(({host!r}, {port}), 1)")).status == "ok"
    )


def test_a_cluster_that_leaks_is_refused_with_the_cause(whole_cluster, project, clean_environment):
    with leaking():
        detail = refusal(project, clean_environment)
    assert "not cut off" in detail and "does not enforce" in detail
    assert "the API server" in detail and "canary" in detail
    assert project.sh("touch ~/ran").status == "ok"
    assert list(clean_environment.rglob("ran"))


def test_a_leak_only_to_the_clusters_services_is_found_too(whole_cluster, project, clean_environment):
    service = kubectl("get", "service/kubernetes", "--output=jsonpath={.spec.clusterIP}", namespace="default")
    with letting_through(f"ip daddr {service}"):
        assert f"it reached the API's service at {service} port 443." in refusal(project, clean_environment)


def test_a_leak_only_to_the_clusters_dns_is_found_too(whole_cluster, project, clean_environment, monkeypatch):
    monkeypatch.setattr(isolation, "SETTLING_SECONDS", 0)
    with socket.create_server(("10.213.1.10", 53)), letting_through("tcp dport 53"):
        assert "it reached the cluster's DNS at 10.213.1.10 port 53." in refusal(project, clean_environment)


def test_an_open_node_is_accepted_if_its_kubelet_demands_credentials(whole_cluster, project, monkeypatch):
    monkeypatch.setattr(pod, "WATCH_SECONDS", 0.1)
    with letting_through("tcp dport { 10250, 10255 }"):
        assert project.sh("sleep 1").status == "ok"
        assert connects(project, pod_of(project)["status"]["hostIP"], 10250)
        assert "can reach its own node" in project.command("doctor").stderr


def test_an_open_node_is_refused_if_its_kubelet_serves_anyone(
    whole_cluster, project, clean_environment, monkeypatch
):
    monkeypatch.setattr(isolation, "SETTLING_SECONDS", 0)
    with kubelet_open_to_all():
        for port, name in {10250: "asks for no credentials", 10255: "read-only port"}.items():
            with letting_through(f"tcp dport {port}"):
                detail = refusal(project, clean_environment)
            assert name in detail and f"port {port}. The cluster leaves a pod's own node open" in detail


def test_a_pod_that_is_cut_off_reaches_neither_its_node_nor_another_pod(
    whole_cluster, project, tmp_path, monkeypatch
):
    monkeypatch.setattr(pod, "WATCH_SECONDS", 600)  # Or the control would end both pods.
    api, other = urlsplit(kubeconfig()["clusters"][0]["cluster"]["server"]), Project(tmp_path / "other")
    try:
        other.allow("--background")
        other.sh("python3 -m http.server 8000 >/dev/null 2>&1 &")
        wait_until(lambda: connects(other, "127.0.0.1", 8000))
        places = [(api.hostname, api.port), (api.hostname, 10250), (pod_of(other)["status"]["podIP"], 8000)]
        assert not any(connects(project, *place) for place in places)
        with leaking():
            assert all(connects(project, *place) for place in places)
    finally:
        other.close()


def test_a_policy_that_takes_a_moment_to_apply_is_waited_for(whole_cluster, project, monkeypatch):
    reached, answers = isolation.Probe._reached, []

    def enforce_after_two_leaks(self):
        answers.append(bool(found := reached(self)))
        if len(answers) == 2:
            enforce_policy()
        return found

    monkeypatch.setattr(isolation.Probe, "_reached", enforce_after_two_leaks)
    with leaking():
        assert project.sh("true").status == "ok"
    assert answers[:3] == [True, True, False]


def test_a_cluster_that_begins_to_leak_loses_its_pods(whole_cluster, project, monkeypatch):
    monkeypatch.setattr(pod, "WATCH_SECONDS", 0.3)
    assert project.sh("sleep 1").status == "ok"
    with leaking():
        run = project.sh("sleep 20")
    assert run.status == "unavailable" and "not cut off" in run.detail
    wait_until(lambda: not pods(project))


def test_a_policy_that_opens_a_hole_is_refused_and_named_and_ends_running_pods(
    whole_cluster, project, clean_environment, monkeypatch
):
    monkeypatch.setattr(backend, "SWEEP_SECONDS", 0.3)
    dns = policy("dns", {"podSelector": {}, "egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}]})
    assert project.sh("sleep 1").status == "ok"
    with ThreadPoolExecutor() as threads:
        running = threads.submit(project.sh, "touch ~/started; sleep 20")
        wait_until((on_node(pod_of(project), "/sandboxer/home") / "started").exists)
        kubectl("create", "--filename=-", input=json.dumps(dns))
        try:
            run = running.result()
            assert run.status == "unavailable" and "NetworkPolicy dns allows traffic" in run.detail
            assert "NetworkPolicy dns allows traffic" in refusal(project, clean_environment)
        finally:
            kubectl("delete", "networkpolicy", "dns")


def test_a_probe_that_would_prove_nothing_is_refused(kubernetes, project, clean_environment, monkeypatch):
    """From a pod, a connection to the server's loopback fails whether or not anything is enforced."""
    settings = kubeconfig()
    cluster = settings["clusters"][0]["cluster"]
    api = urlsplit(cluster["server"])
    cluster |= {"server": f"https://127.0.0.1:{api.port}", "tls-server-name": api.hostname}
    monkeypatch.setenv("KUBECONFIG", str(project.write("../tunnel.conf", json.dumps(settings))))
    assert "can't be shown that pods are cut off" in refusal(project, clean_environment)


@pytest.mark.parametrize(
    "specs",
    [
        [],
        [DENY_ALL | {"policyTypes": ["Ingress"]}],
        [DENY_ALL | {"podSelector": {"matchLabels": {"app": "other"}}}],
        [DENY_ALL, DENY_ALL | {"ingress": [{}]}],
    ],
    ids=["none", "one way", "other pods", "a second that allows"],
)
def test_only_a_policy_that_denies_everything_will_do(specs):
    isolation.check_policies([policy("deny-all", DENY_ALL)], "hooks")
    with pytest.raises(SandboxError, match="no hook runs"):
        isolation.check_policies([policy("some", spec) for spec in specs], "hooks")
