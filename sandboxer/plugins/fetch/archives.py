"""Unpacking zip and tar archives, member by member."""

import bz2
import gzip
import io
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from sandboxer.errors import InputError
from sandboxer.plugins.fetch.writer import BOUNDS, MAX_LINK_BYTES, TreeWriter

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RuntimeError,
)
_LARGEST_HEADER = 16 * 2**20
_ONE_TAR_HEADER = 8 * 2**20
_ALL_TAR_HEADERS = 128 * 2**20


class _Metered:
    """Both libraries read a header of any size into memory, before there is a member to judge."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self._stream = stream
        self._label = label
        self.allowance = _ALL_TAR_HEADERS
        self.floor = 0
        """How far the allowance may fall. Newer Pythons read one tar header in many pieces."""

    def read(self, count: int = -1) -> bytes:
        self.allowance -= max(count, 0)
        if count > _LARGEST_HEADER or self.allowance < self.floor:
            raise InputError(f"{self._label} is refused: its headers are too large for a plugin's archive.")
        return self._stream.read(count)

    def expect_tar_header(self) -> None:
        self.floor = max(0, self.allowance - _ONE_TAR_HEADER)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def unpack(archive: Path, writer: TreeWriter) -> None:
    """The format is told by content, since a download's name may say nothing."""
    with archive.open("rb") as stream:
        start = stream.read(8)
        stream.seek(0)
        try:
            if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                _unzip(_Metered(stream, writer.label), writer)
            else:
                opener = next(
                    (opens for magic, opens in _DECOMPRESSORS.items() if start.startswith(magic)), None
                )
                _untar(_Metered(opener(stream) if opener else stream, writer.label), writer)
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, InputError) or getattr(error, "errno", None):
                raise
            raise InputError(
                f"{writer.label} is not a sound zip or tar archive ({str(error)[:200]}).",
                "Download it again, or give the plugin's folder.",
            ) from error
    writer.finish()


def _unzip(stream: _Metered, writer: TreeWriter) -> None:
    stream.allowance = 2 * BOUNDS.bytes
    with zipfile.ZipFile(cast(IO[bytes], stream)) as archive:
        for member in archive.infolist():
            name, mode = _zip_name(member), member.external_attr >> 16
            if name.endswith("/"):
                writer.folder(name)
                continue
            # Python inflates the other methods without bound.
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise writer.refusal(name, "is encrypted, or compressed by a method other than deflate")
            with archive.open(member) as content:
                if stat.S_ISLNK(mode):
                    writer.link(name, os.fsdecode(content.read(MAX_LINK_BYTES)))
                else:
                    writer.file(name, content, executable=bool(mode & 0o111), length=member.file_size)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Finder writes UTF-8 without saying so, and PowerShell writes backslashes."""
    name = member.orig_filename
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _untar(stream: _Metered, writer: TreeWriter) -> None:
    stream.expect_tar_header()
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", encoding="utf-8") as archive:
        for member in archive:
            stream.expect_tar_header()
            if member.isreg():
                stream.allowance += member.size
                content = archive.extractfile(member) or io.BytesIO()
                writer.file(member.name, content, executable=bool(member.mode & 0o111), length=member.size)
            elif member.size:
                raise writer.refusal(member.name, "has content, though it is not a file")
            elif member.isdir():
                writer.folder(member.name)
            elif member.issym():
                writer.link(member.name, member.linkname)
            elif member.islnk():
                _copy_member(member, writer)
            else:
                raise writer.refusal(member.name, "is a device or a pipe")
        # The checksum of a compressed stream is tested only at its end.
        stream.floor = 0
        while stream.read(2**16):
            pass


def _copy_member(member: tarfile.TarInfo, writer: TreeWriter) -> None:
    name = "/".join(writer.parts(member.linkname))
    original = writer.files.get(name)
    if not original or original.kind == "link":
        raise writer.refusal(member.name, "is a hard link to something other than a file in the archive")
    with (writer.root / name).open("rb") as content:
        writer.file(member.name, content, executable=original.kind == "executable", length=original.size)
