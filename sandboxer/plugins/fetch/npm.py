"""Finding the archive of a plugin that is published as an npm package."""

import re
from collections.abc import Mapping
from typing import Any

from sandboxer.errors import InputError

ABBREVIATED = "application/vnd.npm.install-v1+json, application/json"

_PACKAGE = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def npm_registry(environ: Mapping[str, str]) -> str:
    chosen = environ.get("npm_config_registry") or environ.get("NPM_CONFIG_REGISTRY")
    return chosen or "https://registry.npmjs.org/"


def package_url(registry: str, package: str) -> str:
    if not _PACKAGE.fullmatch(package):
        raise InputError(f"{package[:200]!r} is not the name of an npm package.")
    return f"{registry.rstrip('/')}/{package.replace('/', '%2f')}"


def choose_release(listing: Any, package: str, wanted: str) -> tuple[str, str, str | None]:
    """The version, archive and integrity hash for a version, a tag or a range."""
    from semantic_version import NpmSpec, Version

    try:
        versions = listing["versions"]
        version = listing.get("dist-tags", {}).get(wanted, wanted)
        if version not in versions:
            version = str(NpmSpec(wanted).select(map(Version, versions)))
        files = versions[version]["dist"]
        return version, str(files["tarball"]), files.get("integrity")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The registry has no version {wanted!r} of {package}.") from error
