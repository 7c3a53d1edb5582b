"""The sensor's own vehicle, which is neither static nor a mover."""

import numpy as np
from jaxtyping import Bool

from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matching import match
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import members
from spflow_jax.geometry.surfels import move_surfels
from spflow_jax.methods.rigid.scan import Scan

_REACH = 3.5  # Metres from the sensor.


def own_vehicle(source: Scan, target: Scan, ego: RigidTransform) -> Bool[np.ndarray, "surfels"]:
    """The segments close below the sensor that keep their place in its frame while the scene passes."""
    own = np.zeros(len(source.areas), bool)
    if source.view is None or source.up is None:
        return own
    surface, sensor = source.surface, source.view.sensor
    near = rows_around(surface.tree, source.sensor[None], _REACH + 1)
    if not source.non_ground[near].any():
        return own
    kinds = np.full(len(own), -1)
    kinds[near] = 0
    for rows in members(source.segments(kinds, 0.3)):
        x, y, z = sensor.apply(surface.points[rows]).T
        if np.hypot(x, y).max() < _REACH and z.max() < 0.1:
            riding, static = (
                match(surfels, target.surface.surfels, target.surface.tree, 0.0)[0].mean()
                for surfels in (surface.surfels[rows], move_surfels(surface.surfels[rows], ego.matrix))
            )
            # Glints off a bonnet or a rack come and go, so a few surfels need not match at all.
            own[rows] = riding < min(0.15, static - 0.1) or (len(rows) < 25 and static > 0.5)
    return own
