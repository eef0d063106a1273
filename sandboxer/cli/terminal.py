"""The caller of a command: its directory, environment and streams.

The daemon runs commands for many callers at once, so no command may use `print`, `sys.stdin`,
`os.environ` or the process's directory. Each starts with `terminal = current()`.
"""

import json
import os
import select
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pydantic_core
import typer

from sandboxer.cancellation import Cancellation
from sandboxer.errors import InputError, SandboxError
from sandboxer.outcome import Notice
from sandboxer.remote.login import find_login
from sandboxer.settings import Settings
from sandboxer.sources.files import as_project, find_project
from sandboxer.text import one_line, printable

if TYPE_CHECKING:
    from sandboxer.dispatch import Call, Dispatcher
    from sandboxer.remote.service import RemoteService
    from sandboxer.service.interface import Service
    from sandboxer.service.local import LocalService
    from sandboxer.store import Store

ProjectOption = Annotated[
    str | None,
    typer.Option("--project", metavar="DIR", help="Default: the nearest folder with hook files or .git."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask for confirmation.")]

_CURRENT: ContextVar["Terminal"] = ContextVar("terminal")


def current() -> "Terminal":
    return _CURRENT.get()


class Terminal:
    def __init__(
        self,
        environ: Mapping[str, str],
        cwd: str,
        streams: Sequence[int] = (0, 1, 2),
        dispatcher: "Dispatcher | None" = None,
        lost: str | None = None,
    ) -> None:
        """`lost` says how a daemon failed this same command, which then must not run any hook again."""
        self._lost = lost
        self.settings = Settings(environ, cwd, self.progress)
        self.stdin, self.stdout, self.stderr = streams
        self.cancellation = Cancellation()
        self._resources = ExitStack()
        self._shared = dispatcher
        self.in_daemon = dispatcher is not None

    def __enter__(self) -> "Terminal":
        self._resources.callback(_CURRENT.reset, _CURRENT.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @cached_property
    def store(self) -> "Store":
        if self._shared:
            return self._shared.store
        from sandboxer.store import Store

        store = Store(self.settings)
        self._resources.callback(store.close)
        return store

    def _check_not_lost(self) -> None:
        if self._lost:
            raise SandboxError(self._lost, "Try again; the next command starts a new one.")

    @cached_property
    def dispatcher(self) -> "Dispatcher":
        """The daemon's, or else one that lasts as long as this command."""
        self._check_not_lost()
        if self._shared:
            return self._shared
        from sandboxer.dispatch import Dispatcher

        dispatcher = Dispatcher(self.store, self.settings)
        self._resources.callback(dispatcher.close)
        return dispatcher

    @cached_property
    def _local(self) -> "LocalService":
        from sandboxer.service.local import LocalService

        return LocalService(self.store, lambda: self.dispatcher)

    @cached_property
    def remote(self) -> "RemoteService | None":
        """The team server that the caller uses, if any."""
        if not (login := find_login(self.settings)):
            return None
        from sandboxer.remote.kept import kept_service
        from sandboxer.remote.service import RemoteService

        if self.in_daemon:
            return kept_service(login, self.settings)
        return self._resources.enter_context(closing(RemoteService(login, self.settings)))

    @property
    def service(self) -> "Service":
        self._check_not_lost()
        return self.remote or self._local

    @property
    def team(self) -> "RemoteService":
        if not self.remote:
            raise InputError("This needs a team server.", "sandboxer login URL")
        return self.remote

    def call(self, project: str | None) -> "Call":
        from sandboxer.dispatch import Call

        return Call(self.project(project), self.settings, self.cancellation)

    def project(self, option: str | None) -> Path | None:
        settings = self.settings
        return find_project(settings.cwd, settings) if option is None else as_project(option, settings)

    def required_project(self, option: str | None) -> Path:
        if project := self.project(option):
            return project
        raise InputError(
            f"{option or self.settings.cwd} is in no project: home and the folders above it never are one, "
            "and a project has hook files or .git.",
            "Run this in a project, or name one with --project.",
        )

    def read_stdin(self, limit: int) -> bytes:
        chunks: list[bytes] = []
        total = 0
        while chunk := self._read(2**20):
            chunks.append(chunk)
            if (total := total + len(chunk)) > limit:
                raise InputError(f"Standard input has more than {limit:,} bytes, which is the limit.")
        return b"".join(chunks)

    def _read(self, count: int) -> bytes:
        # A caller who has hung up must not have their next keystrokes taken.
        waiting = select.poll()
        waiting.register(self.stdin, select.POLLIN)
        while not waiting.poll(100):
            self.cancellation.check()
        return os.read(self.stdin, count)

    @property
    def interactive(self) -> bool:
        return os.isatty(self.stdin)

    def confirm(self, question: str, *, yes: bool) -> bool:
        if yes:
            return True
        self.write(self.stderr, printable(f"{question} [y/N] ").encode())
        answer = b""
        while (character := self._read(1)) not in (b"", b"\n") and len(answer) < 100:
            answer += character
        if not answer and not character:
            self.warn("")
            raise InputError("This needs a confirmation, and no one is there to give it.", "Pass --yes.")
        return answer.strip().lower() in (b"y", b"yes")

    @staticmethod
    def write(stream: int, data: bytes) -> None:
        """Bytes as they are: never for a hook's or a user's text on its way to a terminal."""
        with suppress(BrokenPipeError):
            view = memoryview(data)
            while view:
                try:
                    view = view[os.write(stream, view) :]
                except BlockingIOError:
                    waiting = select.poll()
                    waiting.register(stream, select.POLLOUT)
                    waiting.poll()

    def say(self, text: str) -> None:
        self.write(self.stdout, f"{printable(text)}\n".encode())

    def warn(self, text: str) -> None:
        self.write(self.stderr, f"{printable(text)}\n".encode())

    def progress(self, line: str) -> None:
        if not self.cancellation.requested:
            self.warn(f"  {one_line(line, 110)}")

    def notice(self, notice: Notice) -> None:
        self.warn(
            f"notice ({notice.source}): {notice.text}" + (f"\n  fix: {notice.fix}" if notice.fix else "")
        )

    def json(self, value: object) -> None:
        """ASCII only, so that no control or invisible character reaches a terminal."""
        plain = pydantic_core.to_jsonable_python(value, inf_nan_mode="null")
        text = json.dumps(plain, indent=2 if os.isatty(self.stdout) else None)
        self.write(self.stdout, f"{text}\n".encode())

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], width: int = 70) -> None:
        """Aligned columns, one line a row; cells are cut at `width`."""
        from rich.cells import cell_len

        cells = [
            [one_line(printable("" if cell is None else str(cell)), width) for cell in row] for row in rows
        ]
        lines = [[heading.upper() for heading in headings], *cells]
        widths = [max(cell_len(line[column]) for line in lines) for column in range(len(headings))]
        padded = (
            [cell + " " * (widths[i] - cell_len(cell)) for i, cell in enumerate(line)] for line in lines
        )
        self.say("\n".join("  ".join(line).rstrip() for line in padded))
