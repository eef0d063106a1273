"""The mirror against the real keeper, on a socket pair and with no cluster."""

import os
import shutil
import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandboxer.errors import SandboxError
from sandboxer.folders import remove_tree
from sandboxer.runner.frames import ProtocolError, Veil
from sandboxer.sandbox.backends.kubernetes import keeper
from sandboxer.sandbox.backends.kubernetes.files import Link
from sandboxer.sandbox.backends.kubernetes.layout import Place
from sandboxer.sandbox.backends.kubernetes.mirror import Mirror
from sandboxer.sandbox.spec import Mount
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
    host, pod, sent = tmp_path / "host", tmp_path / "volume/0", []
    host.mkdir()
    pod.mkdir(parents=True)
    monkeypatch.setattr(keeper, "VOLUME", str(pod.parent))
    ours, theirs = socket.socketpair()
    far = keeper.Keeper(link_on(theirs, []))

    def serve():
        with theirs, suppress(EOFError, ConnectionError):
            far.serve()

    threading.Thread(target=serve, daemon=True).start()
    mirror = Mirror(link_on(ours, sent), tmp_path, {})
    mirror.add(Place(0, Mount(str(host), "/work", writable=True), True, {".env": False}))
    with ours:
        yield SimpleNamespace(host=host, pod=pod, mirror=mirror, sent=sent, keeper=far)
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


STEPS = st.tuples(
    st.lists(st.sampled_from("ab"), min_size=1, max_size=3),
    st.sampled_from(["one", "two", "program", "folder", "link", "gone"]),
)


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


def test_too_much_is_refused_and_not_carried_in_part(pair, monkeypatch):
    monkeypatch.setattr("sandboxer.sandbox.backends.kubernetes.mirror.MOST_BYTES", 10)
    write(pair.pod, {"a": "123456", "b": "123456"})
    with pytest.raises(SandboxError, match="the limit is"):
        pair.mirror.carry_out()
    assert listing(pair.host) == {}


FOLDER = ["folder", 0o755, 0, "", 0]


def claim(pair, *changes):
    def lie():
        pair.keeper._link.say(*changes)
        pair.keeper._link.say()

    pair.keeper.changes = lie


@pytest.mark.parametrize(
    ("path", "entry"),
    [
        ("../out", FOLDER),
        ("/out", FOLDER),
        (".env", None),
        ("a", ["special", 0, 0, "", 0]),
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


def test_a_veil_comes_off_however_the_stream_is_cut():
    plain = bytes(10_000)
    veiled, back = Veil(b"key").apply(plain), Veil(b"key")
    assert veiled[:4096] != veiled[4096:8192] and veiled != Veil(b"other").apply(plain)
    assert b"".join(back.apply(veiled[at : at + 777]) for at in range(0, 10_000, 777)) == plain
