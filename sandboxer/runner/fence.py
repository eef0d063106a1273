"""Keeping a hook out of the memory of processes that outlive it.

Processes of one user can write into each other, unless Yama confines that to descendants. Landlock has the
same effect on a process that has a domain of its own, even one that restricts nothing else.
"""

from __future__ import annotations

import _thread
import ctypes
import errno
import os
import struct

from sandboxer.runner import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The same numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
# Moving files between folders: any domain forbids it unless a rule allows it, which needs Linux 5.19.
_REFER = 1 << 13


def kernel_separates_processes() -> bool:
    return processes.read("/proc/sys/kernel/yama/ptrace_scope").strip() not in (b"", b"0")


class Fence:
    def __init__(self) -> None:
        """Raises `OSError` if the kernel has no Landlock, or the engine refuses it."""
        self._syscall = ctypes.CDLL(None, use_errno=True).syscall
        self._ruleset = self._call(_CREATE_RULESET, struct.pack("=Q", _REFER), 8, 0)
        root = os.open("/", os.O_PATH)
        try:
            self._call(_ADD_RULE, self._ruleset, _PATH_BENEATH, struct.pack("=Qi", _REFER, root), 0)
        finally:
            os.close(root)

    def _call(self, *arguments: int | bytes) -> int:
        result: int = self._syscall(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), "Landlock failed")
        return result

    def around(self, spawn: Callable[[], int]) -> int:
        """Start a process in a new domain. A thread can never leave one, so each gets a thread."""
        results: list[int | Exception] = []
        running = _thread.allocate_lock()

        def enter_and_spawn() -> None:
            try:
                self._call(_RESTRICT_SELF, self._ruleset, 0)
                results.append(spawn())
            except Exception as error:
                results.append(error)
            finally:
                running.release()

        running.acquire()
        try:
            _thread.start_new_thread(enter_and_spawn, ())
        except RuntimeError as error:
            raise OSError(errno.EAGAIN, str(error)) from error
        running.acquire()
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]
