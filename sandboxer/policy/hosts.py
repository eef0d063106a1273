"""Which hosts a source may reach. Rules and requests pass through one canonical form before they meet."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from sandboxer.errors import InputError

Address = IPv4Address | IPv6Address

DEFAULT_PORT = 443  # not 80 too: a tunnel to it has no server name to check, so it reaches any tenant
LOCALHOST = ("127.0.0.1", "::1")

_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*([a-z0-9_][a-z0-9_-]{0,62})")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{1,5}))?")
_FORM = "Write NAME or NAME:PORT, such as api.example.com, *.example.com or localhost:8080."

# An explicit table, since the flags of `ipaddress` miss some of these and differ between Python versions.
_GLOBAL_IPV6 = ip_network("2000::/3")  # leaves out NAT64, IPv4-compatible, site-local and the private ranges
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier NAT, Tailscale, Alibaba's metadata service
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's platform address
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # multicast, reserved, broadcast
        "2001::/23",  # Teredo and other protocol assignments
        "2001:db8::/32",
        "2002::/16",  # 6to4
        "3fff::/20",
    )
]
_METADATA = {"169.254.169.254", "169.254.170.2", "168.63.129.16", "100.100.100.200", "fd00:ec2::254"}
_COUNTRY_REGISTRIES = {"ac", "co", "com", "edu", "gov", "ne", "net", "or", "org"}
_OPEN_TO_ALL = {
    "a code host": "github.com githubusercontent.com gitlab.com bitbucket.org codeberg.org huggingface.co",
    "an object store": "amazonaws.com storage.googleapis.com core.windows.net r2.cloudflarestorage.com "
    "digitaloceanspaces.com backblazeb2.com dropboxapi.com",
    "a package registry": "registry.npmjs.org registry.yarnpkg.com upload.pypi.org rubygems.org ghcr.io "
    "docker.io",
    "a message service": "slack.com discord.com api.telegram.org ntfy.sh pastebin.com webhook.site",
    "shared hosting": "workers.dev pages.dev vercel.app netlify.app herokuapp.com github.io cloudfront.net "
    "azurewebsites.net run.app ngrok.io ngrok-free.app trycloudflare.com",
}


class HostRules:
    """A source's allow list. An empty one allows nothing. Its methods take canonical hosts."""

    def __init__(self, rules: tuple[str, ...]) -> None:
        self.rules = tuple(normalize_rule(rule) for rule in rules)
        self._granted: set[tuple[str, int]] = set()
        for host, port in map(_parse_rule, self.rules):
            hosts = LOCALHOST if host == "localhost" else (host,)
            self._granted.update((each, port or DEFAULT_PORT) for each in hosts)

    def allows_name(self, host: str, port: int) -> bool:
        """Whether a rule covers the host as it was asked for. Nothing is resolved."""
        if host == "localhost":
            return any(self.names_address(address, port) for address in LOCALHOST)
        if (host, port) in self._granted:
            return True
        if address_of(host):
            return False
        labels = host.split(".")
        return any((".".join(["*", *labels[i:]]), port) in self._granted for i in range(1, len(labels)))

    def allows_address(self, address: str, port: int) -> bool:
        """Whether an allowed name may lead to this address."""
        return is_public(address) or self.names_address(address, port)

    def names_address(self, address: str, port: int) -> bool:
        """Whether a rule names this very address."""
        return (str(address_of(address)), port) in self._granted


def normalize_rule(text: str) -> str:
    """The canonical `NAME[:PORT]` of a rule as a user wrote it."""
    return join_authority(*_parse_rule(text))


def rule_for(host: str, port: int) -> str:
    """The rule to propose for a refused connection."""
    return join_authority(host, None if port == DEFAULT_PORT else port)


