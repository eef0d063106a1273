"""`AsyncSandboxer` and its `AsyncSession`."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Any, Self, TypeVar

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch.handlers import Evaluator
from sandboxer.library.box import Sandboxer, Session, to_stderr
from sandboxer.outcome import Outcome
from sandboxer.request import Api
from sandboxer.store.runs import LoggedRun

_Result = TypeVar("_Result")

# The loop's own executor has few threads, and each event holds one while its hooks run.
_waiters = ThreadPoolExecutor(1024, "event")


async def in_thread(work: Callable[[Cancellation], _Result]) -> _Result:
    """Run blocking work off the event loop. Cancelling the task ends the hooks that it started."""
    import asyncio

    cancellation = Cancellation()
    try:
        return await asyncio.get_running_loop().run_in_executor(_waiters, work, cancellation)
    except asyncio.CancelledError:
        cancellation.cancel()
        raise


class AsyncSandboxer:
    """`Sandboxer` for asyncio, with the same arguments and methods."""

    def __init__(
        self,
        project: str | os.PathLike[str] | None = None,
        *,
        server: str | None = None,
        token: str | None = None,
        evaluator: Evaluator | None = None,
        environ: Mapping[str, str] | None = None,
        progress: Callable[[str], None] = to_stderr,
    ) -> None:
        self._box = Sandboxer(
            project, server=server, token=token, evaluator=evaluator, environ=environ, progress=progress
        )
        self.project = self._box.project

    async def fire(self, event: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        return await in_thread(lambda cancellation: self._box._fire(event, payload, cancellation))

    def session(self, id: str, *, on_outcome: Callable[[Outcome], None] | None = None) -> "AsyncSession":
        """`on_outcome` is called on a worker thread."""
        return AsyncSession(self._box.session(id, on_outcome=on_outcome))

    async def runs(self, limit: int = 20) -> list[LoggedRun]:
        return await in_thread(lambda _: self._box.runs(limit))

    async def close(self) -> None:
        await in_thread(lambda _: self._box.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        await self.close()


class AsyncSession:
    """`Session` for asyncio."""

    def __init__(self, session: Session) -> None:
        self.id = session.id
        self._session = session

    async def fire(self, event: str, payload: Mapping[str, Any] | None = None) -> Outcome:
        return await in_thread(lambda cancellation: self._session._fire(event, payload, cancellation))

    async def prepare(
        self, request: Mapping[str, Any], api: Api, *, agent_id: str | None = None
    ) -> dict[str, Any]:
        return await in_thread(
            lambda cancellation: self._session._prepare(request, api, agent_id, cancellation)
        )
