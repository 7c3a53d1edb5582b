"""The frame that estimating works in: the caller's axes, in metres, near the origin."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.voxels import spread, voxel_downsample

# Metres. A scene's radius is the median distance of its points from their middle.
_SMALLEST_RADIUS, _USUAL_RADIUS, _LARGE_RADIUS = 0.7, 6.0, 60.0
_WIDEST_SPACING = 0.6
_MAP_DISTANCE = 1000.0


class Frame(NamedTuple):
    """A caller's point p becomes `(p - origin) * zoom`."""

    origin: Float[np.ndarray, "3"]
    zoom: float

    @staticmethod
    def around(points: Points, scale: float) -> "Frame":
        """The frame for a cloud with `scale` metres per unit, and for the rest of its log."""
        middle = np.median(points, axis=0).astype(np.float64)
        zoom = scale * _guess_zoom((points - middle) * scale)
        return Frame(middle * (np.abs(middle).max() * zoom > _MAP_DISTANCE), zoom)

    @property
    def is_map(self) -> bool:
        """Whether the caller's origin is far from the scene."""
        return bool(self.origin.any())

    def inward(self, points: Points) -> Points:
        working = np.array(points, np.float64, order="C")
        return working if self.zoom == 1 and not self.is_map else (working - self.origin) * self.zoom

    def outward(self, points: Points) -> Points:
        return points / self.zoom + self.origin

    def motion_inward(self, motion: RigidTransform) -> RigidTransform:
        return RigidTransform.of(motion.rotation, motion.flow(self.origin) * self.zoom)

    def motion_outward(self, motion: RigidTransform) -> RigidTransform:
        return RigidTransform.of(motion.rotation, self.outward(motion.apply(-self.origin * self.zoom)))


def _guess_zoom(points: Points) -> float:
    """The factor that brings a centred cloud to the size of a street, for which every tolerance is set.

    It enlarges a table top and shrinks millimetres. A large scene that is densely sampled stays as it is.
    """
    radius = float(np.sqrt(np.median(np.einsum("ij,ij->i", points, points))))
    if radius < 1e-6 or _SMALLEST_RADIUS <= radius <= _LARGE_RADIUS:
        return 1.0
    if radius > _LARGE_RADIUS:
        voxels = voxel_downsample(points, radius * 1e-5)[0]
        sample = voxels[spread(np.arange(len(voxels)), 1000)]
        beside = query_tree(build_tree(voxels), sample, 2, np.inf)[:, 1] % len(voxels)
        if np.median(np.linalg.norm(voxels[beside] - sample, axis=1)) < _WIDEST_SPACING:
            return 1.0
    return _USUAL_RADIUS / radius
