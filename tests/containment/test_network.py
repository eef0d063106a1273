"""What a plugin can reach. Every server is the test's own, on loopback."""

import hashlib
import os
import socket

import pytest

from sandboxer.runner.frames import PROXY_PORT
from sandboxer.runner.tunnels import MAX_TUNNELS
from tests.containment.probes import python
from tests.egress.servers import CA_VARIABLES, publish_npm_package, publish_repository, publish_wheel
from tests.kubernetes.cluster import in_pods
from tests.support import wait_until

pytestmark = pytest.mark.containment

CLIENTS = [
    "curl -fsS",
    python("import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"),
    "node -e 'fetch(process.argv[1]).then((r) => (r.ok ? r.text() : process.exit(1))).then(console.log)'",
]


def rule(server):
    return f"localhost:{server.port}"


def test_clients_reach_the_allowed_server_and_another_is_refused_and_named(probe, start_site):
    allowed, other = start_site("http"), start_site("http")
    assert not probe.can(f"curl -fsS {allowed.url}/hello")
    assert allowed.connections == 0

    probe.allow("--host", rule(allowed))
    for client in CLIENTS:
        assert probe.output(f"{client} {allowed.url}/hello") == "hello"
        outcome = probe.fire(f"{client} {other.url}/hello")
        (run,) = outcome.runs
        assert run.exit_code and [(it.port, it.allowed) for it in run.connections] == [(other.port, False)]
        assert f"sandboxer allow probe --host {rule(other)}" in [notice.fix for notice in outcome.notices]
    assert not probe.can(f"curl -fsS --proxytunnel {other.url}/hello")
    assert other.connections == 0


def test_there_is_no_way_round_the_proxy(probe, start_site):
    site, name = start_site("http"), f"sandboxer-test-{os.urandom(8).hex()}"
    probe.allow("--host", rule(site))
    ways = [
        f"curl -fsS --noproxy '*' http://127.0.0.1:{site.port}/hello",
        python(f"import socket; socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
    ]
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(f"\0{name}")
        abstract.listen()
        assert not any(map(probe.can, ways))
        assert site.connections == 0
        assert all(map(probe.can_unconfined, ways))
    assert probe.output("cat /etc/resolv.conf") == ""
    if not in_pods():  # A pod has routes. tests/kubernetes shows that they lead nowhere.
        assert probe.output("tail -n +2 /proc/net/route") == ""


def test_a_hook_reaches_its_own_server_with_no_grant(probe):
    script = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}/").status)
"""
    run = probe.run(python(script))
    assert (run.stdout, run.connections) == ("200\n", [])


@pytest.fixture
def secure(probe, project, start_site, authority):
    """An allowed HTTPS server. Its `trust` is the shell text that makes clients accept it."""
    site = start_site("https")
    path = project.write("ca.crt", authority.cert_pem.bytes())
    site.trust = "export " + " ".join(f"{name}={path}" for name in CA_VARIABLES)
    probe.allow("--host", rule(site))
    return site


def test_20_mb_go_down_and_up_a_tunnel_intact(probe, secure, www):
    content = os.urandom(10_000_000).hex()
    (www / "large").write_text(content)
    sums = probe.output(f"""set -e; {secure.trust}; cd /tmp
        curl -fsS -O {secure.url}/large; sha256sum < large
        curl -fsS --data-binary @large {secure.url}/echo | jq -j .body | sha256sum""")
    assert sums.split()[::2] == [hashlib.sha256(content.encode()).hexdigest()] * 2


def test_git_pip_and_npm_work_through_the_proxy(probe, secure, www):
    if not probe.can("command -v npm && python3 -c 'import pip'"):
        pytest.skip("this host has no npm or no pip")
    publish_wheel(www)
    publish_npm_package(www, secure.url)
    publish_repository(www)
    run = probe.run(f"""set -e; {secure.trust}; mkdir /tmp/work; cd /tmp/work; echo {{}} > package.json
        git clone -q {secure.url}/.git clone
        python3 -m pip install -q --disable-pip-version-check --index-url {secure.url} --target out tiny
        npm install --silent --no-audit --cafile $SSL_CERT_FILE --registry {secure.url}/npm/ tiny
        ls clone/hello out/tiny.py node_modules/tiny/package.json""")
    assert run.exit_code == 0, f"{run.detail} {run.stderr}"
    assert [(it.port, it.allowed) for it in run.connections] == [(secure.port, True)]


def test_a_flood_of_connections_is_capped_and_passes(probe):
    count_kept = f"""
import select, socket, sys, time
held = []
for _ in range(int(sys.argv[1])):
    held.append(socket.create_connection(("127.0.0.1", {PROXY_PORT})))
    time.sleep(0.001)
select.select(held[-1:], [], [], 10 if len(held) > {MAX_TUNNELS} else 0.2)
print(len(held) - len(select.select(held, [], [], 0)[0]))
"""
    assert probe.output(python(count_kept, 200)) == str(MAX_TUNNELS)
    wait_until(lambda: probe.output(python(count_kept, 20)) == "20")
