"""The mirror against the real keeper, on a socket pair and with no cluster."""

import os
import shutil
import socket
import stat
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandboxer.errors import SandboxError
from sandboxer.folders import remove_tree
from sandboxer.mount import Mount
from sandboxer.runner.frames import ProtocolError
from sandboxer.sandbox.backends.kubernetes import keeper
from sandboxer.sandbox.backends.kubernetes import mirror as mirroring
from sandboxer.sandbox.backends.kubernetes.files import Link
from sandboxer.sandbox.backends.kubernetes.layout import Place
from sandboxer.sandbox.backends.kubernetes.mirror import Mirror
from tests.plugins.building import write


def link_on(stream, sent):
    def receive():
        if data := stream.recv(2**16):
            return data
        raise EOFError

    return Link(lambda data: (sent.append(data), stream.sendall(data)), receive)


@pytest.fixture
def pair(tmp_path, monkeypatch):
    """One writable mount, in which `.env` is covered."""
    host, pod, sent, received = tmp_path / "host", tmp_path / "volume/0", [], []
    host.mkdir()
    pod.mkdir(parents=True)
    monkeypatch.setattr(keeper, "VOLUME", str(pod.parent))
    ours, theirs = socket.socketpair()
    far = keeper.Keeper(link_on(theirs, received))

    def serve():
        with theirs, suppress(EOFError, ConnectionError):
            far.serve()

    threading.Thread(target=serve, daemon=True).start()
    mirror = Mirror(link_on(ours, sent), tmp_path, {})
    mirror.add(Place(0, Mount(str(host), "/work", writable=True), True, {".env": False}))
    with ours:
        yield SimpleNamespace(host=host, pod=pod, mirror=mirror, sent=sent, received=received, keeper=far)
    mirror.close()


def listing(root):
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else path.is_file() and (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
    }


def test_all_but_covered_paths_go_in_and_then_nothing_is_sent(pair):
    odd = os.fsdecode(b"caf\xe9 $(x)\n")
    write(pair.host, {"node_modules/a/index.js": "a", odd: "odd", ".env": "hunter2", "big": "x" * 2**21})
    (pair.host / "link").symlink_to("/etc/passwd")
    pair.mirror.carry_in()
    assert b"hunter2" not in b"".join(pair.sent)
    assert listing(pair.pod) == {path: it for path, it in listing(pair.host).items() if path != ".env"}
    pair.sent.clear()
    pair.mirror.carry_in()
    assert pair.sent == []


def test_where_both_sides_changed_a_file_the_hosts_stays(pair):
    write(pair.host, {"file": "old", "folder/old": ""})
    pair.mirror.carry_in()
    write(pair.pod, {"file": "hook's"})
    shutil.rmtree(pair.pod / "folder")
    write(pair.host, {"file": "host's", "folder/new": "kept"})
    pair.mirror.carry_out()
    pair.mirror.carry_in()
    assert listing(pair.pod) == listing(pair.host)
    assert listing(pair.host) == {"file": (b"host's", 0), "folder": False, "folder/new": (b"kept", 0)}


NAMES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3)
STEPS = st.tuples(NAMES, st.sampled_from(["one", "two", "program", "folder", "link", "gone"]))


def make(root, names, what):
    path = root
    for name in names[:-1]:
        path /= name
        if path.is_symlink() or not path.is_dir():
            remove_tree(path)
            path.mkdir()
    remove_tree(path := path / names[-1])
    if what == "folder":
        path.mkdir()
    elif what == "link":
        path.symlink_to("nowhere")
    elif what == "fifo":
        os.mkfifo(path)
    elif what != "gone":
        path.write_text(what)
        path.chmod(0o755 if what == "program" else 0o644)


