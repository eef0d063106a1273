"""SessionStart: when it is due, and running it once however many callers arrive together."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sandboxer.conversations.state import MAIN, Opening, State
from sandboxer.dispatch import Call
from sandboxer.dispatch.catalog import Catalog
from sandboxer.errors import StoreError
from sandboxer.outcome import Instruction, Outcome, Run
from sandboxer.sources.code import code_of
from sandboxer.stamps import Stamps

MOST_TRIES = 3
# A claim is renewed while its hooks run, so it lapses soon after its holder has died.
CLAIM_SECONDS = 10.0

_FAILURES = ("error", "timeout", "out_of_memory")


@dataclass(frozen=True, slots=True)
class Summary:
    """What conversations need to know of a catalog."""

    fingerprint: str
    sources: tuple[str, ...]
    fixed: frozenset[str]
    """The texts of the hooks that are plain instructions."""
    running: frozenset[str]
    """The events that have any other kind of hook."""
    stamps: Stamps


_summaries: WeakKeyDictionary[Catalog, Summary] = WeakKeyDictionary()


def summarise(catalog: Catalog, call: Call) -> Summary:
    if (known := _summaries.get(catalog)) and known.stamps.fresh():
        return known
    stamps, digest = Stamps(), hashlib.sha256()
    for source in catalog.sources:
        if package := source.package:
            code: object = package.digest, sorted(package.options.items())
        else:
            code = code_of(source, call.site, call.settings, stamps).digest
        declared = [
            (it.event, it.kind, it.label, it.matcher, it.timeout) for it in source.hooks if it.enabled
        ]
        digest.update(ascii((source.name, code, declared)).encode())
    hooks = [hook for source in catalog.sources for hook in source.hooks if hook.enabled]
    summary = _summaries[catalog] = Summary(
        digest.hexdigest()[:32],
        tuple(source.name for source in catalog.sources),
        frozenset(hook.command for hook in hooks if hook.kind == "instruction"),
        frozenset(hook.event for hook in hooks if hook.kind != "instruction"),
        stamps,
    )
    return summary


class Due(NamedTuple):
    cause: str
    """The event's `source`."""
    only: frozenset[str] | None = None
    """For another try, the sources that failed."""


def due(state: State, summary: Summary, program_started: float) -> Due | None:
    opening = state.opening
    # Not `resume`: most hooks that give instructions don't match it, as agents replay their old output.
    if not opening or opening.fingerprint != summary.fingerprint or opening.at < program_started:
        return Due("startup")
    if opening.compacted:
        return Due("compact")
    again = opening.unavailable + (opening.failed if opening.prompted and opening.tries < MOST_TRIES else [])
    return Due(opening.cause, frozenset(again)) if again else None


def claim(state: State, wanted: Due) -> bool:
    """Whether the caller may run SessionStart now."""
    if state.claimed_until > time.time():
        return False
    state.claimed_until = time.time() + CLAIM_SECONDS
    if wanted.cause == "clear":
        state.opening, state.refused, state.threads = None, None, {}
    elif wanted.only is None:
        state.thread(MAIN).standing.clear()
    return True


def _still_standing(old: Opening, wanted: Due, renewed: Set[str], runs: list[Run]) -> dict[Instruction, str]:
    """A source whose matchers passed this cause by keeps what it said, each text with its hook.

    Agents replay all old output on resuming, so there only a hook that has run again loses its own.
    """
    ran, resuming = {(run.source, run.hook) for run in runs}, wanted.cause == "resume"
    return {
        it: hook
        for it, hook in zip(old.instructions, old.hooks, strict=False)
        if it.source not in renewed or (resuming and (it.source, hook) not in ran)
    }


def record(state: State, wanted: Due, summary: Summary, outcome: Outcome) -> None:
    old = state.opening if state.opening and state.opening.fingerprint == summary.fingerprint else None
    answered = {it.source for it in outcome.instructions} | {run.source for run in outcome.runs}
    renewed = answered if wanted.only is None else wanted.only
    runs = [run for run in outcome.runs if run.source in renewed]
    said = _still_standing(old, wanted, renewed, runs) if old else {}
    hooks = {(run.source, text): run.hook for run in runs for text in run.instructions}
    for it in outcome.instructions:
        if it.source in renewed and it.text.strip():
            said[it] = hooks.get((it.source, it.text), "")
    instructions = [it for name in summary.sources for it in said if it.source == name]
    opening = state.opening = Opening(
        at=time.time(),
        fingerprint=summary.fingerprint,
        cause=wanted.cause,
        instructions=instructions,
        hooks=[said[it] for it in instructions],
        unavailable=sorted({run.source for run in runs if run.status == "unavailable"}),
        failed=sorted({run.source for run in runs if run.status in _FAILURES}),
    )
    if old and wanted.only is not None:
        opening.failed += [name for name in old.failed if name not in renewed]
        opening.tries, opening.compacted = old.tries + old.prompted, old.compacted
    state.claimed_until = 0


@contextmanager
def holding_claim(edit: Callable[[Callable[[State], None]], None]) -> Iterator[None]:
    """Keep the claim alive, and give it up if the work fails."""
    done = threading.Event()

    def renew(state: State) -> None:
        if state.claimed_until:
            state.claimed_until = time.time() + CLAIM_SECONDS

    def release(state: State) -> None:
        state.claimed_until = 0

    def keep_alive() -> None:
        while not done.wait(CLAIM_SECONDS / 3):
            with suppress(StoreError):
                edit(renew)

    threading.Thread(target=keep_alive, name="claim", daemon=True).start()
    try:
        yield
    except BaseException:
        with suppress(StoreError):
            edit(release)
        raise
    finally:
        done.set()
