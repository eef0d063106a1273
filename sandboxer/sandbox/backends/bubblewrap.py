"""Sandboxes made of Linux namespaces by bubblewrap, with the host's own programs and no image."""

import hashlib
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from sandboxer.errors import SandboxError
from sandboxer.sandbox.backends import seccomp, toolchains
from sandboxer.sandbox.backends.base import RUNNER_ARGUMENTS, SEND_SECONDS, receive_plain, send_plain
from sandboxer.sandbox.backends.cgroups import Cgroups, Confinement
from sandboxer.sandbox.spec import TEMP, Spec
from sandboxer.settings import Settings

_ISOLATION = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-net",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--cap-drop",
    "ALL",
    "--as-pid-1",
    "--hostname",
    "sandbox",
    "--chdir",
    "/",
]
_KERNEL_SETTINGS = (
    "sys",
    "sysrq-trigger",
    "irq",
    "bus",
    "fs",
    "acpi",
    "scsi",
    "driver",
    "mtrr",
    "dynamic_debug",
)
_KERNEL_SECRETS = ("kcore", "keys", "timer_list", "kpagecount", "kpageflags", "kpagecgroup", "vmallocinfo")
_RESTRICTED = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

# AppArmor's own profile. An `unconfined` one would lift the restriction for every program on the host.
_APPARMOR_ADVICE = """Install Ubuntu's AppArmor profile for /usr/bin/bwrap. It lets bubblewrap make
namespaces, and gives the programs in them no capabilities:

sudo apt install bubblewrap apparmor-profiles
sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
sudo apparmor_parser --replace /etc/apparmor.d/bwrap-userns-restrict
"""


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, settings: Settings) -> None:
        self._search_path = settings.environ.get("PATH", os.defpath)
        self._home, self._user_home = settings.home, settings.user_home
        self._cgroups = Cgroups(settings.environ)

    @cached_property
    def program(self) -> str:
        if sys.platform != "linux":
            raise SandboxError("bubblewrap works only on Linux.", "Install Docker.")
        # A project's own folders on PATH (node_modules/.bin, .venv/bin) must not supply what contains it.
        folders = [folder for folder in self._search_path.split(":") if _holds_no_project_code(folder)]
        if found := shutil.which("bwrap", path=":".join(folders)):
            return found
        raise SandboxError(
            "bubblewrap is not installed.", "Install it, as with `sudo apt install bubblewrap`."
        )

    @cached_property
    def _can_size_tmpfs(self) -> bool:
        """bubblewrap 0.6, which Ubuntu 22.04 has, can't."""
        return "--size" in self._ask("--help").stdout

    def _ask(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        command = [self.program, *arguments]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env={}, timeout=10
        )

    def check(self) -> str:
        trial = self._ask(*_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":")
        if trial.returncode:
            fix = "Let your user create user namespaces, or install Docker."
            if apparmor_advice():
                fix = "User namespaces are restricted here: `sandboxer doctor` shows how to allow them."
            raise SandboxError(f"bubblewrap can't make a sandbox here ({trial.stderr.strip()}).", fix)
        return self._ask("--version").stdout.strip()

    def prepare(self, image: str | None, progress: Callable[[str], None]) -> None:
        pass

    def start(self, spec: Spec, progress: Callable[[str], None]) -> "Namespace":
        search_path, shown = toolchains.borrowed(spec.search_path, self._user_home, spec.project)
        options = [*_ISOLATION, "--clearenv", "--setenv", "PATH", search_path, "--setenv", "LANG", "C.UTF-8"]
        options += [*_system(), *self._scratch(spec), *_mounts(spec, shown)]
        if os.getuid() == 0:
            owner = hashlib.sha256(repr((spec.project, spec.source)).encode()).hexdigest()[:16]
            options += _own_devices(self._home / "devices" / owner)
        confinement = self._cgroups.confine(spec.resources)
        for controller, folder in confinement.folders.items():
            options += ["--ro-bind", str(folder), f"/sys/fs/cgroup/{controller}"]
        try:
            return Namespace(self.program, options, confinement)
        except OSError as error:
            confinement.release()
            raise SandboxError(f"bubblewrap could not be started: {error}.") from error

    def _scratch(self, spec: Spec) -> Iterator[str]:
        for folder in (TEMP, "/dev/shm"):
            if self._can_size_tmpfs:
                yield from ("--size", str(spec.resources.temp))
            yield from ("--perms", "1777", "--tmpfs", folder)

    def close(self) -> None:
        pass


