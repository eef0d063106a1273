"""Real programs, configured by `proxy_environment` alone: each is refused, and then allowed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sandboxer
from sandboxer.sandbox.egress import proxy_environment
from tests.egress.servers import CA_VARIABLES, publish_npm_package, publish_repository, publish_wheel

PRELOAD = Path(sandboxer.__file__).parent / "runner/support/fetch-proxy.cjs"
FETCH = "fetch(process.argv[1]).then((r) => (r.ok ? r.text() : process.exit(1))).then(console.log)"
GET = "const u = process.argv[1]; require(u.split(':')[0]).get(u, (r) => r.pipe(process.stdout))"
URLOPEN = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"


@pytest.fixture
def run(proxy, tmp_path, ca_file):
    (tmp_path / "home").mkdir()
    environ = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "NODE_OPTIONS": f'--require "{PRELOAD}"',
        "PIP_CONFIG_FILE": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "NPM_CONFIG_GLOBALCONFIG": os.devnull,
        **dict.fromkeys(CA_VARIABLES, ca_file),
        **proxy_environment(proxy.port),
    }

    def run(*command):
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        return subprocess.run(command, env=environ, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


@pytest.fixture(params=["http", "https"])
def origin(request, start_site):
    return start_site(request.param)


@pytest.fixture
def once_allowed(proxy, run):
    def check(server, *command):
        assert run(*command).returncode != 0
        assert (set(proxy.verdicts), server.connections) == ({("localhost", False)}, 0)
        proxy.records.clear()
        proxy.allow(server)
        result = run(*command)
        assert result.returncode == 0, result.stderr
        assert set(proxy.verdicts) == {("localhost", True)}
        return result

    return check


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(("curl", "-qfsS"), id="curl"),
        pytest.param((sys.executable, "-c", URLOPEN), id="urllib"),
        pytest.param(("node", "-e", FETCH), id="node fetch"),
        pytest.param(("node", "-e", GET), id="node get"),
        pytest.param(("bun", "-e", FETCH), id="bun fetch"),
    ],
)
def test_a_download(once_allowed, origin, command):
    result = once_allowed(origin, *command, f"{origin.url}/hello")
    assert (result.stdout.strip(), result.stderr) == ("hello", "")


def test_git_clone(once_allowed, origin, www, tmp_path):
    publish_repository(www)
    once_allowed(origin, "git", "clone", f"{origin.url}/.git", "clone")
    assert (tmp_path / "clone/hello").read_text() == "hello"


@pytest.mark.parametrize(
    "install",
    [
        pytest.param(
            (sys.executable, "-m", "pip", "install", "--retries=0", "--disable-pip-version-check"), id="pip"
        ),
        pytest.param(("uv", "pip", "install", "--no-config", "--python", sys.executable), id="uv"),
    ],
)
def test_a_python_package(once_allowed, tls_site, www, tmp_path, install):
    publish_wheel(www)
    once_allowed(tls_site, *install, "--index-url", tls_site.url, "--target", "out", "tiny")
    assert (tmp_path / "out/tiny.py").exists()


@pytest.mark.parametrize(
    "install",
    [
        pytest.param(("npm", "install", "--no-audit", "--no-update-notifier", "--fetch-retries=0"), id="npm"),
        pytest.param(("bun", "add"), id="bun"),
    ],
)
def test_an_npm_package(once_allowed, tls_site, www, tmp_path, install):
    publish_npm_package(www, tls_site.url)
    (tmp_path / "package.json").write_text("{}")
    once_allowed(tls_site, *install, "--registry", f"{tls_site.url}/npm/", "tiny")
    assert (tmp_path / "node_modules/tiny/package.json").exists()


@pytest.mark.parametrize("script", [FETCH, GET], ids=["fetch", "get"])
def test_node_still_verifies_certificates(proxy, run, tls_site, ca_file, script):
    proxy.allow(tls_site)
    Path(ca_file).write_text("")
    assert "UNABLE_TO_VERIFY" in run("node", "-e", script, f"{tls_site.url}/hello").stderr


def test_the_preload_loads_no_network_code_until_it_is_needed(run, tmp_path):
    (tmp_path / "list.js").write_text("const list = process.moduleLoadList.join(); console.log(list)")
    loaded = set(run("node", "list.js").stdout.strip().split(","))
    assert "NativeModule fs" in loaded
    assert not loaded & {f"NativeModule {name}" for name in ("http", "tls", "internal/deps/undici/undici")}
