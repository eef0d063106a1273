"""The host's end of a sandbox's only way out: a proxy that applies the allow list."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sandboxer.sandbox.egress.environment import proxy_environment
from sandboxer.sandbox.egress.route import EgressError, Route

if TYPE_CHECKING:
    from sandboxer.sandbox.egress.client import request
    from sandboxer.sandbox.egress.proxy import serve

__all__ = ["EgressError", "Route", "proxy_environment", "request", "serve"]

# These load h11 and ssl, which most sandboxes never need.
_LAZY = {"request": "client", "serve": "proxy"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
