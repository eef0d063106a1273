"""A running pod: the runner's stream, the mirror of its mounts, and the watch on its network."""

import importlib.util
import marshal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sandboxer.errors import SandboxError
from sandboxer.runner import frames
from sandboxer.sandbox.backends.base import SEND_SECONDS, OutOfMemory
from sandboxer.sandbox.backends.kubernetes import keeper
from sandboxer.sandbox.backends.kubernetes.attachment import Attachment
from sandboxer.sandbox.backends.kubernetes.cluster import Cluster
from sandboxer.sandbox.backends.kubernetes.files import Link
from sandboxer.sandbox.backends.kubernetes.isolation import Probe, Witness
from sandboxer.sandbox.backends.kubernetes.layout import Place
from sandboxer.sandbox.backends.kubernetes.manifest import FILES, HOOKS
from sandboxer.sandbox.backends.kubernetes.mirror import Mirror
from sandboxer.sandbox.spec import HOME, USER_NAME

WATCH_SECONDS = 10.0
# The keeper may have gigabytes to hash before it reads on, or answers.
_KEEPER_SECONDS = 120.0
_POST_MORTEM_SECONDS = 5
_LOADER = f"""
import sys
modules, polled = arguments
if sys.version_info < (3, 11):
    sys.exit("SANDBOXER_IMAGE needs Python 3.11 or later")
for name, source in modules:
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        module = sys.modules.setdefault(".".join(parts[:depth]), type(sys)(".".join(parts[:depth])))
    exec(compile(source, name, "exec"), vars(module))
del arguments, modules
module.main(os.environ["{frames.VEIL_KEY}"].encode(), polled)
"""


@cache
def _keeper_greeting(polled: bool) -> bytes:
    polled = polled or not importlib.util.find_spec("inotify_simple")
    sources = []
    for name in keeper.MODULES if polled else ("inotify_simple", *keeper.MODULES):
        found: Any = importlib.util.find_spec(name)
        sources.append((name, found.loader.get_source(name)))
    body = marshal.dumps((_LOADER, sources, polled), 4)
    return frames.NUMBER.pack(len(body)) + body


class Pod:
    def __init__(self, cluster: Cluster, name: str, image: str, witnesses: list[Witness]) -> None:
        self.name = name
        self.image: str | None = image
        self._cluster, self._witnesses = cluster, witnesses
        self._streams: list[Attachment] = []
        self._mirror: Mirror | None = None
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._fault: SandboxError | None = None

    def fill(self, places: list[Place], uid: int, node: str, staging: Path, polled: bool) -> None:
        """Show that the pod is cut off, and only then send its files and attach to its runner."""
        accounts = {
            "/etc/passwd": f"{USER_NAME}:x:{uid}:{uid}::{HOME}:/bin/sh\n".encode(),
            "/etc/group": f"{USER_NAME}:x:{uid}:\n".encode(),
        }
        self._files = self._attach(FILES, _KEEPER_SECONDS)
        link = Link(self._files.send, self._files.wait_and_receive)
        self._mirror = Mirror(link, staging, accounts)
        with self._keeper() as mirror:
            self._files.send_key()
            self._files.send(_keeper_greeting(polled))
            self.probe = Probe(link, self._witnesses, node)
            self.probe.await_isolation()
            for place in places:
                if place.mount.source:
                    mirror.add(place)
            mirror.carry_in()
            self._runner = self._attach(HOOKS, SEND_SECONDS)
            self._runner.send_key()

    def _attach(self, container: str, patience: float) -> Attachment:
        self._streams.append(Attachment(self._cluster.attach(self.name, container), patience))
        return self._streams[-1]

    def watch(self, background: bool) -> None:
        """Until the pod ends: a cluster may begin to leak, and a load balancer drops idle streams."""
        while not self._ended.wait(WATCH_SECONDS):
            try:
                with self._keeper() as mirror:
                    self.probe.repeat()
                    if background:
                        mirror.carry_out()
                with suppress(OSError):
                    self._runner.send(b"")
            except SandboxError as fault:
                self.condemn(fault)
                return

    def condemn(self, fault: SandboxError) -> None:
        """End its runs, which then give this cause."""
        self._fault = self._fault or fault
        self._runner.interrupt()

    @contextmanager
    def _keeper(self) -> Iterator[Mirror]:
        with self._lock:
            if self._fault or not self._mirror:
                raise self._fault or SandboxError(f"The sandbox's pod {self.name} has ended.")
            try:
                with self._explaining():
                    yield self._mirror
            except SandboxError as fault:
                # The exchange broke off half way, so a run that waits for the lock would get stale files.
                self._fault = fault
                raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (frames.ProtocolError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise SandboxError(f"The sandbox broke the protocol ({error}) and was destroyed.") from error
        except (EOFError, OSError, OverflowError, RecursionError) as error:
            cause = self._files.complaint.strip().rpartition("\n")[2] or str(error) or "its stream ended"
            raise SandboxError(f"Files can't be carried to or from the pod {self.name}: {cause}.") from error

    @property
    def spent(self) -> bool:
        return bool((mirror := self._mirror) and mirror.mounts_moved)

    def carry_in(self) -> None:
        with self._keeper() as mirror:
            mirror.carry_in()

    def carry_out(self) -> None:
        with self._keeper() as mirror:
            mirror.carry_out()

    def fileno(self) -> int:
        return self._runner.fileno()

    def send(self, data: bytes) -> None:
        if data:
            self._runner.send(data)

    def receive(self) -> bytes:
        return self._runner.receive()

    def cause_of_end(self) -> SandboxError | None:
        if self._fault:
            return self._fault
        with suppress(SandboxError):
            for pod in self._cluster.states(self.name, _POST_MORTEM_SECONDS):
                if not pod or "deletionTimestamp" in pod["metadata"]:
                    return SandboxError(f"The sandbox's pod {self.name} was deleted while the hook ran.")
                if said := pod["status"].get("message"):
                    return SandboxError(f"The sandbox's pod {self.name} was evicted: {said}")
                states = {it["name"]: it["state"] for it in pod["status"].get("containerStatuses", ())}
                if ended := states.get(HOOKS, {}).get("terminated"):
                    # In a pod, the kernel kills the whole container, or may pick the runner.
                    starved = (ended.get("reason"), ended["exitCode"]) == ("OOMKilled", 137)
                    return OutOfMemory("The sandbox ran out of memory.") if starved else None
        return None

    def complaint(self) -> str:
        return self._runner.complaint or f"the stream to its pod {self.name} broke"

    def destroy(self) -> None:
        if self._ended.is_set():
            return
        self._ended.set()
        for stream in self._streams:
            stream.interrupt()
        with self._lock:
            for stream in self._streams:
                stream.close()
            if self._mirror:
                self._mirror.close()
            self._mirror = None
        # Its containers have ended with their streams, so if this fails the next sweep removes it.
        with suppress(SandboxError):
            self._cluster.delete(self.name)
