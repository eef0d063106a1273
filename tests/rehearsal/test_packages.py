import io
import zipfile

import pytest

from tests.plugins.building import plugin_files, serving, tar, write

NODE = plugin_files(command="node ${CLAUDE_PLUGIN_ROOT}/hooks/a.js") | {
    "hooks/a.js": "console.log(require('greeter'))",
    "hooks/package.json": {"dependencies": {"greeter": "^1"}, "devDependencies": {"absent": "1"}},
}
PYTHON = plugin_files(command="python3 ${CLAUDE_PLUGIN_ROOT}/a.py") | {
    "a.py": "import greeter; print(greeter.WORD)",
    "pyproject.toml": '[project]\ndependencies = ["greeter>=1"]',
}
WHEEL = "greeter-1.0-py3-none-any.whl"


def wheel():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("greeter.py", "WORD = 'hello'")
        info = {"METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n", "RECORD": ""}
        info["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        for name, text in info.items():
            archive.writestr(f"greeter-1.0.dist-info/{name}", text)
    return stream.getvalue()


def npm_listing(url):
    release = {"name": "greeter", "version": "1.0.0", "hasInstallScript": True, "dist": {"tarball": url}}
    return {"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}


@pytest.fixture
def registry(host):
    manifest = {"name": "greeter", "version": "1.0.0", "scripts": {"postinstall": "touch ran"}}
    with serving() as server:
        server.pages = {
            "/greeter": npm_listing(f"{server.url}/g.tgz"),
            "/g.tgz": tar(
                {"package.json": manifest, "index.js": "module.exports = 'hello'"}, prefix="package/"
            ),
            "/simple/greeter/": f'<a href="/{WHEEL}">{WHEEL}</a>',
            f"/{WHEEL}": wheel(),
        }
        host.environ |= {"npm_config_registry": server.url, "PIP_INDEX_URL": f"{server.url}/simple/"}
        yield server


@pytest.mark.parametrize("files", [NODE, PYTHON], ids=["npm", "python"])
def test_packages_need_consent_keep_the_digest_and_survive_an_update(host, registry, tmp_path, files):
    source = write(tmp_path / "p", files)
    assert "plugin update guard --dependencies" in host.plugin("install", source, "--yes").out
    digest = host.review("guard")["digest"]
    assert registry.asked == [] and host.fire("SessionStart")["runs"][0]["status"] == "error"

    host.plugin("update", "guard", typed="y\n")
    assert host.told() == ["hello"] and host.review("guard")["digest"] == digest
    assert not list(host.home.rglob("ran"))

    registry.asked.clear()
    write(source, {"README.md": "New"})
    host.plugin("update", "guard", "--yes")
    assert host.told() == ["hello"]
    write(source, {"requirements.txt": "other"})
    assert "not installed" in host.plugin("update", "guard", "--yes").out and registry.asked == []


def test_only_the_registry_can_be_reached_and_a_failure_installs_nothing(host, registry, tmp_path):
    with serving() as other:
        registry.pages["/greeter"] = npm_listing(f"{other.url}/g.tgz")
        other.pages = registry.pages
        refusal = host.refused("install", write(tmp_path / "p", NODE), "--yes", "--dependencies")
        assert "hooks/package.json could not be installed" in refusal and "can be reached" in refusal
        assert other.asked == [] and host.plugin("list", "--json").json == []


def test_what_is_not_in_a_registry_is_refused(host, registry, tmp_path):
    lines = ["-e .", "--index-url x", "a @ file:///a", "./a"]
    cases = [{"requirements.txt": line} for line in lines]
    cases += [
        {"package.json": {"dependencies": {"a": spec}}} for spec in ("file:a", "o/r", "..", "git+ssh://a")
    ]
    for number, files in enumerate(cases):
        source = write(tmp_path / str(number), plugin_files() | files)
        assert "not a package in a registry" in host.refused("install", source, "--yes", "--dependencies")
    assert registry.asked == []
