"""Downloading over HTTPS, with the caller's proxy and certificates."""

import ssl
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from sandboxer.cancellation import Cancellation
from sandboxer.errors import InputError
from sandboxer.plugins.fetch.locations import check_transport, is_local, shown
from sandboxer.settings import Settings
from sandboxer.text import size

if TYPE_CHECKING:
    import requests

MAX_DOWNLOAD_BYTES = 256 * 2**20
MAX_DOWNLOAD_SECONDS = 300
_MOST_REDIRECTS = 10


def too_large(url: str) -> InputError:
    return InputError(
        f"Fetching {shown(url)} passed the limit of {size(MAX_DOWNLOAD_BYTES)} or {MAX_DOWNLOAD_SECONDS} s.",
        "Fetch it yourself, and install the plugin's folder.",
    )


def download(
    url: str, target: Path, settings: Settings, cancellation: Cancellation, accept: str = "*/*"
) -> None:
    import requests

    deadline = time.monotonic() + MAX_DOWNLOAD_SECONDS
    try:
        with _open(url, settings, accept) as response, target.open("xb") as file:
            for chunk in response.iter_content(2**16):
                cancellation.check()
                file.write(chunk)
                if file.tell() > MAX_DOWNLOAD_BYTES or time.monotonic() > deadline:
                    raise too_large(url)
    except requests.RequestException as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        fix = "Check the address, HTTPS_PROXY and SSL_CERT_FILE."
        raise InputError(f"{shown(url)} can't be downloaded: {shown(str(cause))}.", fix) from error


def _open(url: str, settings: Settings, accept: str) -> "requests.Response":
    import requests
    from requests.adapters import HTTPAdapter
    from requests.utils import should_bypass_proxies

    # The daemon's environment is not the caller's. An adapter, unlike a session, reads none of it.
    environ = {name.lower(): value for name, value in sorted(settings.environ.items())}
    certificates = environ.get("ssl_cert_file") or environ.get("requests_ca_bundle")
    verify = certificates or ssl.get_default_verify_paths().cafile or True
    address = url
    for _ in range(_MOST_REDIRECTS):
        check_transport(address, git=False)
        if is_local(address) and not is_local(url):
            raise InputError(f"{shown(url)} redirects to this machine, which is refused.")
        request = requests.Request("GET", address, {"Accept": accept, "User-Agent": "sandboxer"}).prepare()
        direct = is_local(address) or should_bypass_proxies(address, environ.get("no_proxy", ""))
        proxies = {} if direct or not environ.get("https_proxy") else {"https": environ["https_proxy"]}
        response = HTTPAdapter().send(request, stream=True, timeout=30, verify=verify, proxies=proxies)
        if response.status_code == 200:
            return response
        response.close()
        if not response.is_redirect:
            raise InputError(f"{shown(url)} answers {response.status_code} {response.reason}.", "Check it.")
        address = urljoin(address, response.headers["location"])
    raise InputError(f"{shown(url)} redirects more than {_MOST_REDIRECTS} times.")
