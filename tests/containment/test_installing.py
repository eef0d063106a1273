"""Hostile archives and manifests, through the installed command."""

import io
import tarfile
import zipfile

import pytest

from tests.plugins.building import member, plugin_files, tar, write

pytestmark = pytest.mark.containment


def install(project, content):
    return project.cli("plugin", "install", project.write("../plugin.archive", content), "--yes")


def test_an_archive_cannot_write_outside_its_folder(project, tmp_path):
    target = tmp_path / "outside"
    target.mkdir()
    ways = [
        [member("../" * 30 + f"{target}/planted", "x")],
        [member(f"{target}/planted", "x")],
        [member("door", type=tarfile.SYMTYPE, linkname=str(target)), member("door/planted", "x")],
    ]
    for number, members in enumerate(ways):
        archive = tar(plugin_files(), *members)
        result = install(project, archive)
        assert result.returncode == 1 and "is refused" in result.stderr
        assert list(target.iterdir()) == []
        with tarfile.open(fileobj=io.BytesIO(archive)) as naive:
            naive.extraction_filter = lambda entry, _: entry
            (tmp_path / f"naive-{number}").mkdir()
            naive.extractall(tmp_path / f"naive-{number}")
        (target / "planted").unlink()
    assert install(project, tar(plugin_files())).returncode == 0


def zip_of_zeros(mebibytes):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(".claude-plugin/plugin.json", '{"name": "zeros"}')
        with archive.open("zeros", "w") as file:
            for _ in range(mebibytes):
                file.write(bytes(2**20))
    return stream.getvalue()


def test_an_archive_that_explodes_is_refused_and_leaves_nothing(project, clean_environment):
    result = install(project, zip_of_zeros(513))
    assert result.returncode == 1 and "512 MiB" in result.stderr
    assert not list(clean_environment.rglob("zeros"))
    assert install(project, zip_of_zeros(1)).returncode == 0


def test_a_name_cannot_claim_anothers_grants_or_folders(project, tmp_path):
    def installs(name):
        folder = write(tmp_path / "plugin", plugin_files(name))
        return project.command("plugin", "install", folder, "--yes").returncode == 0

    assert [name for name in ("project", "User", "../up", ".masks", "a/b", "*") if installs(name)] == []
    assert installs("plain")
