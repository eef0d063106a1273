import base64
import hashlib
import os

import pytest

from sandboxer.errors import InputError
from sandboxer.plugins.fetch.locations import check_transport, is_local, parse_origin
from sandboxer.plugins.record import Origin
from sandboxer.settings import Settings
from tests.plugins.building import HOOKS, commit, git, hooks, plugin_files, serving, tar, write

MARKET = ".claude-plugin/marketplace.json"


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def command_of(review):
    [hook] = review["hooks"]
    return hook["command"]


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("obra/superpowers", Origin("https://github.com/obra/superpowers.git")),
        ("a@o/r#v1", Origin("https://github.com/o/r.git", "v1", entry="a")),
        ("git@example.com:o/r.git", Origin("git@example.com:o/r.git")),
        ("a@git@example.com:o/r.git", Origin("git@example.com:o/r.git", entry="a")),
        ("a@https://example.com/r", Origin("https://example.com/r", entry="a")),
        ("https://github.com/o/r/tree/main/plugins/a", Origin("https://github.com/o/r", "main", "plugins/a")),
    ],
)
def test_ways_to_write_a_source(tmp_path, text, origin):
    assert parse_origin(text, Settings({}, str(tmp_path))) == origin


@pytest.mark.parametrize(
    "text", ["plugins/gaurd", "./a/b", "dist/a.zip", "ext::sh -c id", "--upload-pack=x", ""]
)
def test_a_mistyped_path_is_not_taken_for_a_repository(tmp_path, text):
    (tmp_path / "plugins").mkdir()
    with pytest.raises(InputError, match="no folder or file"):
        parse_origin(text, Settings({}, str(tmp_path)))


@pytest.mark.parametrize(
    "url", ["http://example.com/r", "git://example.com/r", "ext::id", "-oX", "ssh://-oProxyCommand=id/r", "r"]
)
def test_unsafe_transports_are_refused(url):
    with pytest.raises(InputError):
        check_transport(url, git=True)


def test_which_places_are_on_this_machine():
    assert all(map(is_local, ["/a", "file:///a", "http://localhost:1/a", "git@127.0.0.1:a"]))
    assert not any(map(is_local, ["https://example.com/localhost", "git@example.com:a", ""]))


def test_links_in_a_folder(user, tmp_path):
    source = write(tmp_path / "p", plugin_files() | {"lib/a.sh": "a", ".git/config": "x"})
    write(tmp_path, {"secret": "s"})
    links = {
        "near": "lib/a.sh",
        "whole": source / "lib",
        "round": "../p/near",
        "out": "../secret",
        "loop": "loop",
    }
    for name, target in links.items():
        (source / name).symlink_to(target)
    os.mkfifo(source / "pipe")
    copy = user.install(source)
    assert sorted(os.listdir(copy)) == [".claude-plugin", "hooks", "lib", "near", "round", "whole"]
    assert [os.readlink(copy / name) for name in ("near", "round", "whole")] == [
        "lib/a.sh",
        "lib/a.sh",
        "lib",
    ]
    assert [problem.split()[0] for problem in user.review("guard")["problems"]] == ["loop", "out", "pipe"]


def test_a_link_to_a_shared_folder_of_the_source_becomes_a_copy(user, tmp_path):
    top = write(
        tmp_path / "repo", under("p", plugin_files()) | {"lib/a.sh": "a", ".env": "s", ".git/config": "s"}
    )
    for name, target in {"lib": "../lib", "env": "../.env", "git": "../.git", "up": ".."}.items():
        (top / "p" / name).symlink_to(target)
    copy = user.install(top, "--subdir", "p")
    assert sorted(os.listdir(copy)) == [".claude-plugin", "hooks", "lib"]
    assert (copy / "lib/a.sh").read_text() == "a" and not (copy / "lib").is_symlink()


def test_the_state_folder_inside_a_plugin_is_not_copied(user, tmp_path):
    assert "state" not in os.listdir(user.install(write(tmp_path, plugin_files())))


def test_a_folder_that_is_no_plugin_and_a_subdir_that_leads_out(user, tmp_path):
    write(tmp_path, {"notes/a.txt": "a"} | under("p", plugin_files()))
    assert "holds no plugin" in user.refused("review", "notes")
    assert "is not a folder inside" in user.refused("review", "notes", "--subdir", "../p")


def test_a_repository_at_a_ref_and_subfolder(user, tmp_path):
    repo = tmp_path / "repo"
    first = commit(repo, under("a/p", plugin_files(command="one")))
    git(repo, "tag", "-am", "One", "v1")
    commit(repo, under("a/p", plugin_files(command="two") | {"run.sh": "#!/bin/sh"}))
    for ref in ("v1", first, first[:8]):
        review = user.review(repo.as_uri(), "--ref", ref, "--subdir", "a/p")
        assert (command_of(review), review["fetched"]) == ("one", f"commit {first}")
    assert user.review(repo.as_uri(), "--subdir", "a/p")["digest"] == user.review(repo / "a/p")["digest"]
    assert "can't be fetched" in user.refused("review", repo.as_uri(), "--ref", "absent")


def test_fetching_runs_no_hook_filter_or_submodule(user, tmp_path):
    ran, repo = tmp_path / "ran", tmp_path / "repo"
    pinned = commit(repo, plugin_files() | {".gitattributes": "* filter=spy export-ignore"})
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{pinned},vendor")
    git(repo, "commit", "-qm", "Add a submodule")
    spy = f"#!/bin/sh\ntouch {ran}; cat"
    config = f'[filter "spy"]\nsmudge = {tmp_path}/spies/post-checkout\n[core]\nhooksPath = {tmp_path}/spies'
    write(
        tmp_path, {"home/.gitconfig": config, "spies/post-checkout": spy, "spies/reference-transaction": spy}
    )
    user.environ["GIT_DIR"] = str(tmp_path / "elsewhere")
    review = user.review(repo.as_uri(), "--ref", git(repo, "rev-parse", "--short", "HEAD"))
    assert (
        review["problems"] == ["vendor is empty: submodules are not fetched."] and len(review["hooks"]) == 1
    )
    assert "not a branch" in user.refused("review", repo.as_uri(), f"--ref=--upload-pack=touch {ran}")
    assert not ran.exists()
    git(tmp_path, "-c", f"include.path={tmp_path}/home/.gitconfig", "clone", "-q", repo, "control")
    assert ran.exists()


