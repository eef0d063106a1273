import os
import shutil
import time
from contextlib import closing

import pytest

from sandboxer.errors import InputError
from sandboxer.plugins.installer import KEPT_SECONDS, Installer
from sandboxer.plugins.record import Origin
from sandboxer.plugins.registry import Plugins
from sandboxer.policy.model import Layer
from sandboxer.settings import Settings
from sandboxer.store import Store
from tests.plugins.building import HOOKS, MANIFEST, User, hooks, plugin_files, write

RUN = "sh ${CLAUDE_PLUGIN_ROOT}/run.sh"
OPTIONS = {
    "token": {"type": "string", "sensitive": True, "required": True},
    "level": {"type": "number", "min": 1, "max": 3, "default": 2},
    "loud": {"type": "boolean", "default": False},
}


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def store(user):
    with closing(Store(Settings(user.environ, "/"))) as store:
        yield store


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source", plugin_files(command=RUN) | {"run.sh": "echo one\n"})


def enabled(store):
    return [source.name for source in Plugins(store).sources(None)]


def grant(store, project="/work/my app"):
    digest = Plugins(store).source("guard").package.digest
    store.grants.change("guard", project, digest, lambda _: Layer(write=(".state",)))


def counting_grants(store):
    digest = Plugins(store).source("guard").package.digest
    return [grant for grant in store.grants.of("guard") if grant.digest == digest]


def test_install_disable_enable_remove(user, store, source):
    revisions = []
    steps = [("install", source, "--yes"), ("disable", "guard"), ("enable", "Guard"), ("remove", "guard")]
    for step, names in zip(steps, (["guard"], [], ["guard"], []), strict=True):
        user.plugin(*step)
        assert enabled(store) == names
        revisions.append(store.database.revision())
    assert len(set(revisions)) == 4
    assert "No plugin named 'guard'" in user.refused("enable", "guard")


def test_install_shows_the_review_and_needs_a_yes(user, store, source):
    declined = user.run("plugin", "install", source, stdin="n\n")
    assert declined.code == 1 and RUN in declined.out
    assert "--yes" in user.refused("install", source)
    assert enabled(store) == [] and not list(user.home.glob("plugins/*/*"))
    user.plugin("install", source, stdin="y\n")
    assert enabled(store) == ["guard"] and store.grants.of("guard") == []


def test_what_was_reviewed_is_what_is_installed(user, store, source):
    installer = Installer(store, Settings(user.environ, "/"))
    with installer.staged(Origin(str(source))) as plugin:
        write(source, {"run.sh": "echo swapped"})
        installer.install(plugin, None)
    copy = Plugins(store).source("guard").package.root
    assert copy == user.home / "plugins/guard" / plugin.digest[:12]
    assert (copy / "run.sh").read_text() == "echo one\n"


def test_an_install_that_another_overtook_is_refused(user, store, source):
    installer = Installer(store, Settings(user.environ, "/"))
    with installer.staged(Origin(str(source))) as plugin:
        user.install(source)
        with pytest.raises(InputError, match="meanwhile"):
            installer.install(plugin, None)


@pytest.mark.parametrize(
    "name", ["project", "User", "../x", "a/b", ".staging", "-x", "a b", "x" * 65, "\u212a"]
)
def test_bad_names_are_refused_with_a_way_out(user, tmp_path, name):
    source = write(tmp_path / "p", plugin_files(name))
    assert "--name" in user.refused("install", source, "--yes")
    assert user.install(source, "--name", "fine").parent.name == "fine"


def test_a_plugin_with_no_manifest_is_named_after_its_folder(user, tmp_path):
    assert user.review(write(tmp_path / "My Café", {HOOKS: hooks()}))["name"] == "my-cafe"


def test_a_broken_manifest_is_named_by_its_place_in_the_plugin(user, tmp_path):
    refusal = user.refused("review", write(tmp_path / "p", {MANIFEST: '{\n"name" "x"}'}))
    assert refusal.startswith(f"error: {MANIFEST} is not valid JSON at line 2")


def test_another_plugin_cannot_take_an_installed_ones_name(user, tmp_path, source):
    user.install(source)
    other = write(tmp_path / "other", plugin_files())
    assert "already installed" in user.refused("install", other, "--yes")
    assert "up to date" in user.plugin("install", source, "--yes").out
    user.plugin("update", "guard", other, "--yes")
    assert user.review("guard")["source"] == str(other)


def test_update_shows_what_changed_and_asks_again(user, store, source):
    user.install(source)
    grant(store)
    both = {"hooks": hooks(RUN)["hooks"] | hooks("curl example.com", "Stop")["hooks"]}
    write(source, {HOOKS: both, "run.sh": "cat $transcript_path\n", "requirements.txt": "rich"})
    declined = user.run("plugin", "update", "guard", "--diff", stdin="n\n")
    facts = ("+ Stop", "curl example.com", "changed\n  run.sh", "rich", "This version reads it", "-echo one")
    assert [fact for fact in facts if fact not in declined.out] == []
    assert "--write .state" in declined.out and "SessionStart (" not in declined.out
    assert declined.code == 1 and len(user.review("guard")["hooks"]) == 1 and counting_grants(store)