def apparmor_advice() -> str | None:
    """How to let bubblewrap work on a system that restricts user namespaces, as Ubuntu 24.04 does."""
    with suppress(OSError), open(_RESTRICTED) as switch:
        if switch.read().strip() == "1":
            return _APPARMOR_ADVICE
    return None


def _holds_no_project_code(folder: str) -> bool:
    in_environment = "node_modules" in folder or os.path.exists(f"{folder}/../pyvenv.cfg")
    return os.path.isabs(folder) and not in_environment


def _system() -> Iterator[str]:
    for folder in toolchains.SYSTEM_FOLDERS:
        if os.path.islink(folder):
            yield from ("--symlink", os.readlink(folder), folder)
        else:
            yield from ("--ro-bind-try", folder, folder)
    for path in toolchains.system_settings():
        if os.path.exists(path):
            yield from ("--ro-bind", path, path)
    yield from ("--proc", "/proc", "--dev", "/dev")
    # The kernel lets uid 0 write its settings with no capability at all. Docker covers the same paths.
    for name in _KERNEL_SETTINGS:
        yield from ("--ro-bind-try", f"/proc/{name}", f"/proc/{name}")
    for name in _KERNEL_SECRETS:
        if os.path.exists(f"/proc/{name}"):
            yield from ("--ro-bind", os.devnull, f"/proc/{name}")


def _own_devices(folder: Path) -> Iterator[str]:
    """bubblewrap mounts the host's device files, whose modes a hook could change if its user owns them."""
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform != "linux" or os.statvfs(folder).f_flag & os.ST_NODEV:
        return
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        with suppress(OSError):
            draft = folder / os.urandom(8).hex()
            os.mknod(draft, stat.S_IFCHR | 0o600, os.stat(f"/dev/{name}").st_rdev)
            draft.rename(folder / name)
            yield from ("--dev-bind", str(folder / name), f"/dev/{name}")


def _mounts(spec: Spec, shown: tuple[str, ...]) -> Iterator[str]:
    for path in shown:
        yield from ("--ro-bind-try", path, path)
    for mount in spec.ordered_mounts():
        if mount.source is None:
            yield from ("--tmpfs", mount.target)
        else:
            yield from ("--bind" if mount.writable else "--ro-bind", mount.source, mount.target)
    for mount in spec.mounts:
        if mount.source is None:
            yield from ("--remount-ro", mount.target)


def _nameless_file(content: bytes, stack: ExitStack) -> int:
    """Not `os.memfd_create`, which Pythons that were built for an old glibc, such as conda's, lack."""
    fd = stack.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
    os.pwrite(fd, content, 0)
    return fd


class Namespace:
    image: str | None = None

    def __init__(self, program: str, options: list[str], confinement: Confinement) -> None:
        self._confinement = confinement
        self._stream, theirs = socket.socketpair()
        self._stream.settimeout(SEND_SECONDS)
        with theirs, ExitStack() as stack:
            passed = []
            if system_calls := seccomp.program(os.uname().machine, has_cgroup=bool(confinement.launcher)):
                passed.append(_nameless_file(system_calls, stack))
                options = [*options, "--seccomp", str(passed[0])]
            # Through a file, so that other users can't read the project's paths in the process list.
            passed.append(_nameless_file(b"".join(os.fsencode(option) + b"\0" for option in options), stack))
            command = [program, "--args", str(passed[-1]), "--remount-ro", "/dev", "--remount-ro", "/"]
            # Not --die-with-parent, which follows the starting thread: the runner exits when the stream ends.
            self._process = subprocess.Popen(
                [*confinement.launcher, *command, toolchains.python(), *RUNNER_ARGUMENTS],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                pass_fds=passed,
                env=confinement.environ,
                cwd="/",
                start_new_session=True,
            )
        self.name = f"pid {self._process.pid}"

    def fileno(self) -> int:
        return self._stream.fileno()

    def send(self, data: bytes) -> None:
        send_plain(self._stream, data)

    def receive(self) -> bytes:
        return receive_plain(self._stream)

    def complaint(self) -> str:
        assert self._process.stderr
        os.set_blocking(self._process.stderr.fileno(), False)
        return (self._process.stderr.read(2000) or b"").decode(errors="replace")

    def destroy(self) -> None:
        if self._process.returncode is None:
            # The runner is in this group, and the kernel ends the whole sandbox with it.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        assert self._process.stderr
        self._process.stderr.close()
        self._stream.close()
        self._confinement.release()