@settings(deadline=None, max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, max_size=4), st.lists(STEPS, max_size=4))
def test_any_edits_on_one_side_reach_the_other(pair, on_host, in_pod):
    for root, other, steps, carry in [
        (pair.host, pair.pod, on_host, pair.mirror.carry_in),
        (pair.pod, pair.host, in_pod, pair.mirror.carry_out),
    ]:
        for step in steps:
            make(root, *step)
        wanted = listing(root)
        carry()
        assert listing(root) == listing(other) == wanted


@settings(deadline=None, max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(STEPS, max_size=4),
    st.lists(STEPS | st.tuples(NAMES, st.just("fifo")), max_size=4),
    st.booleans(),
)
def test_the_two_sides_agree_again_after_any_edits_on_both(pair, on_host, in_pod, overlapping):
    for root, steps in [(pair.host, on_host), (pair.pod, in_pod)]:
        for step in steps:
            make(root, *step)
    if overlapping:
        pair.mirror.carry_in()
    pair.mirror.carry_out()
    pair.mirror.carry_in()
    assert listing(pair.pod) == listing(pair.host)


def both_ways(pair):
    yield pair.host, pair.pod, pair.mirror.carry_in, pair.sent
    yield pair.pod, pair.host, pair.mirror.carry_out, pair.received


def test_of_a_file_that_has_grown_only_the_new_part_travels(pair):
    write(pair.host, {"log": "line\n" * 200_000})
    pair.mirror.carry_in()
    for root, other, carry, traffic in [*both_ways(pair)] * 2:
        with open(root / "log", "a") as log:
            log.write("more\n")
        traffic.clear()
        carry()
        assert (other / "log").read_bytes() == (root / "log").read_bytes()
        assert len(b"".join(traffic)) < 1000


def test_a_file_that_has_grown_and_changed_in_the_middle_arrives_right(pair):
    half = "x" * 500_000
    write(pair.host, {"log": f"{half}-{half}"})
    pair.mirror.carry_in()
    for count, (root, other, carry, _) in enumerate(both_ways(pair), 1):
        write(root, {"log": (wanted := f"{half}{count}{half}{'x' * count}")})
        carry()
        assert (other / "log").read_text() == (root / "log").read_text() == wanted


def test_a_fifo_in_a_files_place_is_not_taken_for_its_removal(pair):
    write(pair.host, {"file": "old"})
    pair.mirror.carry_in()
    make(pair.pod, ["file"], "fifo")
    pair.mirror.carry_out()
    assert (pair.host / "file").is_fifo()
    make(pair.host, ["file"], "one")
    pair.mirror.carry_in()
    assert (pair.pod / "file").read_text() == "one"


def test_a_hooks_socket_stays_and_one_from_an_earlier_pod_is_in_nobodys_way(pair):
    make(pair.host, ["run", "old"], "fifo")
    pair.mirror.carry_in()
    assert listing(pair.pod) == {"run": False}
    (pair.pod / "run").rmdir()
    os.mknod(pair.pod / "live", stat.S_IFSOCK | 0o600)
    pair.mirror.carry_out()
    pair.mirror.carry_in()
    assert (pair.pod / "live").is_socket()
    assert listing(pair.host) == listing(pair.pod) == {"live": False}


@pytest.mark.parametrize("mode", [0o4755, 0o2755])
def test_a_setuid_bit_arrives_for_the_filter_to_see_and_nobody_else_to_use(pair, mode):
    make(pair.host, ["tool"], "program")
    pair.mirror.carry_in()
    (pair.pod / "tool").chmod(mode)
    pair.mirror.carry_out()
    assert stat.S_IMODE((pair.host / "tool").stat().st_mode) == 0o4700
    (pair.host / "tool").chmod(0o755)
    pair.mirror.carry_in()
    assert stat.S_IMODE((pair.pod / "tool").stat().st_mode) == 0o755


def test_a_link_to_any_name_is_only_a_link(pair):
    (pair.host / "inbox").symlink_to("unread")
    pair.mirror.carry_in()
    assert listing(pair.pod) == {"inbox": "unread"}