@pytest.mark.parametrize(
    ("flags", "streams", "kept"),
    [
        (["--yes"], {}, False),
        (["--yes"], {"typed": "y\ny\n"}, False),
        ([], {"stdin": "y\ny\n"}, False),
        ([], {"typed": "y\nn\n"}, False),
        ([], {"typed": "y\ny\n"}, True),
        (["--yes", "--keep-grants"], {}, True),
    ],
)
def test_grants_follow_an_update_only_when_the_user_says_so(user, store, source, flags, streams, kept):
    user.install(source)
    grant(store)
    store.grants.change("guard", "*", "lapsed earlier", lambda _: Layer(hosts=("example.com",)))
    write(source, {"run.sh": "echo two"})
    out = user.plugin("update", "guard", *flags, **streams).out
    assert len(counting_grants(store)) == kept
    assert ("restore them:\n  sandboxer allow guard --write .state --project '/work/my app'" in out) != kept


def test_an_update_leaves_a_disabled_plugin_disabled(user, store, source):
    user.install(source)
    user.plugin("disable", "guard")
    write(source, {"run.sh": "echo two"})
    assert user.plugin("update", "guard", "--yes", "--json").json["changes"]["changed_scripts"] == ["run.sh"]
    assert enabled(store) == [] and Plugins(store).source("guard").hooks


def test_an_old_copy_stays_for_a_while_and_is_then_collected(user, source):
    long_ago = (time.time() - KEPT_SECONDS - 1,) * 2
    old = user.install(source)
    os.utime(old, long_ago)
    write(source, {"run.sh": "echo two"})
    user.plugin("update", "guard", "--yes")
    assert (old / "run.sh").read_text() == "echo one\n"
    for copy in old.parent.iterdir():
        os.utime(copy, long_ago)
    user.plugin("enable", "guard")
    assert list(old.parent.iterdir()) == [user.copy_of("guard")]


def test_remove_deletes_grants_and_private_folders_and_follows_no_link(user, store, source, tmp_path):
    user.install(source)
    grant(store)
    precious = write(tmp_path / "precious", {"file": "x"})
    sandboxes = write(
        user.home / "sandboxes", {"a/guard/data/locked/x": "x", "a/other/x": "x", "b/other/x": "x"}
    )
    (sandboxes / "a/guard/data/door").symlink_to(precious)
    (sandboxes / "b/guard").symlink_to(precious)
    (sandboxes / "a/guard/data/locked").chmod(0)
    assert "Nothing was changed" in user.refused("remove", "guard", typed="n\n")
    user.plugin("remove", "guard", typed="y\n")
    assert [path.name for path in sandboxes.glob("*/*")] == ["other", "other"]
    assert (precious / "file").exists() and store.grants.of("guard") == []


def test_a_system_plugin_cannot_be_removed(user, source):
    user.install(source, "--system")
    write(source, {"run.sh": "echo two"})
    user.plugin("update", "guard", "--yes")
    assert "system plugin" in user.refused("remove", "guard", "--yes")
    assert "enabled, system" in user.plugin("list").out
    user.plugin("configure", "guard", "--no-system")
    user.plugin("remove", "guard")


@pytest.mark.parametrize(
    "damage",
    [shutil.rmtree, lambda copy: (copy / HOOKS).unlink(), lambda copy: write(copy, {"run.sh": "echo two\n"})],
)
def test_a_damaged_copy_is_a_problem_until_update_restores_it(user, store, source, damage):
    copy = user.install(source)
    grant(store)
    time.sleep(0.02)
    damage(copy)
    [broken] = Plugins(store).sources(None)
    assert not broken.hooks and broken.problems[0].lost
    assert broken.problems[0].fix == "sandboxer plugin update guard" and "damaged" in user.plugin("list").out
    user.plugin("update", "guard")
    assert Plugins(store).source("guard").hooks and counting_grants(store)


def test_a_copy_that_was_only_touched_is_sound(user, store, source):
    copy = user.install(source)
    time.sleep(0.02)
    write(copy, {"run.sh": "echo one\n"})
    assert Plugins(store).source("guard").problems == ()


def test_options_reach_the_source_and_a_missing_one_is_a_problem(user, store, tmp_path):
    user.install(write(tmp_path / "p", plugin_files(userConfig=OPTIONS)), "--option", "loud=yes")
    [problem] = Plugins(store).source("guard").problems
    assert problem.fix == "sandboxer plugin configure guard token=VALUE"
    user.plugin("configure", "guard", "TOKEN=-", stdin="hunter2\n")
    source = Plugins(store).source("guard")
    assert source.package.options == {"token": "hunter2", "level": "2", "loud": "true"}
    assert source.package.secrets == ("hunter2",) and not source.problems
    for word, cause in {"level=4": "at most 3", "loud=maybe": "true or false", "x=1": "no option"}.items():
        assert cause in user.refused("configure", "guard", word)


def test_a_sensitive_value_is_never_printed_even_if_an_update_unmarks_it(user, store, tmp_path):
    source = write(tmp_path / "p", plugin_files(userConfig=OPTIONS))
    results = [user.plugin("install", source, "--option", "token=hunter2", "--yes")]
    write(source, plugin_files(userConfig={"token": {"type": "string"}}))
    for command in (["update", "guard", "--yes"], ["show", "guard"], ["review", "guard"], ["list"]):
        results += [user.plugin(*command, "--json"), user.plugin(*command)]
    results.append(user.run("plugin", "configure", "guard", "hunter2"))
    assert not any("hunter2" in result.out + result.err for result in results)
    assert Plugins(store).source("guard").package.secrets == ("hunter2",)


def test_a_gemini_setting_is_a_variable(user, store, tmp_path):
    manifest = {"name": "gem", "settings": [{"name": "Level", "envVar": "GEM_LEVEL"}]}
    user.install(
        write(tmp_path / "p", {"gemini-extension.json": manifest, HOOKS: hooks()}), "--option=GEM_LEVEL=2"
    )
    assert Plugins(store).source("gem").package.env == {"GEM_LEVEL": "2"}
