"""The default image's name and build context."""

import hashlib
import io
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from sandboxer import locations
from sandboxer.errors import SandboxError


def _files() -> dict[str, bytes]:
    folder = Path(locations.bundled("images"))
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()}


@cache
def default_tag() -> str:
    """Named by its recipe, so that an upgrade which changes the image builds it again."""
    return f"sandboxer:{hashlib.sha256(repr(_files()).encode()).hexdigest()[:12]}"


def build_context(environ: Mapping[str, str]) -> io.BytesIO:
    # Behind a proxy that inspects TLS, the build's downloads need the certificates that the host trusts.
    certificates = Path(environ.get("SSL_CERT_FILE", ""))
    files = _files() | {"extra-ca.pem": certificates.read_bytes() if certificates.is_file() else b""}
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    context.seek(0)
    return context


def follow_build(messages: Iterable[dict[str, Any]], progress: Callable[[str], None]) -> None:
    """Show each step of a build. If it fails, raise with its last lines."""
    recent: deque[str] = deque(maxlen=5)
    for message in messages:
        if error := message.get("error"):
            raise SandboxError(
                "\n".join(("The default image could not be built.", *recent, error.strip())),
                "Check that Docker can reach its registry, then run `sandboxer image build`.",
            )
        for line in filter(None, map(str.strip, message.get("stream", "").splitlines())):
            recent.append(line)
            if line.startswith(("Step ", "STEP ")):
                progress(line)
        if message.get("status", "").startswith(("Pulling from", "Pull complete")):
            progress(f"{message['status']} {message.get('id', '')}")
