"""Reading which limits the kernel enforces here, and enforcing the rest by watching.

Backends mount the sandbox's own cgroup at /sys/fs/cgroup, in either version's layout.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import resource
import time

from sandboxer.runner import processes

_CGROUP = "/sys/fs/cgroup/"
_TICKS = os.sysconf("SC_CLK_TCK")
# As much as the kernel's own CPU limit lets a sandbox use in one burst.
_CPU_PERIOD = 0.1
_LARGEST_FILE = 2 * 2**30


def _number(*names: str) -> int | None:
    for name in names:
        words = processes.read(_CGROUP + name).split()
        if words and words[0].isdigit():
            return int(words[0])
    return None


class _Counter:
    """A cgroup's count of the times that a limit was hit."""

    def __init__(self, key: bytes, *names: str) -> None:
        self._key = key
        path = next((_CGROUP + name for name in names if os.access(_CGROUP + name, os.R_OK)), None)
        self._fd = os.open(path, os.O_RDONLY) if path else None
        self.count = 0

    def update(self) -> int:
        if self._fd is not None:
            words = os.pread(self._fd, 512, 0).split()
            if self._key in words:
                self.count = int(words[words.index(self._key) + 1])
        return self.count


class Limits:
    def __init__(self, memory: int, cpus: float, process_count: int) -> None:
        self.memory, self.cpus, self.processes = memory, cpus, process_count
        self.kernel_memory = (_number("memory.max", "memory/memory.limit_in_bytes") or 2**63) <= memory
        self.kernel_processes = (_number("pids.max", "pids/pids.max") or 2**63) <= process_count
        quota = _number("cpu.max", "cpu/cpu.cfs_quota_us") or 2**63
        self.kernel_cpu = quota <= cpus * _CPU_PERIOD * 1e6 + 1 or cpus >= (os.cpu_count() or 1)
        self.oom_kills = _Counter(b"oom_kill", "memory.events", "memory/memory.oom_control")
        self.refused_forks = _Counter(b"max", "pids.events", "pids/pids.events")
        self._cpu_used = self._cpu_debt = 0.0
        self._cpu_checked = time.monotonic()
        self._stopped = False
        _lower(resource.RLIMIT_CORE, 0)
        _lower(resource.RLIMIT_FSIZE, _LARGEST_FILE)
        if not self.kernel_processes and _counts_own_processes():
            _lower(resource.RLIMIT_NPROC, process_count)

    @property
    def watched(self) -> bool:
        return not (self.kernel_memory and self.kernel_cpu and self.kernel_processes)

    def enforce(self, usage: Usage) -> tuple[str, int] | None:
        """Slow the sandbox if need be. Returns the limit that it has passed, and the process to blame."""
        if not self.kernel_cpu:
            self._throttle(usage.cpu)
        if not self.kernel_memory and usage.by_memory and usage.memory > self.memory:
            return "memory", max(usage.by_memory)[1]
        if not self.kernel_processes and usage.threads > self.processes:
            return "processes", max(pid for _, pid in usage.by_memory)
        return None

    def _throttle(self, used: float) -> None:
        now = time.monotonic()
        spent = max(0.0, used - self._cpu_used) - (now - self._cpu_checked) * self.cpus
        self._cpu_debt = max(self._cpu_debt + spent, -self.cpus * _CPU_PERIOD)
        self._cpu_used, self._cpu_checked = used, now
        if self._cpu_debt > 0:
            self._stopped = True
            processes.send_signal(-1, _signal.SIGSTOP)
        else:
            self.release()

    def release(self) -> None:
        if self._stopped:
            self._stopped = False
            processes.send_signal(-1, _signal.SIGCONT)


class Usage:
    """What the sandbox's processes hold now."""

    def __init__(self) -> None:
        ended = os.times()
        self.cpu = ended.children_user + ended.children_system
        self.threads = 1
        self.by_memory: list[tuple[int, int]] = []
        for pid in processes.others():
            times = processes.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:15]
            self.cpu += sum(map(int, times)) / _TICKS
            status = processes.read(f"/proc/{pid}/status")
            self.threads += _field(status, b"Threads")
            # gVisor reports only the total.
            kinds = (b"RssAnon", b"RssShmem", b"VmSwap") if b"\nRssAnon:" in status else (b"VmRSS",)
            self.by_memory.append((sum(_field(status, kind) for kind in kinds) * 1024, pid))
        self.memory = sum(size for size, _ in self.by_memory)


def _field(status: bytes, name: bytes) -> int:
    return int((status.partition(b"\n" + name + b":")[2].split(None, 1) or [b"0"])[0])


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    if hard == resource.RLIM_INFINITY or value < hard:
        resource.setrlimit(limit, (value, value))


def _counts_own_processes() -> bool:
    """RLIMIT_NPROC counts all of a user's processes, unless in a user namespace on Linux 5.14 or later."""
    major, minor = (int("".join(filter(str.isdigit, part[:2]))) for part in os.uname().release.split(".")[:2])
    return (major, minor) >= (5, 14) and processes.read("/proc/self/uid_map").split()[2:] == [b"1"]
