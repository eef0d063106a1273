import os
import subprocess
import sys
from contextlib import closing

import pytest

pytest.register_assert_rewrite("tests.faults.rig")

from tests.faults.rig import Rig  # noqa: E402


@pytest.fixture(autouse=True)
def linux():
    if sys.platform != "linux":
        pytest.skip("these tests find processes through /proc")


@pytest.fixture
def root():
    if os.getuid():
        pytest.skip("only root can inject this fault")


@pytest.fixture
def rig(project, backend):
    with closing(Rig(project, backend)) as made:
        yield made


@pytest.fixture
def lone_rig(project, bubblewrap):
    """For a fault that is over before any backend is reached."""
    with closing(Rig(project, bubblewrap)) as made:
        yield made


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self):
        with (
            open(self.folder / "filler", "ab", buffering=0) as file,
            pytest.raises(OSError, match="No space"),
        ):
            while True:
                file.write(bytes(4096))

    def free(self):
        (self.folder / "filler").unlink()


@pytest.fixture
def disk(root, tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)
