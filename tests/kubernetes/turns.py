"""A pytest plugin by which tests share one cluster, and those that ask for `whole_cluster` have it alone."""

import fcntl

import pytest

from tests.kubernetes.cluster import FOLDER


@pytest.fixture(autouse=True)
def turn(request):
    with open(FOLDER / "room.lock", "w") as room:
        # Whoever waits for the room holds the door, so that sharers can't starve it.
        with open(FOLDER / "door.lock", "w") as door:
            fcntl.flock(door, fcntl.LOCK_EX)
            fcntl.flock(room, fcntl.LOCK_EX if "whole_cluster" in request.fixturenames else fcntl.LOCK_SH)
        yield
