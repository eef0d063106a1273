"""deploy/kubernetes as it is shipped, with the server in pods under its own service account."""

import json
from pathlib import Path

from sqlalchemy import make_url

from sandboxer import Sandboxer
from tests.kubernetes.cluster import kubectl, letting_through
from tests.kubernetes.relay import Relay
from tests.support import IMAGE, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy/kubernetes"


def at_the_servers(*arguments, **options):
    return kubectl(*arguments, namespace="sandboxer", **options)


def replica_addresses():
    found = json.loads(at_the_servers("get", "pods", "--output=json"))["items"]
    addresses = [pod["status"].get("podIP") for pod in found]
    return len(addresses) == 2 and all(addresses) and addresses


def deploy(database_url):
    rendered = kubectl("kustomize", DEPLOY)
    rendered = rendered.replace("registry.example.com/sandboxer-hooks:1", IMAGE)
    rendered = rendered.replace("registry.example.com/sandboxer-server:1", "sandboxer-test-server:latest")
    at_the_servers("create", "secret", "generic", "database", f"--from-literal=url={database_url}")
    applied = kubectl("apply", "--filename=-", input=rendered, namespace="", check=False)
    assert (applied.returncode, applied.stderr) == (0, "")  # Pod Security warns there.


def test_the_manifests_bring_up_two_replicas_that_run_hooks(whole_cluster, database, project):
    node = kubectl("get", "node/node", "--output=jsonpath={.status.addresses[0].address}")
    url = make_url(database)
    postgres = (url.host, url.port or 5432) if url.host else f"{url.query['host']}/.s.PGSQL.5432"
    project.claude("PreToolUse", "cat note.txt")
    project.write("note.txt", "from the workspace")
    with Relay(node, [postgres]) as relay:
        try:
            deploy(url.set(host=node, port=relay.port, query={}).render_as_string(hide_password=False))
            addresses = wait_until(replica_addresses, 60)
            with letting_through(f"ip saddr {{ {', '.join(addresses)} }}"):
                at_the_servers("rollout", "status", "deployment/sandboxer", "--timeout=110s")
                create = ["/opt/sandboxer/bin/sandboxer", "token", "create", "ann"]
                token = at_the_servers("exec", "deployment/sandboxer", "--", *create).split()[-1]
                for count, address in enumerate(addresses, 1):
                    with (
                        Relay("127.0.0.1", [(address, 7717)]) as front,
                        Sandboxer(project.root, server=f"http://127.0.0.1:{front.port}", token=token) as box,
                    ):
                        (run,) = box.fire("PreToolUse").runs
                        assert (run.backend, run.stdout) == ("kubernetes", "from the workspace"), run
                        assert len(box.runs()) == count
                at_the_servers("delete", "deployment/sandboxer", "--cascade=foreground")
        finally:
            at_the_servers("delete", "deployment/sandboxer", "secret/database", "--ignore-not-found")
