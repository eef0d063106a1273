"""Sandboxes as containers of a Docker engine, or of Podman through its Docker API."""

import fcntl
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import docker
from docker.errors import APIError, NotFound

from sandboxer import locations
from sandboxer.errors import SandboxError, Transient
from sandboxer.mount import Mount
from sandboxer.runner.frames import SUPPORT
from sandboxer.sandbox import image as images
from sandboxer.sandbox.backends import runtimes
from sandboxer.sandbox.backends.base import is_alive
from sandboxer.sandbox.backends.container import ARGUMENTS, ENGINE_FAULTS, Container, remove, shortcut
from sandboxer.sandbox.backends.container_config import Engine, container_config
from sandboxer.sandbox.bootstrap import building, support_mounts
from sandboxer.sandbox.spec import Resources, Spec
from sandboxer.settings import Settings

_API_SECONDS = 20
_BORROWED = "/sandboxer/python"
_NO_PYTHON = re.compile(r"python3.{0,40}not found")


class Docker:
    name = "docker"

    def __init__(self, settings: Settings) -> None:
        self._environ = dict(settings.environ)
        self._home = settings.home
        self._connecting = threading.Lock()
        self._client: Any = None
        self._without_python: set[str] = set()
        self._engine = Engine({})
        self._read_only_holds = False
        # Containers that the engine was not there to remove. With `live-restore` they outlast its restart.
        self._abandoned: set[str] = set()

    @property
    def _api(self) -> Any:
        with self._connecting:
            if self._client is None:
                self._client = self._connect()
            return self._client.api

    @cached_property
    def endpoint(self) -> str:
        if host := self._environ.get("DOCKER_HOST"):
            return host
        context = docker.ContextAPI.get_context(self._environ.get("DOCKER_CONTEXT"))
        return str(context.Host if context else "unix:///var/run/docker.sock").replace("http+unix", "unix")

    def _connect(self) -> Any:
        address = urlsplit(self.endpoint)
        if address.scheme != "unix" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise SandboxError(
                f"The Docker engine at {self.endpoint} is on another machine, which can't mount your files.",
                "Point DOCKER_HOST at a local engine.",
            )
        environment = {**self._environ, "DOCKER_HOST": self.endpoint}
        client = docker.from_env(environment=environment, timeout=_API_SECONDS, max_pool_size=32)
        # The SDK would keep an idle connection for each URL, and so three for each container.
        client.api.headers["Connection"] = "close"
        is_podman = any("Podman" in it["Name"] for it in client.version().get("Components") or ())
        self._engine = Engine(client.info(), is_podman, self._environ.get("SANDBOXER_RUNTIME"))
        self._reclaim(client.api)
        return client

    def _reclaim(self, api: Any) -> None:
        """Remove containers whose owner was killed before they started, or while they were paused."""
        for container in api.containers(all=True, filters={"label": f"sandboxer.home={self._home}"}):
            if not is_alive(int(container["Labels"]["sandboxer.pid"])):
                remove(api, container["Id"])
        for stream in self._home.glob("stream-[0-9]*-*"):
            if not is_alive(int(stream.name.split("-")[1])):
                stream.unlink(missing_ok=True)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            raise Transient(f"Docker could not start the sandbox: {error.explanation}") from error
        except ENGINE_FAULTS as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> SandboxError:
        # The SDK wraps the cause several layers deep, and keeps only its text throughout.
        text = repr(error)
        if "PermissionError" in text or "Permission denied" in text:
            return SandboxError(
                f"You have no permission to use the Docker socket {self.endpoint}.",
                "Join the socket's group (`sudo usermod -aG docker $USER`, then log in again), "
                "or set SANDBOXER_BACKEND=bubblewrap.",
            )
        start = "Start Docker, or set SANDBOXER_BACKEND=bubblewrap."
        if "FileNotFoundError" in text:
            return SandboxError(f"There is no Docker socket at {self.endpoint}.", start)
        if "ConnectionRefusedError" in text or "Connection refused" in text:
            return SandboxError(f"No Docker engine is running at {self.endpoint}.", start)
        return SandboxError(f"The Docker engine at {self.endpoint} does not answer: {error}.", start)

    def check(self) -> str:
        with self._translated():
            version = self._api.version()
        product = "Podman" if self._engine.is_podman else "Docker"
        runtime = self._engine.runtime
        return f"{product} {version['Version']} at {self.endpoint}" + (
            f", runtime {runtime}" if runtime else ""
        )

    def has_image(self, name: str) -> bool:
        with self._translated():
            try:
                self._api.inspect_image(name)
            except NotFound:
                return False
        return True

    def prepare(self, image: str | None, progress: Callable[[str], None]) -> None:
        if self.has_image(image or images.default_tag()):
            return
        if image:
            raise SandboxError(
                f"The Docker engine has no image named {image}.",
                f"Run `docker pull {image}`, or choose another image.",
            )
        self.build(progress, only_if_missing=True)

    def build(
        self,
        progress: Callable[[str], None],
        *,
        node_version: str | None = None,
        only_if_missing: bool = False,
    ) -> str:
        tag = images.default_tag()
        locations.make_private(self._home)
        progress(f"Building the default image, {tag}. This happens once, and takes a minute or two.")
        with self._translated(), open(self._home / "image.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if only_if_missing and self.has_image(tag):
                return tag
            steps = self._api.build(
                fileobj=images.build_context(self._environ),
                custom_context=True,
                tag=tag,
                buildargs={"NODE_VERSION": node_version} if node_version else {},
                # An engine that runs with no bridge gives build steps no network otherwise.
                network_mode=None if self._api.networks(filters={"driver": "bridge"}) else "host",
                rm=True,
                forcerm=True,
                decode=True,
            )
            images.follow_build(steps, progress)
        return tag

    def start(self, spec: Spec, progress: Callable[[str], None]) -> Container:
        image = spec.image or images.default_tag()
        with self._translated():
            if (runtime := self._runtime) not in runtimes.USUAL:
                runtimes.check_masks(runtime, spec)
                if not self._read_only_holds:
                    runtimes.check_read_only(runtime, self._home, partial(self._run_once, spec, image))
                    self._read_only_holds = True
            if image not in self._without_python:
                try:
                    return self._start_runner(spec, image, ("python3",))
                except APIError as error:
                    if not _NO_PYTHON.search(str(error.explanation)):
                        raise
                    self._without_python.add(image)
            mounts = (*spec.mounts, Mount(str(self._borrow_python(spec, progress)), _BORROWED))
            python = (f"{_BORROWED}/ld.so", "--library-path", f"{_BORROWED}/lib", f"{_BORROWED}/bin/python3")
            return self._start_runner(replace(spec, mounts=mounts), image, python)

    @property
    def _runtime(self) -> str:
        self._api  # noqa: B018 (connecting learns the engine's default)
        return str(self._engine.runtime or self._engine.info.get("DefaultRuntime"))

    def _start_runner(self, spec: Spec, image: str, python: tuple[str, ...]) -> Container:
        kernel = self._engine.info.get("KernelVersion")
        same_kernel = self._runtime in runtimes.USUAL and kernel == os.uname().release
        with shortcut(self._home, possible=same_kernel) as offered:
            container = self._launch(
                replace(spec, mounts=(*spec.mounts, *offered.mounts)), image, (*python, *ARGUMENTS)
            )
            try:
                container.choose_stream(offered)
            except BaseException:
                container.destroy()
                raise
        return container

    def _launch(self, spec: Spec, image: str, command: tuple[str, ...]) -> Container:
        api = self._api
        self._remove_abandoned()
        # Named here, so that it can be removed even if the engine's answer is lost.
        container = Container(api, f"sandboxer-{os.urandom(6).hex()}", image, self._abandoned.add)
        try:
            api.create_container_from_config(
                container_config(self._engine, self._home, spec, image, command), container.name
            )
            container.attach()
            api.start(container.name)
        except BaseException:
            container.destroy()
            raise
        return container

    def _remove_abandoned(self) -> None:
        for name in self._abandoned.copy():
            if not remove(self._client.api, name):
                return
            self._abandoned.discard(name)

    def _run_once(self, spec: Spec, image: str, mount: Mount, command: tuple[str, ...]) -> str:
        """Run a command of our own on the way to starting `spec`. Returns its standard error."""
        mounts = (*support_mounts(self._home), mount)
        container = self._launch(
            Spec(spec.project, spec.source, mounts, Resources(2**30, 1, 64, 2**20)), image, command
        )
        try:
            with suppress(EOFError):
                while True:
                    container.receive()
        finally:
            container.destroy()
        return container.complaint()

    def _borrow_python(self, spec: Spec, progress: Callable[[str], None]) -> Path:
        """A self-contained copy of the default image's Python, for the runner in an image with none."""
        folder = self._home / "python" / images.default_tag().partition(":")[2]
        if folder.exists():
            return folder
        self.prepare(None, progress)
        with building(folder) as draft:
            command = ("python3", "-I", f"{SUPPORT}/borrow_python.py", _BORROWED)
            said = self._run_once(spec, images.default_tag(), Mount(str(draft), _BORROWED, True), command)
            if not (draft / "ld.so").exists() or said:
                raise SandboxError(f"Python could not be copied out of the default image: {said}")
        return folder

    def close(self) -> None:
        if self._client:
            self._remove_abandoned()
            self._client.close()
