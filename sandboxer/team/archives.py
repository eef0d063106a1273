"""A plugin's copy as one run of bytes, for the way between a client, the database and a replica."""

import hashlib
import io
import os
import tarfile
import tempfile
from pathlib import Path

from sandboxer.plugins.fetch.archives import unpack
from sandboxer.plugins.fetch.folders import FolderCopy
from sandboxer.plugins.fetch.writer import Bounds, TreeWriter
from sandboxer.plugins.tree import Listing

_WITH_PACKAGES = Bounds(entries=250_000, bytes=2**31)


def archive_name(digest: str, dependencies: object) -> str:
    return hashlib.sha256(f"{digest} {bool(dependencies)}".encode()).hexdigest()


def pack(root: Path, files: Listing | None = None) -> bytes:
    """With `files`, those alone: not the packages that were installed among them."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
        for name in sorted(os.listdir(root) if files is None else files):
            archive.add(root / name, name)
    return packed.getvalue()


def restore(archive: bytes, root: Path) -> Listing:
    """Make the folder `root`, in one step, under the same checks as any stranger's archive."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        scratch = Path(name).resolve()
        (scratch / "plugin.tar.gz").write_bytes(archive)
        raw, judged = (
            TreeWriter(scratch / step, "The plugin's archive", fold_case=False, bounds=_WITH_PACKAGES)
            for step in ("raw", "judged")
        )
        unpack(scratch / "plugin.tar.gz", raw)
        FolderCopy(raw.root, raw.root, judged, left_out=frozenset()).run()
        judged.root.chmod(0o755)
        try:
            judged.root.rename(root)
        except OSError:
            if not root.is_dir():  # Or else another thread has done the same.
                raise
    return judged.files