def risk_of(rule: str) -> str | None:
    """A warning for a rule that opens more than it seems to."""
    try:
        host, _ = _parse_rule(rule)
    except InputError as error:
        return error.message
    if host in _METADATA:
        return f"{host} is a cloud metadata service, which hands out this machine's credentials."
    if is_loopback(host):
        return f"{rule} is a service on this machine, which may trust whoever can reach it."
    if address_of(host):
        return None if is_public(host) else f"{host} is on a private network, which may trust its callers."
    for kind, domains in _OPEN_TO_ALL.items():
        for domain in domains.split():
            if f".{host}".endswith(f".{domain}") or (host[0] == "*" and domain.endswith(host[1:])):
                return f"{host} reaches {kind} that anyone can use: a hook could send there what it can read."
    if host[0] == "*":
        return f"{host} allows every name under {host[2:]}, whoever runs it."
    return None


def canonical_host(text: str) -> str:
    """A name in lower case with no final dot, or an IP address in its usual form with no brackets."""
    if not text.isascii():
        raise InputError(f"The host {text!a} is not ASCII.", "Write the name in its xn-- form.")
    bracketed = text.startswith("[") and text.endswith("]") and ":" in text
    host = text[1:-1] if bracketed else text.lower().removesuffix(".")
    if "%" not in host and (address := address_of(host)):
        return str(address)
    name = _NAME.fullmatch(host) if len(host) <= 253 else None
    if not name:
        raise InputError(f"{text[:260]!a} is not a host name or an IP address.", _FORM)
    # A resolver would read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
    if _NUMBER.fullmatch(name[1]):
        raise InputError(f"{text!a} is not a usual IP address.", "Write four numbers from 0 to 255.")
    return host


def split_authority(text: str) -> tuple[str, int | None]:
    """The host, as written, and the port of `HOST[:PORT]`."""
    parts = _AUTHORITY.fullmatch(text)
    if not parts:
        raise InputError(f"{text[:260]!a} is not a host and a port.", f"{_FORM} Put IPv6 in [brackets].")
    port = int(parts[2]) if parts[2] else None
    if port is not None and not 0 < port < 65536:
        raise InputError(f"The port of {text[:260]!a} is out of range.", "Use a port from 1 to 65535.")
    return parts[1], port


def join_authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def address_of(host: str) -> Address | None:
    """The address that `host` spells, with IPv4-mapped ones unwrapped; None for a name."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host == "localhost"


def is_public(host: str) -> bool:
    """Whether `host` is an address on the public internet."""
    address = address_of(host)
    if not address or (address.version == 6 and address not in _GLOBAL_IPV6):
        return False
    return not any(address in network for network in _NOT_PUBLIC)


def _parse_rule(text: str) -> tuple[str, int | None]:
    text = text.strip()
    if "/" in text or "@" in text:
        # The text is not repeated, since a URL may hold a password.
        raise InputError("A host rule can't be a URL, a path or a range of addresses.", _FORM)
    written, port = (text, None) if address_of(text) else split_authority(text)
    if "*" in written:
        return _wildcard(written), port
    host = canonical_host(written)
    address = address_of(host)
    if address and (address.is_unspecified or address.is_multicast):
        raise InputError(f"{host} is not the address of one host.", "For this machine, write localhost:PORT.")
    return host, port


def _wildcard(text: str) -> str:
    fix = "Name each host, or one owner's domain, such as *.example.com."
    if text == "*":
        raise InputError("The host rule * is too broad.", fix)
    if not text.startswith("*.") or "*" in text[1:]:
        raise InputError(f"In {text!a}, * can stand only for the first part of a name.", fix)
    domain = canonical_host(text[2:])
    if address_of(domain):
        raise InputError(f"In {text!a}, * can't be used with an address.", fix)
    first, _, rest = domain.partition(".")
    if not rest or (len(rest) == 2 and first in _COUNTRY_REGISTRIES):
        raise InputError(f"The host rule *.{domain} is too broad.", fix)
    return f"*.{domain}"
