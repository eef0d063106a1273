"""Noticing that a file has changed, appeared or gone."""

import time

import pytest

from sandboxer.stamps import Stamps


def settled(*paths):
    time.sleep(0.05)
    stamps = Stamps(paths)
    assert stamps.fresh()
    return stamps


@pytest.mark.parametrize("name", ["new", "deep/er/new"])
def test_a_file_appears(tmp_path, name):
    stamps = settled(tmp_path / name)
    (tmp_path / "unrelated").touch()
    assert stamps.fresh()
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).touch()
    assert not stamps.fresh()


@pytest.mark.parametrize("name", ["link", "link/file"])
def test_the_target_of_a_dangling_link_appears(tmp_path, name):
    (tmp_path / "link").symlink_to("target")
    stamps = settled(tmp_path / name)
    (tmp_path / "target").mkdir()
    assert not stamps.fresh()


def test_an_edit_of_the_same_size(tmp_path):
    (tmp_path / "file").write_text("a")
    stamps = settled(tmp_path / "file")
    (tmp_path / "file").write_text("b")
    assert not stamps.fresh()
