"""A system call filter for bubblewrap, which has none, and for Podman, whose own allows user namespaces.

It refuses what namespaces don't separate (kernel keyrings, VM sockets) and the kernel interfaces with the
worst record of exploits. Docker's default profile refuses these too.
"""

import errno
import struct

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_CLONE_NEWUSER, _AF_VSOCK, _X32_CALLS = 0x10000000, 40, 0x40000000

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_ARCHITECTURES |= {"amd64": _ARCHITECTURES["x86_64"], "arm64": _ARCHITECTURES["aarch64"]}
# Numbers on x86_64 and on aarch64.
_REFUSED = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
    "io_uring_setup": (425, 425),
}
# Memory that the runner, watching in place of a cgroup, would not see. Programs fall back on /dev/shm.
_UNSEEN_MEMORY = {"memfd_create": (319, 279), "shmget": (29, 194)}
_CLONE, _UNSHARE, _SOCKET, _CLONE3 = (56, 220), (272, 97), (41, 198), 435


def program(machine: str, *, has_cgroup: bool) -> bytes | None:
    """The filter as classic BPF, or None on a processor that it is not written for."""
    if machine not in _ARCHITECTURES:
        return None
    column, architecture = _ARCHITECTURES[machine]
    refuse, allow = (_RETURN, 0, 0, _FAIL | errno.EPERM), (_RETURN, 0, 0, _ALLOW)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for numbers in _REFUSED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), refuse]
    # A filter can't read clone3's flags. On ENOSYS the C library falls back on clone.
    for number in (
        _CLONE3,
        *(() if has_cgroup else (numbers[column] for numbers in _UNSEEN_MEMORY.values())),
    ):
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for numbers, test, value in (
        (_CLONE, _IF_ANY_BIT, _CLONE_NEWUSER),
        (_UNSHARE, _IF_ANY_BIT, _CLONE_NEWUSER),
        (_SOCKET, _IF_EQUAL, _AF_VSOCK),
    ):
        steps += [
            (_IF_EQUAL, 0, 4, numbers[column]),
            (_LOAD, 0, 0, _FIRST_ARGUMENT),
            (test, 0, 1, value),
            refuse,
            allow,
        ]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, allow))
