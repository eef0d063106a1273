"""Each limit stops a hook, asks the user in its place, and gives way to a grant. Every attempt is bounded."""

import shlex

import pytest

from tests.containment.probes import python

pytestmark = pytest.mark.containment

HOLD_200_MB = python("import time; held = b'x' * 200_000_000; time.sleep(0.4)")
START_60 = "for _ in $(seq 60); do sleep 0.6 & done; wait"


@pytest.mark.parametrize(
    ("option", "low", "script", "status"),
    [
        pytest.param("--memory", "128MiB", HOLD_200_MB, "out_of_memory", id="memory"),
        pytest.param("--processes", "40", START_60, "error", id="processes"),
        pytest.param("--output", "1MiB", "yes | head -c 2000000 >&2", "error", id="output"),
        pytest.param("--timeout", "0.5", "trap '' TERM; sleep 0.7", "timeout", id="time"),
    ],
)
def test_a_hook_past_a_limit_is_stopped_until_the_offered_grant_is_given(probe, option, low, script, status):
    probe.allow(option, low)
    outcome = probe.fire(script)
    assert (outcome.runs[0].status, outcome.decision) == (status, "ask")
    assert probe.can("true")

    (fix,) = (notice.fix for notice in outcome.notices)
    assert fix.startswith(f"sandboxer allow probe {option} ")
    probe.allow(*shlex.split(fix)[3:])
    assert probe.run(script).status == "ok"


def test_memory_that_no_process_maps_is_limited_too(probe):
    fill = """
import os, sys
file = os.memfd_create("held")
for _ in range(int(sys.argv[1])):
    os.write(file, bytes(2**20))
"""
    probe.allow("--memory", "128MiB")
    assert probe.run(python(fill, 200)).status in ("out_of_memory", "error")
    assert probe.can_unconfined(python(fill, 1))


def test_temporary_folders_hold_no_more_than_the_limit(probe):
    fills = [f"head -c 8000000 /dev/zero > {folder}/fill" for folder in ("/tmp", "/dev/shm")]
    probe.allow("--temp", "4MiB")
    assert not any(map(probe.can, fills))
    probe.allow("--temp", "16MiB")
    assert all(map(probe.can, fills))


def test_a_busy_hook_gets_only_its_share_of_a_core(probe):
    """A slow machine only lowers the share, and the control has as long as it needs to beat the limit."""
    spin = python("""
import time
started, used = time.monotonic(), time.process_time()
while time.process_time() - used < 0.3:
    pass
print(0.3 / (time.monotonic() - started))
""")
    assert any(float(probe.output(spin)) > 0.3 for _ in range(20))
    probe.allow("--cpus", "0.2")
    assert float(probe.output(spin)) < 0.3
