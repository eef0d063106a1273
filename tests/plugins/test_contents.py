import json
from pathlib import Path

import pytest

from sandboxer.errors import InputError
from sandboxer.plugins.contents import read_contents
from sandboxer.plugins.manifests import Entry
from tests.plugins.building import HOOKS, MANIFEST, hooks, write

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
FLAT = {"version": 1, "hooks": {"sessionStart": [{"command": "./start.sh"}]}}
GHAST = {"name": "p", "extensions": {"ai.trapezohe.ghast": {"hooks": "./hooks/hooks.json"}}}


def commands(root, files, entry=None):
    contents = read_contents(write(root, files), entry)
    return {dialect: [hook.command for hook in file.hooks] for dialect, file in contents.dialects.items()}


@pytest.mark.parametrize(
    ("dialect", "files"),
    [
        ("claude", {HOOKS: hooks()}),
        ("claude", {MANIFEST: {"name": "p"}, HOOKS: hooks()}),
        ("codex", {".codex-plugin/plugin.json": {"name": "p"}, HOOKS: hooks()}),
        ("codex", {"plugin.json": {"extensions": {"com.openai": {"hooks": "./h.json"}}}, "h.json": hooks()}),
        ("ghast", {"plugin.json": GHAST, HOOKS: hooks()}),
        ("gemini", {"gemini-extension.json": {"name": "p"}, HOOKS: hooks()}),
        ("cursor", {".cursor-plugin/plugin.json": {"name": "p"}, HOOKS: FLAT}),
        ("copilot", {"plugin.json": {"name": "p"}, "hooks.json": FLAT}),
        ("copilot", {"plugin.json": {"name": "p"}, HOOKS: FLAT}),
        ("claude", {"plugin.json": {"name": "p"}, HOOKS: hooks()}),
        ("lyna", {".lyna_ai/hooks.json": {"hooks": [{"event": "Stop", "type": "command", "command": "x"}]}}),
    ],
)
def test_the_manifest_decides_the_dialect(tmp_path, dialect, files):
    assert {name: len(found) for name, found in commands(tmp_path, files).items()} == {dialect: 1}


def test_claude_adds_the_manifests_hooks_and_codex_replaces_the_default(tmp_path):
    manifest = {"name": "p", "hooks": ["./more.json", "./hooks/hooks.json", hooks("inline")["hooks"]]}
    files = {MANIFEST: manifest, ".codex-plugin/plugin.json": {"hooks": "./more.json"}}
    found = commands(tmp_path, files | {HOOKS: hooks("default"), "more.json": hooks("more")})
    assert found == {"claude": ["default", "more", "inline"], "codex": ["more"]}


@pytest.mark.parametrize(("root", "dialect"), [("CLAUDE_PLUGIN_ROOT", "claude"), ("extensionPath", "gemini")])
def test_a_default_file_that_two_agents_claim_is_read_as_the_one_it_was_written_for(tmp_path, root, dialect):
    files = {MANIFEST: {}, "gemini-extension.json": {}, HOOKS: hooks(f"node ${{{root}}}/a.js")}
    assert list(commands(tmp_path, files)) == [dialect]


def test_an_agent_gets_its_own_dialect_and_always_the_lyna_file(tmp_path):
    lyna = {"hooks": [{"event": "Stop", "type": "command", "command": "x"}]}
    files = {MANIFEST: {}, ".codex-plugin/plugin.json": {"hooks": hooks()}, HOOKS: hooks()}
    contents = read_contents(write(tmp_path, files | {".lyna_ai/hooks.json": lyna}))
    assert contents.chosen("codex") == ["lyna", "codex"]
    assert contents.chosen("gemini") == contents.chosen(None) == ["lyna", "claude"]


@pytest.mark.parametrize("named", ["./absent.json", "../outside.json", "/etc/passwd", "a\0b", "x" * 300, 7])
def test_a_hook_file_that_is_not_in_the_plugin_is_a_problem(tmp_path, named):
    write(tmp_path, {"outside.json": hooks()})
    [problem] = read_contents(write(tmp_path / "p", {MANIFEST: {"hooks": named}})).dialects["claude"].problems
    assert problem.lost and "not a file inside the plugin" in problem.text


def test_a_hook_file_that_no_manifest_selects_is_not_skipped_in_silence(tmp_path):
    [problem] = read_contents(write(tmp_path, {".ghast-plugin/plugin.json": {}, HOOKS: hooks()})).problems
    assert problem.lost and problem.file.name == "hooks.json"


def test_a_manifest_as_windows_saves_it(tmp_path):
    text = '{\r\n// mine\r\n"name": "p", "version": "2",\r\n}'
    assert read_contents(write(tmp_path, {MANIFEST: text.encode("utf-16")})).field("version") == "2"


def test_a_strict_entry_adds_its_hooks_and_one_that_is_not_must_stand_alone(tmp_path):
    files, inline = {MANIFEST: {"hooks": hooks("own")}}, {"name": "p", "hooks": hooks("listed")["hooks"]}
    assert commands(tmp_path, files, Entry("claude", "m.json", inline)) == {"claude": ["own", "listed"]}
    with pytest.raises(InputError, match="whole definition"):
        commands(tmp_path, files, Entry("claude", "m.json", inline | {"strict": False}))


@pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of published files")
def test_published_manifests(tmp_path):
    samples = [(path, MANIFEST) for path in CORPUS.glob("claude-manifest/*.json")]
    samples.append((CORPUS / "codex/max-sixty__worktrunk.json", ".codex-plugin/plugin.json"))
    assert len(samples) > 1
    for path, place in samples:
        declared = json.loads(path.read_text())["hooks"]
        named = {declared.lstrip("./"): hooks()} if isinstance(declared, str) else {}
        contents = read_contents(write(tmp_path / path.stem, {place: path.read_bytes(), **named}))
        assert len(contents.hooks) == (1 if named else json.dumps(declared).count('"command":')), path
        assert not contents.problems and contents.field("name")


@pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of published files")
def test_published_marketplaces(user, tmp_path):
    rows = [line.split("\t") for line in (CORPUS / "SOURCES.tsv").read_text().splitlines()]
    samples = [(CORPUS / file, place) for file, _, place, *_ in rows if file.startswith("marketplace/")]
    assert samples
    for path, place in samples:
        [entry] = json.loads(path.read_text())["plugins"]
        own = {entry["hooks"]: FLAT} if "hooks" in entry else {HOOKS: hooks()}
        review = user.review(
            f"{entry['name']}@{write(tmp_path / path.stem, {place: path.read_bytes(), **own})}"
        )
        assert (review["name"], len(review["hooks"]), review["problems"]) == (entry["name"], 1, []), path