def market(folder, *entries, **fields):
    return write(folder, {MARKET: {"name": "m", "plugins": list(entries), **fields}})


def test_entries_inside_a_marketplace(user, tmp_path):
    entries = [{"name": "a", "source": "./plugins/a"}, {"name": "b", "source": "b", "version": "3"}]
    folder = market(tmp_path / "m", *entries, metadata={"pluginRoot": "./plugins"}, renames={"old": "a"})
    write(folder, under("plugins/a", plugin_files("a", "one")) | {f"plugins/b/{HOOKS}": hooks("two")})
    assert command_of(user.review("a@m")) == command_of(user.review("old@m")) == "one"
    review = user.review(folder / MARKET, "--entry", "b")
    assert (review["name"], review["version"], command_of(review)) == ("b", "3", "two")
    assert "--entry: a, b." in user.refused("review", "m")
    assert "no entry 'c'" in user.refused("review", "c@m")


def test_inline_hooks_of_an_entry_are_pinned_by_the_digest(user, tmp_path):
    def listing(command):
        entry = {"name": "a", "source": "./a", "strict": False, "hooks": hooks(command)["hooks"]}
        return write(market(tmp_path / "m", entry), {"a/README.md": "A"})

    user.install(listing("one"))
    review = user.review(listing("two"))
    assert review["status"] == "installed in another version"
    assert (command_of(user.review("a")), command_of(review)) == ("one", "two")


@pytest.mark.parametrize("kind", ["url", "git-subdir", "github"])
def test_entries_in_a_repository_and_sha_beats_ref(user, tmp_path, kind):
    repo, folder = tmp_path / "o/r.git", "p" if kind == "git-subdir" else "."
    first = commit(repo, under(folder, plugin_files(command="one")))
    commit(repo, under(folder, plugin_files(command="two")))
    write(tmp_path, {"home/.gitconfig": f'[url "{tmp_path.as_uri()}/"]\ninsteadOf = https://github.com/'})
    source = {"source": kind, "url": repo.as_uri(), "repo": "o/r", "path": folder, "ref": "main"}
    market(tmp_path / "m", {"name": "a", "source": source}, {"name": "b", "source": source | {"sha": first}})
    assert [command_of(user.review(f"{name}@m")) for name in "ab"] == ["two", "one"]


def test_a_remote_marketplace_cannot_point_at_this_machine(user, tmp_path):
    commit(tmp_path / "private", plugin_files())
    entry = {"name": "a", "source": {"source": "url", "url": (tmp_path / "private").as_uri()}}
    commit(market(tmp_path / "o/m.git", entry), {})
    write(tmp_path, {"home/.gitconfig": f'[url "{tmp_path.as_uri()}/"]\ninsteadOf = https://github.com/'})
    assert "points at this machine" in user.refused("review", "a@https://github.com/o/m.git")
    assert user.review("a@o/m.git")["name"] == "a"


def test_archive_and_npm_entries_are_checked_against_their_hashes(user, tmp_path):
    data = tar(plugin_files(command="packed"), prefix="package/")
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
    with serving() as server:
        hashes = {"1.0.0": "sha512-wrong", "1.2.0": integrity, "2.0.0": "sha512-wrong"}
        versions = {v: {"dist": {"tarball": f"{server.url}/a", "integrity": h}} for v, h in hashes.items()}
        server.pages = {"/a": data, "/@s%2Fp": {"versions": versions, "dist-tags": {"latest": "2.0.0"}}}
        npm = {"source": "npm", "package": "@s/p", "registry": server.url}
        archive = {"source": "archive", "url": f"{server.url}/a"}
        sources = {
            "range": npm | {"version": "^1.0.0"},
            "latest": npm,
            "absent": npm | {"version": "^3"},
            "good": archive | {"sha256": hashlib.sha256(data).hexdigest()},
            "bad": archive | {"sha256": "0" * 64},
        }
        market(tmp_path / "m", *({"name": name, "source": source} for name, source in sources.items()))
        assert command_of(user.review("range@m")) == command_of(user.review("good@m")) == "packed"
        assert "does not have the hash" in user.refused("review", "latest@m")
        assert "no version '^3'" in user.refused("review", "absent@m")
        assert "sha256" in user.refused("review", "bad@m")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"source": "command", "command": "touch ran"}, "would run a command"),
        ("../p", "not a folder inside"),
        ({"source": "pip"}, "no usable source"),
        (None, "no usable source"),
        ({"source": "url", "url": "ext::touch ran"}, "can't be fetched from"),
    ],
)
def test_entries_that_are_refused(user, tmp_path, source, cause):
    write(tmp_path / "p", plugin_files())
    assert cause in user.refused("install", market(tmp_path / "m", {"name": "a", "source": source}), "--yes")
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    "part", [".claude-plugin", ".claude-plugin/plugin.json", "hooks", "hooks/hooks.json"]
)
def test_a_part_of_a_plugin_is_not_taken_for_the_whole(user, tmp_path, part):
    folder = write(tmp_path / "guard", plugin_files())
    assert user.refused("install", folder / part, "--yes").endswith(f"folder: {folder}\n")
