"""Where each of a spec's mounts lies in a pod's volume."""

import os
from dataclasses import dataclass, field

from sandboxer.mount import Mount
from sandboxer.sandbox.spec import Spec
from sandboxer.workspace.paths import lineage, split


@dataclass(frozen=True, slots=True)
class Place:
    number: int
    """Its name in the volume. Mounts lie side by side there, so that no link leads from one to another."""
    mount: Mount
    is_folder: bool
    covered: dict[str, bool] = field(default_factory=dict)
    """The paths inside it that other mounts cover, and whether each is a folder. They are never sent."""


def places_of(spec: Spec) -> list[Place]:
    places: dict[str, Place] = {}
    for number, mount in enumerate(spec.ordered_mounts()):
        place = Place(number, mount, not mount.source or os.path.isdir(mount.source))
        if parent := next((step for step in lineage(split(mount.target)[0]) if step in places), None):
            places[parent].covered[mount.target[len(parent) + 1 :]] = place.is_folder
        places[mount.target] = place
    return list(places.values())


def mount_points(places: list[Place]) -> list[str]:
    """What must be in the volume before the mounts are made. A folder's name ends in a slash."""
    points = []
    for place in places:
        if place.mount.source:
            inside = {f"/{path}": is_folder for path, is_folder in place.covered.items()}
            for path, is_folder in ({"": place.is_folder} | inside).items():
                points.append(f"{place.number}{path}{'/' * is_folder}")
    return points
