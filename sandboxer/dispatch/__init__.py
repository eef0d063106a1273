"""The way of an event: find its hooks, run them, filter and merge their replies, and log the runs."""

from sandboxer.dispatch.dispatcher import Dispatcher, unanswered
from sandboxer.dispatch.firing import Call

__all__ = ["Call", "Dispatcher", "unanswered"]
