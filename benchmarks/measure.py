"""Timing several ways of doing one thing side by side, and the rows of the report."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Times:
    milliseconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)

    @property
    def p99(self) -> float:
        return sorted(self.milliseconds)[int(len(self.milliseconds) * 0.99)]

    def __str__(self) -> str:
        return f"{self.median:.3g} / {self.p99:.3g}"


def side_by_side(
    ways: Mapping[str, Callable[[], object]],
    rounds: int,
    *,
    pause: float = 0,
    batch: int = 1,
    warm_up: int = 3,
) -> dict[str, Times]:
    """The ways take turns, `batch` calls at a time, so that the machine's drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(-warm_up, rounds):
        for name, way in ways.items():
            for _ in range(batch if number >= 0 else 1):
                if pause:
                    time.sleep(pause)
                started = time.perf_counter()
                way()
                if number >= 0:
                    times[name].append((time.perf_counter() - started) * 1000)
    return {name: Times(values) for name, values in times.items()}


@dataclass(frozen=True)
class Row:
    work: str
    ours: object
    against: str = ""
    theirs: object = ""
    result: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        cells = (self.work, self.ours, self.against, self.theirs, self.result, self.target, verdict)
        return f"| {' | '.join(map(str, cells))} |"


HEADING = "| Work | Ours | Against | Theirs | Result | Target | Met |\n|---|---|---|---|---|---|---|"


def at_most(work: str, ours: Times, against: str, theirs: Times, limit: float) -> Row:
    ratio = ours.median / theirs.median
    return Row(work, ours, against, theirs, f"{ratio:.2f}x the time", f"at most {limit:g}x", ratio <= limit)


def faster(work: str, ours: Times, against: str, theirs: Times, factor: float | None = None) -> Row:
    ratio = theirs.median / ours.median
    target = (f"{factor:g}x", ratio >= factor) if factor else ()
    return Row(work, ours, against, theirs, f"{ratio:.1f}x as fast", *target)


def within(work: str, ours: Times, milliseconds: float) -> Row:
    return Row(work, ours, target=f"{milliseconds:g} ms", met=ours.median <= milliseconds)
