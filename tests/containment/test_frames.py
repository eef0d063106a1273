"""A runner that a hook has taken over: a stand-in on a socket pair, against the real host side."""

import socket
import threading
from contextlib import suppress

import pytest

from sandboxer.cancellation import Cancellation
from sandboxer.hooks import Invocation
from sandboxer.runner import frames
from sandboxer.runner.frames import NUMBER, encode
from sandboxer.sandbox import sandbox as host_side
from sandboxer.sandbox.process import Request
from sandboxer.sandbox.spec import Resources, Spec

pytestmark = pytest.mark.containment

READY = encode(frames.READY, 0, frames.READY_BODY.pack(True, True, True, 0))
EXIT = encode(frames.EXIT, 1, frames.EXIT_BODY.pack(0, 0, False, False, 0))
OPEN = encode(frames.OPEN, 3, NUMBER.pack(1))
OUTPUT_LIMIT = 1000


class StandIn:
    """A backend and its one instance. It answers the first run with fixed bytes."""

    name, image = "stand-in", None

    def __init__(self, answer):
        self.destroyed = threading.Event()
        self._stream, theirs = socket.socketpair()
        threading.Thread(target=self._act, args=(theirs, answer), daemon=True).start()

    def _act(self, stream, answer):
        with suppress(OSError), stream, stream.makefile("rb") as incoming:
            incoming.read(NUMBER.unpack(incoming.read(4))[0])
            stream.sendall(READY)
            incoming.read(frames.HEADER.size)
            stream.sendall(answer)
            incoming.read()

    def start(self, spec, progress):
        return self

    def fileno(self):
        return self._stream.fileno()

    def send(self, data):
        self._stream.sendall(data)

    def receive(self):
        return self._stream.recv(2**18)

    def destroy(self):
        self._stream.close()
        self.destroyed.set()


@pytest.fixture
def run_against():
    started = []

    def run(runner, timeout=10):
        started.append(host_side.Sandbox(runner, Spec("", "probe", (), Resources(2**30, 1, 64, 2**20)), {}))
        call = Invocation(argv=["true"], stdin=b"", env={}, cwd="/")
        return started[-1].run(Request(call, timeout, OUTPUT_LIMIT), Cancellation())

    yield run
    for sandbox in started:
        sandbox.destroy()


def test_sound_frames_are_accepted(run_against):
    runner = StandIn(OPEN + encode(frames.STDOUT, 1, b"x" * OUTPUT_LIMIT) + EXIT)
    process = run_against(runner)
    assert (process.failure, process.code, len(process.stdout)) == (None, 0, OUTPUT_LIMIT)
    assert not runner.destroyed.is_set()


BAD_FRAMES = {
    "an unknown kind": encode(99, 1),
    "one of the host's kinds": encode(frames.RUN, 1, b"x"),
    "a second greeting": READY,
    "a length of 4 GiB": frames.HEADER.pack(frames.STDOUT, 1, 2**32 - 1),
    "another run's output": encode(frames.STDOUT, 2, b"x"),
    "output past the limit": encode(frames.STDERR, 1, b"x" * 600) * 2,
    "endless variables": encode(frames.ENV_FILE, 1, bytes(frames.CHUNK)) * 2,
    "a short exit": encode(frames.EXIT, 1, b"\0"),
    "an unknown ending": encode(frames.EXIT, 1, frames.EXIT_BODY.pack(0, 200, False, False, 0)),
    "a tunnel with no run": encode(frames.OPEN, 3),
    "a tunnel opened twice": OPEN * 2,
    "an answer to no request": encode(frames.OPENED, 2, b"\1"),
    "credit for data never sent": OPEN + encode(frames.ACK, 3, NUMBER.pack(2**30)),
    "data after a tunnel's end": OPEN + encode(frames.FINISH, 3) + encode(frames.DATA, 3, b"x"),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_bad_frame_destroys_the_sandbox_and_is_reported(run_against, name):
    runner = StandIn(BAD_FRAMES[name] + EXIT)
    assert "broke the protocol" in str(run_against(runner).failure)
    assert runner.destroyed.wait(5)


def test_the_host_keeps_its_own_deadline(run_against, monkeypatch):
    monkeypatch.setattr(host_side, "GRACE_SECONDS", 0.1)
    runner = StandIn(EXIT[:-1])
    assert "stopped answering" in str(run_against(runner, timeout=0.1).failure)
    assert runner.destroyed.wait(5)