def test_a_folder_too_deep_to_travel_can_still_be_removed(pair):
    (pair.pod / ("a/" * 70)).mkdir(parents=True)
    pair.mirror.carry_out()
    shutil.rmtree(pair.host / "a")
    pair.mirror.carry_in()
    assert listing(pair.pod) == {}


@pytest.fixture
def script(pair, tmp_path):
    """A file that is a mount of its own, and its copy."""
    source, copy = tmp_path / "script", pair.pod.with_name("1")
    source.write_text("one")
    copy.touch()
    pair.mirror.add(Place(1, Mount(str(source), "/script"), False))
    return source, copy


def test_a_mounted_file_follows_an_edit_that_the_clock_is_too_coarse_for(pair, script, monkeypatch):
    source, copy = script
    status, real = source.stat(), os.stat
    monkeypatch.setattr(os, "stat", lambda path, **how: status if path == str(source) else real(path, **how))
    monkeypatch.setattr("time.time_ns", lambda: status.st_ctime_ns)
    pair.mirror.carry_in()
    source.write_text("two")
    pair.mirror.carry_in()
    assert copy.read_text() == "two"


def test_a_mounted_file_can_shrink_and_has_a_limit_too(pair, script, monkeypatch):
    source, copy = script
    for content in (os.urandom(300_000), b"short", b""):
        source.write_bytes(content)
        pair.mirror.carry_in()
        assert copy.read_bytes() == content
    monkeypatch.setattr(mirroring, "MOST_BYTES", 10)
    source.write_text("more than ten")
    with pytest.raises(SandboxError, match="the limit is"):
        pair.mirror.carry_in()


def test_a_folder_past_the_limit_is_refused_before_all_of_it_is_read(pair, monkeypatch):
    monkeypatch.setattr(mirroring, "MOST_ENTRIES", 10)
    write(pair.host, {str(number): "" for number in range(100)})
    with pytest.raises(SandboxError, match="the limit is"):
        pair.mirror.carry_in()
    assert len(pair.mirror._folders[0].tree) == 11


def test_a_hook_cannot_fill_the_servers_memory_with_long_names(pair, monkeypatch):
    monkeypatch.setattr(mirroring, "_MOST_LETTERS", 10_000, raising=False)
    for number in range(10):
        (pair.pod / str(number)).symlink_to("x" * 4000)
    with pytest.raises(SandboxError, match="the limit is"):
        pair.mirror.carry_out()


def test_too_much_is_refused_and_not_carried_in_part(pair, monkeypatch):
    monkeypatch.setattr(mirroring, "MOST_BYTES", 10)
    write(pair.pod, {"a": "123456", "b": "123456"})
    with pytest.raises(SandboxError, match="the limit is"):
        pair.mirror.carry_out()
    assert listing(pair.host) == {}


FOLDER = ["folder", 0o755, 0, "", 0]


def claim(pair, *changes):
    def lie():
        pair.keeper._link.say(*changes)
        pair.keeper._link.say()
        pair.keeper._link.say(False)

    pair.keeper.changes = lie


@pytest.mark.parametrize(
    ("path", "entry"),
    [
        ("../out", FOLDER),
        ("/out", FOLDER),
        (".env", None),
        ("a", ["device", 0, 0, "", 0]),
        ("a", ["file"] * 5),
    ],
)
def test_a_keeper_that_lies_is_caught(pair, path, entry):
    write(pair.host, {".env": "kept"})
    claim(pair, [0, path, entry])
    with pytest.raises(ProtocolError):
        pair.mirror.carry_out()
    assert listing(pair.host) == {".env": (b"kept", 0)}


def test_a_keeper_cannot_write_through_a_link(pair, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    claim(pair, [0, "door", ["link", 0, 0, str(outside), 0]], [0, "door/planted", FOLDER])
    pair.mirror.carry_out()
    assert (pair.host / "door").is_symlink() and listing(outside) == {}
