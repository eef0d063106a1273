"""A project's own policy file may tighten its policy. Whatever else it says is a request to the user."""

from typing import Any, get_args

from sandboxer.policy.model import LISTS, Layer, LimitChanges, Policy, Transcript, limits_of

PROJECT_POLICY = ".sandboxer/policy.toml"

_TRANSCRIPT_ORDER = get_args(Transcript)


def split_request(policy: Policy, wanted: Layer) -> tuple[Policy, Layer]:
    """The policy as the file tightens it, and the part of the file that the user has not granted."""
    tighter: dict[str, Any] = {}
    pending: dict[str, Any] = {}
    for key in ("workspace", "background", "transcript"):
        want, have = getattr(wanted, key), getattr(policy, key)
        if want is not None and want != have:
            rank = _TRANSCRIPT_ORDER.index if key == "transcript" else int
            (tighter if rank(want) < rank(have) else pending)[key] = want
    for key in ("image", "setup"):
        if getattr(wanted, key) not in (None, getattr(policy, key)):
            pending[key] = getattr(wanted, key)
    for key in LISTS:
        pending[key] = tuple(item for item in getattr(wanted, key) if item not in getattr(policy, key))

    limits = limits_of(wanted, own=True)
    lower = {key: value for key, value in limits.items() if value < getattr(policy.limits, key)}
    if "max_timeout" in limits:
        lower["max_timeout"] = min(limits["max_timeout"], policy.limits.max_timeout)
    elif "timeout" in lower:
        lower["max_timeout"] = min(lower["timeout"], policy.limits.max_timeout)
    higher = {key: value for key, value in limits.items() if value > getattr(policy.limits, key)}
    tightened = policy.under(Layer(**tighter, limits=LimitChanges(**lower)), own=True)
    return tightened, Layer(**pending, limits=LimitChanges(**higher))
