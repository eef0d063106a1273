import gzip
import io
import ssl
import stat
import tarfile
import tracemalloc
import zipfile

import pytest
import trustme

from sandboxer.errors import InputError
from sandboxer.plugins.fetch import download
from sandboxer.plugins.fetch.archives import unpack
from sandboxer.plugins.fetch.writer import Bounds, TreeWriter
from tests.plugins.building import as_bytes, member, plugin_files, serving, tar, write

FILES = plugin_files()


def zipped(files, modes=None, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (modes or {}).get(name, 0o644) << 16
            archive.writestr(info, as_bytes(content), method)
    return stream.getvalue()


@pytest.fixture
def save(tmp_path):
    return lambda data: write(tmp_path, {"download": data}) / "download"


@pytest.mark.parametrize(
    "data",
    [
        *(tar(FILES, mode=f"w:{method}") for method in ("", "gz", "bz2", "xz")),
        tar(FILES, prefix="./guard-1.0/"),
        zipped(FILES),
        zipped({name.replace("/", "\\"): content for name, content in FILES.items()}),
        zipped({f"guard/{name}": content for name, content in FILES.items()} | {"__MACOSX/guard/._a": "x"}),
    ],
    ids=["tar", "gz", "bz2", "xz", "wrapped", "zip", "powershell", "finder"],
)
def test_an_archive_has_the_digest_of_its_folder(user, tmp_path, save, data):
    assert user.review(save(data))["digest"] == user.review(write(tmp_path / "folder", FILES))["digest"]


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_only_the_executable_bit_is_kept(user, save, kind):
    modes = {"a.sh": 0o6777, "b.sh": 0o666, "c.sh": 0}
    data = tar(FILES, *(member(name, "x", mode=mode) for name, mode in modes.items()))
    copy = user.install(save(data if kind == "tar" else zipped(FILES | dict.fromkeys(modes, "x"), modes)))
    assert [stat.S_IMODE((copy / name).stat().st_mode) for name in modes] == [0o755, 0o644, 0o644]


def link(name, target, kind=tarfile.SYMTYPE):
    return member(name, type=kind, linkname=target)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (lambda out: [member("../" * 20 + f"{out}/x", "x")], "leads out"),
        (lambda out: [member(f"{out}/x", "x")], "leads out"),
        (lambda out: [link("door", str(out)), member("door/x", "x")], "collides"),
        (lambda out: [link("door", str(out)), link("DOOR/x", "y")], "collides"),
        (lambda out: [link("x", f"{out}/x"), member("x", "x")], "collides"),
        (lambda out: [link("x", f"{out}/secret", tarfile.LNKTYPE)], "leads out"),
        (lambda out: [link("a", f"{out}/secret"), link("x", "a", tarfile.LNKTYPE)], "hard link"),
        (lambda out: [member("run.sh", "a"), member("run.sh", "b")], "collides"),
        (lambda out: [member("run.sh", "a"), member("Run.sh", "b")], "collides"),
        (lambda out: [member("caf\u00e9", "a"), member("cafe\u0301", "b")], "collides"),
        (lambda out: [member("a\x1b[2Jb", "x")], "control"),
        (lambda out: [member("a/" * 100 + "x", "x")], "deep"),
        (lambda out: [member("pipe", type=tarfile.FIFOTYPE)], "device or a pipe"),
    ],
)
def test_a_hostile_tar_is_refused_and_leaves_nothing(user, tmp_path, save, members, cause):
    out = write(tmp_path / "out", {"secret": "s"})
    assert cause in user.refused("install", save(tar(FILES, *members(out))), "--yes")
    assert [path.name for path in out.iterdir()] == ["secret"]
    assert not list(user.home.glob("plugins/*/*")) and user.plugin("list", "--json").json == []


@pytest.mark.parametrize("name", ["../x", "..\\x", "/x"])
def test_a_zip_that_climbs_out_is_refused(user, save, name):
    assert "leads out" in user.refused("review", save(zipped(FILES | {name: "x"})))


def test_links_inside_an_archive_work_and_others_are_reported(user, save):
    links = (link("soft", "hooks"), link("hard", "hooks/hooks.json", tarfile.LNKTYPE), link("out", "/etc"))
    copy = user.install(save(tar(FILES, *links)))
    assert (copy / "soft/hooks.json").read_bytes() == (copy / "hard").read_bytes() != b""
    assert not (copy / "out").is_symlink()
    assert user.review("guard")["problems"] == ["out is left out: it links to '/etc', outside the plugin."]


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize(
    ("files", "limit"),
    [({"a": bytes(600), "b": bytes(600)}, "unpacked"), ({f"{n}/a": "" for n in range(6)}, "10 files")],
)
def test_an_archive_stops_at_the_limits(tmp_path, save, pack, files, limit):
    with pytest.raises(InputError, match=limit):
        unpack(save(pack(files)), TreeWriter(tmp_path / "tree", "it", bounds=Bounds(10, 1000)))
    assert sum(path.stat().st_size for path in (tmp_path / "tree").rglob("*") if path.is_file()) <= 1000


@pytest.mark.parametrize(
    ("kind", "cause"), [(tarfile.REGTYPE, "512 MiB"), (tarfile.GNUTYPE_LONGNAME, "headers")]
)
def test_a_bomb_is_refused_without_being_unpacked(user, save, kind, cause):
    info, _ = member("bomb", type=kind, size=2**30)
    path = save(gzip.compress(info.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(2**20)) * 1025)
    user.plugin("list")
    tracemalloc.start()
    try:
        assert cause in user.refused("review", path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_zip_method_that_python_cannot_bound_is_refused(user, save):
    assert "other than deflate" in user.refused("review", save(zipped(FILES, method=zipfile.ZIP_BZIP2)))


@pytest.mark.parametrize(
    "data", [b"", b"<html>", tar(FILES)[:-30], tar(FILES)[:-8] + bytes(8), zipped(FILES)[:-30]], ids=range(5)
)
def test_a_damaged_archive_is_named(user, save, data):
    assert "download is not a sound zip or tar archive" in user.refused("review", save(data))


def test_an_archive_over_https_needs_a_trusted_certificate(user, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(context) as server:
        server.pages = {"/guard.zip": (302, {"Location": "/blob"}), "/blob": zipped(FILES)}
        url = server.url.replace("//", "//me:hunter2@") + "/guard.zip?token=hunter2"
        refusal = user.refused("review", url)
        assert "certificate" in refusal and "hunter2" not in refusal
        user.environ["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
        result = user.plugin("install", url, "--yes")
        assert "Installed" in result.out and "hunter2" not in result.out + result.err


def test_a_download_stops_at_its_limit_and_names_a_missing_file(user, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 1000)
    with serving() as server:
        server.pages = {"/big.zip": bytes(2000)}
        assert "passed the limit" in user.refused("review", f"{server.url}/big.zip")
        assert "404" in user.refused("review", f"{server.url}/absent.zip")
