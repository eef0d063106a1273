"""CONNECT tunnels, and the TLS server name in them."""

import os
import socket
import ssl
import threading
from contextlib import suppress
from queue import Queue

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxer.sandbox.egress import limits
from sandboxer.sandbox.egress.hello import HelloReader


def hello_for(name):
    context, out = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    return out.read()


def in_small_records(hello):
    pieces = [hello[i : i + 7] for i in range(5, len(hello), 7)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


@pytest.fixture
def delivered(proxy, listen):
    """Sends bytes into a tunnel, and returns those that reached the server."""
    received = Queue()
    proxy.allow(server := listen(lambda sock: received.put(sock.makefile("rb").read())))

    def send(data, host="localhost", half_close=True):
        with proxy.tunnel(f"{host}:{server.port}") as sock:
            sock.sendall(data[:1])
            sock.sendall(data[1:])
            if half_close:
                sock.shutdown(socket.SHUT_WR)
            return received.get(timeout=5)

    return send


@pytest.mark.parametrize("shape", [bytes, in_small_records])
@pytest.mark.parametrize(("host", "name"), [("localhost", "LocalHost"), ("127.0.0.1", None)])
def test_a_hello_for_the_tunnels_host_passes(proxy, delivered, shape, host, name):
    hello = shape(hello_for(name))
    assert delivered(hello, host) == hello
    assert proxy.verdicts == [(host, True)]


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: hello_for("other.test"), id="another name"),
        pytest.param(lambda: in_small_records(hello_for("other.test")), id="in small records"),
        pytest.param(lambda: b"\x15\x03\x01\x00\x02\x01\x5a" + hello_for("other.test"), id="after an alert"),
        pytest.param(lambda: hello_for(None), id="no name"),
        pytest.param(lambda: b"\x16\x03\x01\x00\x04\x63\x00\x00\x00", id="no hello"),
    ],
)
def test_any_other_hello_is_refused_before_a_byte_leaves(proxy, delivered, make):
    assert delivered(make()) == b""
    assert not proxy.records[-1].allowed


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_server_name_that_is_not_ascii_is_refused(proxy, delivered):
    assert delivered(hello_for("localhost").replace(b"localhost", b"l\xf6calhost")) == b""
    assert not proxy.records[-1].allowed


def test_a_hello_that_never_ends_is_dropped(delivered, monkeypatch):
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 0.5)
    assert delivered(hello_for("localhost")[:20], half_close=False) == b""


def test_an_idle_tunnel_is_closed(delivered, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.5)
    assert delivered(b"hi", half_close=False) == b"hi"


def test_a_server_may_speak_first(proxy, listen):
    proxy.allow(server := listen(lambda sock: sock.sendall(b"220 ready")))
    with proxy.tunnel(f"localhost:{server.port}") as sock:
        assert sock.recv(99) == b"220 ready"


def test_bytes_sent_with_the_request_arrive_and_the_answer_outlives_a_half_close(proxy, listen):
    proxy.allow(server := listen(lambda sock: sock.sendall(sock.makefile("rb").read().upper())))
    assert proxy.exchange(f"CONNECT localhost:{server.port} HTTP/1.0\r\n\r\nearly").endswith("\r\n\r\nEARLY")


def test_both_directions_flow_at_once(proxy, listen):
    def echo(sock):
        while data := sock.recv(65536):
            sock.sendall(data)

    proxy.allow(server := listen(echo))
    data = b"x" + os.urandom(20_000_000)
    with proxy.tunnel(f"localhost:{server.port}") as sock, sock.makefile("rb") as answer:
        threading.Thread(target=sock.sendall, args=(data,)).start()
        assert answer.read(len(data)) == data


def vector(width, content):
    return len(content).to_bytes(width) + content


def hello_with(*extensions):
    body = b"\3\3" + bytes(32) + b"\0" + vector(2, b"\x13\1") + b"\1\0" + vector(2, b"".join(extensions))
    return b"\x16\3\1" + vector(2, b"\1" + vector(3, body))


def names(*hosts):
    return b"\0\0" + vector(2, vector(2, b"".join(b"\0" + vector(2, host) for host in hosts)))


def test_a_hello_with_two_names_is_refused_since_servers_may_pick_either(delivered):
    assert delivered(hello_with(names(b"localhost")))
    assert delivered(hello_with(names(b"localhost", b"other.test"))) == b""
    assert delivered(hello_with(names(b"localhost"), names(b"other.test"))) == b""


@given(st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_hello_is_read_or_refused_and_breaks_nothing(at, damage):
    hello = hello_with(b"\0\x15" + vector(2, bytes(9)), names(b"localhost"))
    at %= len(hello)
    with suppress(ValueError):
        name = HelloReader(bytearray(hello[:at] + damage + hello[at + len(damage) :])).server_name()
        assert name is None or name.isascii()
