"""Where the sensor stood, which free space depends on and few files state."""

import numpy as np

from spflow_jax.geometry.free_space import RangeImage, range_image
from spflow_jax.geometry.rigid import Points, RigidTransform

_ROOF_HEIGHT = 1.8  # Metres, of the sensor, where a scan's origin is on the ground under its vehicle.
_DENSE = 25_000  # Points.
_CLEAR_VIEW, _USABLE_VIEW = 0.04, 0.1  # Shares of a scan that the rest hides.


def find_view(
    points: Points, upright: RigidTransform, level: RigidTransform | None, in_map: bool
) -> RangeImage | None:
    """The view from the sensor, which is a place from where the scan hardly hides itself.

    That is the origin, unless the cloud came `in_map` coordinates, or a roof above it or above the middle.
    """
    sample = upright.apply(points[:: len(points) // 2000 + 1])
    middle = np.median(sample, axis=0)
    radius = np.median(np.linalg.norm(sample - middle, axis=1))
    is_dense = len(points) > _DENSE  # A sparse cloud hides little of itself from anywhere.
    places = [np.zeros(3)] if not in_map and np.linalg.norm(middle) < 6 * radius else []
    if level is not None:
        roof = _ROOF_HEIGHT - level.translation[2]
        places += [np.array([*place[:2], roof]) for place in (*places, middle)[: len(places) + is_dense]]
    views = []
    for place in places:
        views.append(range_image(points, upright.shifted(-place)))
        if views[-1].hidden < _CLEAR_VIEW:
            break
    best = min(views, key=lambda view: view.hidden, default=None)
    return best if best and best.hidden < _USABLE_VIEW else None
