"""The streams to a pod, with stand-ins at the far end and no cluster."""

import json
import socket

import pytest
from websockets.protocol import Protocol, Side

from sandboxer.errors import SandboxError, Transient
from sandboxer.runner.frames import Veil
from sandboxer.sandbox.backends.kubernetes import cluster
from sandboxer.sandbox.backends.kubernetes.attachment import Attachment
from sandboxer.sandbox.backends.kubernetes.pod import Pod


def test_a_veil_comes_off_however_the_stream_is_cut():
    plain = bytes(10_000)
    veiled, back = Veil(b"key").apply(plain), Veil(b"key")
    assert veiled[:4096] != veiled[4096:8192] and veiled != Veil(b"other").apply(plain)
    assert b"".join(back.apply(veiled[at : at + 777]) for at in range(0, 10_000, 777)) == plain


def key_of_a_new_stream():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        Attachment(ours, 5).send_key()
        far = Protocol(Side.SERVER)
        far.receive_data(theirs.recv(1000))
    return bytes(far.events_received()[0].data[1:])


def test_no_keystream_is_used_twice_within_a_stream_or_between_two():
    veils = [Veil(key_of_a_new_stream()) for _ in range(2)]
    stream = b"".join(veil.apply(bytes(size)) for veil in veils for size in (9, 0, 4087, 4096, 9, 20_000))
    windows = [stream[at : at + 16] for at in range(len(stream) - 16)]
    assert len(set(windows)) == len(windows)


def test_an_attach_that_is_never_answered_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_API_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [
                {"name": "test", "cluster": {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}}
            ],
        }
        (tmp_path / "config").write_text(json.dumps(settings))
        with pytest.raises(Transient, match="no stream to the pod"):
            cluster.Cluster({"KUBECONFIG": str(tmp_path / "config")}).attach("pod", "hooks")


def test_after_a_transfer_that_broke_off_no_other_run_gets_through():
    faults = [SandboxError("Too large.")]

    class FailsOnce:
        def carry_in(self):
            if faults:
                raise faults.pop()

    pod = Pod(None, "pod", "image", [])
    pod._mirror = FailsOnce()
    for _ in range(2):
        with pytest.raises(SandboxError, match="Too large"):
            pod.carry_in()
