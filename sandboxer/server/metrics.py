"""Figures for Prometheus. No label names a member or a project, so any token may read them."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from sandboxer.outcome import Run

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("sandboxer_requests", "Requests.", ["route", "status"], registry=registry)
        self._request_seconds = Histogram(
            "sandboxer_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_SECONDS
        )
        self._runs = Counter("sandboxer_runs", "Runs of hooks.", ["event", "status"], registry=registry)
        self._run_seconds = Histogram(
            "sandboxer_run_seconds", "Time that hooks took.", ["event"], registry=registry, buckets=_SECONDS
        )

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"sandboxer_{name}", meaning, registry=self._registry).set_function(read)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def count_run(self, event: str, run: Run) -> None:
        self._runs.labels(event, run.status).inc()
        self._run_seconds.labels(event).observe(run.duration_ms / 1000)

    def text(self) -> bytes:
        return generate_latest(self._registry)
