"""Bringing hooks' writes from the server into the member's tree, through the same filter as at home."""

from sandboxer.remote.checkout import Checkout
from sandboxer.team.parcel import Parcel
from sandboxer.workspace import sync
from sandboxer.workspace.filter import Filter
from sandboxer.workspace.paths import join, relative
from sandboxer.workspace.tree import Change, is_kind, same


def carry_out(checkout: Checkout, whole: Parcel, granted: tuple[str, ...], newer: set[str]) -> sync.Reasons:
    """Returns why each refused path was, relative to the project. The checkout must be current.

    `newer` has the paths that the member has changed since the hooks ran.
    """
    parcel, held, layout = whole.inside(checkout.folder), checkout.tree.entries, checkout.layout
    outside = (
        it.path for it in whole.changes() if checkout.folder and not relative(it.path, checkout.folder)
    )
    refused = dict.fromkeys(outside, "outside the project")
    wanted = [change for change in parcel.changes() if not same(held.get(change.path), change.new)]
    changes = [Change(path, held.get(path), new) for path, _, new in wanted]
    hidden = frozenset(filter(None, (relative(path, checkout.root) for path in layout.masks)))
    grants = frozenset("" if path == "." else path for path in granted)
    rules = Filter(checkout.root, checkout.scratch, layout, hidden, grants, lambda _: False)
    refused |= sync.over_limit(changes) or rules.refusals(changes, held, parcel)
    for path, old, _ in wanted:
        # The server knows a link by its stand-in.
        known = checkout.listing.get(join(checkout.folder, path)) if is_kind(held.get(path), "link") else None
        if not same(old, known or held.get(path)):
            refused.setdefault(path, "conflict: it changed on your machine meanwhile, or git ignores it")
    sync.spread(refused, changes, () if checkout.folder else newer)
    sync.apply_out(changes, refused, parcel, checkout.tree)
    return refused
