"""Benchmarks. `scripts/benchmark` runs them; docs/performance.md has the method."""
