"""Reading one commit of a repository. Nothing is checked out, so no hook, filter or submodule is run."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sandboxer.cancellation import Cancellation
from sandboxer.errors import InputError
from sandboxer.plugins.fetch.download import MAX_DOWNLOAD_BYTES, MAX_DOWNLOAD_SECONDS, too_large
from sandboxer.plugins.fetch.locations import check_transport, shown
from sandboxer.plugins.fetch.writer import MAX_LINK_BYTES, TreeWriter
from sandboxer.settings import Settings

_REF = re.compile(r"\w[^\x00-\x20\x7f~^:?*\[\\]{0,254}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,40}")
_SETTINGS = ("core.hooksPath=/dev/null", "gc.auto=0", "maintenance.auto=false", "fetch.unpackLimit=1")
# The user's credentials, proxy and certificates apply, but not variables that point at their repository.
_USERS_OWN = ("GIT_SSH", "GIT_SSL", "GIT_CONFIG_", "GIT_ASKPASS", "GIT_EXEC_PATH", "GIT_HTTP")


class Repository:
    """A bare repository in a scratch folder."""

    def __init__(self, folder: Path, settings: Settings, cancellation: Cancellation) -> None:
        self._folder = folder
        self._cancellation = cancellation
        self._env = {
            name: value
            for name, value in settings.environ.items()
            if not name.startswith("GIT_") or name.startswith(_USERS_OWN)
        }
        self._env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:ssh:file"}

    def fetch(self, url: str, ref: str | None) -> str:
        """Returns the commit that `ref`, or else the default branch, stands for."""
        check_transport(url, git=True)
        if ref is not None and not _REF.fullmatch(ref):
            raise InputError(f"{ref[:200]!r} is not a branch, a tag or a commit.")
        if url.startswith("http://"):
            self._env["GIT_ALLOW_PROTOCOL"] = "http"
        self._folder.mkdir()
        self._run(url, "init", "--bare", "--quiet", "--template=")
        fetch, wanted = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules"), "FETCH_HEAD"
        try:
            self._run(url, *fetch, "--depth=1", "--", url, ref or "HEAD")
        except InputError:
            if not (ref and _SHORT_COMMIT.fullmatch(ref)):
                raise
            # No server finds an abbreviated commit, and some give out no commit by its id.
            self._run(url, *fetch, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
            wanted = ref
        return self._run(url, "rev-parse", "--verify", f"{wanted}^{{commit}}").strip()

    def export(self, commit: str, writer: TreeWriter) -> list[str]:
        """Write the commit's files. Returns the paths of its submodules, which are not fetched."""
        submodules = []
        with self._start("ls-tree", "-r", "-z", commit) as tree, self._start("cat-file", "--batch") as blobs:
            assert tree.stdout and blobs.stdin and blobs.stdout
            for line in _records(tree.stdout):
                self._cancellation.check()
                details, _, name = os.fsdecode(line).partition("\t")
                mode, kind, blob = details.split()
                if kind == "commit":
                    submodules.append(name)
                    writer.folder(name)
                else:
                    blobs.stdin.write(f"{blob}\n".encode())
                    blobs.stdin.flush()
                    _write_blob(blobs.stdout, name, mode, writer)
            if tree.wait():
                raise InputError(f"git can't list the files of {writer.label}.")
        writer.finish()
        return submodules

    @contextmanager
    def _start(self, *arguments: str, log: IO[bytes] | None = None) -> Iterator["subprocess.Popen[bytes]"]:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        try:
            process = subprocess.Popen(
                ["git", "--git-dir=.", *settings, *arguments],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL if log else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log or subprocess.DEVNULL,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise InputError(
                "git is not installed.", "Install it, or give the plugin as an archive."
            ) from error
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def _run(self, url: str, *arguments: str) -> str:
        deadline = time.monotonic() + MAX_DOWNLOAD_SECONDS
        with open(self._folder / "errors", "w+b") as log, self._start(*arguments, log=log) as process:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.1)
                    break
                self._cancellation.check()
                if self._bytes_on_disk() > MAX_DOWNLOAD_BYTES or time.monotonic() > deadline:
                    raise too_large(url)
            if process.returncode:
                log.seek(0)
                cause = shown(" ".join(log.read(1000).decode(errors="replace").split()))
                fix = "Check the address and the ref. git must be able to fetch it without asking a question."
                raise InputError(f"{shown(url)} can't be fetched: {cause}", fix)
        return output.decode()

    def _bytes_on_disk(self) -> int:
        total = 0
        for path in (self._folder / "errors", *self._folder.glob("objects/pack/*")):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total


def _records(stream: IO[bytes]) -> Iterator[bytes]:
    """One at a time, since a tiny repository can list billions of files."""
    rest = b""
    while chunk := stream.read(2**16):
        *complete, rest = (rest + chunk).split(b"\0")
        yield from complete


def _write_blob(stream: IO[bytes], name: str, mode: str, writer: TreeWriter) -> None:
    header = stream.readline().split()
    if len(header) != 3:
        raise writer.refusal(name, "is missing from the repository")
    length = int(header[2])
    if mode == "120000":
        writer.link(name, os.fsdecode(stream.read(min(length, MAX_LINK_BYTES))))
    else:
        writer.file(name, stream, executable=mode == "100755", length=length)
    stream.read(1)
