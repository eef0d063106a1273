"""Running a request's hooks once, however often it is sent and whichever replica gets it."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import Response

from sandboxer.cancellation import Cancellation
from sandboxer.errors import Cancelled, StoreError
from sandboxer.server.errors import Refusal, as_json
from sandboxer.store.requests import Requests
from sandboxer.team.wire import PATIENCE_SECONDS, Answer, Problem
from sandboxer.text import redacted

_POLL_SECONDS = 0.05
_UNCOLLECTED_SECONDS = 60
_LOST = Problem(
    message="The server stopped while the hooks were running. They are not run again.", fix="Try again."
)


class Taken(Exception):
    """Another replica has claimed the request meanwhile."""


@dataclass(eq=False)
class Attempt:
    """One request, in the process that answers it."""

    key: str
    request: str
    """A digest of what was asked."""
    requests: Requests
    cancellation: Cancellation = field(default_factory=Cancellation)
    future: Future[Answer] = field(default_factory=Future)
    claimed_at: float | None = None
    ended_at: float | None = None

    def claim(self) -> None:
        """Call this before any hook runs."""
        if not self.requests.claim(self.key):
            raise Taken
        self.claimed_at = time.monotonic()

    def check(self, request: str) -> None:
        """A guard's answer to one event must not pass for its answer to another."""
        if request and request != self.request:
            raise Refusal(422, "This Idempotency-Key belongs to another request.", "Give each a new one.")

    def keep(self, answer: Answer, secrets: list[str]) -> None:
        answer.request = self.request
        with suppress(StoreError):  # A repeat is then told that the answer was lost.
            self.requests.answer(self.key, _storable(answer, secrets))


class Once:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._lock = threading.Lock()
        self._attempts: dict[str, Attempt] = {}
        self._threads = ThreadPoolExecutor(4096, "request")

    @property
    def under_way(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts.copy().values() if not attempt.future.done()]

    @property
    def is_idle(self) -> bool:
        """Whether every answer has been given, or has waited a while for its client to come back."""
        long_ago = time.monotonic() - 1
        return all(it.ended_at and it.ended_at < long_ago for it in self._attempts.copy().values())

    def knows(self, key: str) -> bool:
        return key in self._attempts

    def start(
        self, key: str, request: str, work: Callable[[Attempt], Answer], again: Callable[[Answer], Answer]
    ) -> Attempt:
        """The work goes on if the connection is lost. `again` completes an answer that was stored."""
        with self._lock:
            if not (attempt := self._attempts.get(key)):
                attempt = self._attempts[key] = Attempt(key, request, self._requests)
                attempt.future.set_running_or_notify_cancel()
                self._threads.submit(self._settle, attempt, work, again)
            attempt.check(request)
            return attempt

    async def response(self, attempt: Attempt) -> Response:
        waiting = asyncio.wrap_future(attempt.future)
        await asyncio.wait([waiting], timeout=PATIENCE_SECONDS)
        if waiting.cancel():
            return as_json(Problem(message="The hooks are still running.", fix="Send this again."), 202)
        self._attempts.pop(attempt.key, None)
        return as_json(waiting.result())

    def _settle(
        self, attempt: Attempt, work: Callable[[Attempt], Answer], again: Callable[[Answer], Answer]
    ) -> None:
        try:
            answer = None
            if not self._requests.find(attempt.key):
                with suppress(Taken):
                    answer = work(attempt)
            attempt.future.set_result(answer or again(self._stored(attempt)))
        except Cancelled:
            attempt.future.set_result(Answer(cancelled=True))
        except BaseException as error:
            # What is missing may come with the next try, which must not get this refusal.
            self._attempts.pop(attempt.key, None)
            attempt.future.set_exception(error)
        attempt.ended_at = time.monotonic()

    def _stored(self, attempt: Attempt) -> Answer:
        while (claim := self._requests.find(attempt.key)) and not claim.answer:
            if claim.alive_until < time.time():
                return Answer(cancelled=True) if claim.cancelled else Answer(problem=_LOST)
            attempt.cancellation.check()
            time.sleep(_POLL_SECONDS)
        answer = Answer.model_validate_json(claim.answer) if claim and claim.answer else Answer(problem=_LOST)
        attempt.check(answer.request)
        return answer

    def cancel(self, key: str) -> None:
        if attempt := self._attempts.get(key):
            attempt.cancellation.cancel()
        self._requests.cancel(key)

    def renew(self) -> None:
        """Keep slow requests' claims alive, and learn which of them another replica was told to cancel."""
        now, slow = time.monotonic(), {}
        for key, attempt in self._attempts.copy().items():
            if attempt.ended_at:
                if now - attempt.ended_at > _UNCOLLECTED_SECONDS:
                    self._attempts.pop(key, None)
            elif attempt.claimed_at and now - attempt.claimed_at > 1:
                slow[key], attempt.claimed_at = attempt, now
        for key in self._requests.renew(list(slow)) if slow else ():
            slow[key].cancellation.cancel()

    def close(self, seconds: float) -> None:
        """Requests whose clients have gone get the rest of the time too."""
        deadline = time.monotonic() + seconds
        while self.under_way and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        for attempt in self.under_way:
            attempt.cancellation.cancel()
        self._threads.shutdown()


def _storable(answer: Answer, secrets: list[str]) -> str:
    """With only the ids of hooks' writes, and without the member's variables."""
    left_out = {"writes": {"batches": {"__all__": {"edits", "losses", "contents"}}}}
    if not secrets:
        return answer.model_dump_json(exclude=left_out, exclude_defaults=True)
    fields = answer.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    words = {key: fields[key] for key in ("outcome", "briefing") if key in fields}
    clean = redacted(words, secrets)
    # The agent must not act on an answer with a hole in it.
    acted_on = ("updated_input", "env", "extra")
    whole = all(words.get("outcome", {}).get(it) == clean.get("outcome", {}).get(it) for it in acted_on)
    try:
        kept = Answer.model_validate(fields | clean) if whole else None
    except ValueError:  # A variable's value was one of our own words.
        kept = None
    lost = Problem(message="The answer was lost on its way, and is not stored since it holds a secret.")
    return (kept or Answer(problem=lost, request=answer.request)).model_dump_json(exclude_defaults=True)
