"""Which way is up in a scan, if any way is. Lengths are in metres."""

from typing import NamedTuple

import numpy as np

from spflow_jax.geometry.levelling import level_frame
from spflow_jax.geometry.matrices import Vector
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.surfels import Surface
from spflow_jax.geometry.voxels import voxel_downsample

_FLATNESS = 0.35  # A scene whose height is under this share of its width has a vertical.


class Orientation(NamedTuple):
    level: RigidTransform | None  # Lays the ground at z = 0, if there is one.
    up: Vector | None
    is_level: bool  # The scene spreads out along the ground, or the ground faces the sensor's z.
    is_planar: bool  # The scanner sweeps a single plane.


def orient(points: Points, hint: Vector | None) -> Orientation:
    """The vertical is the ground's normal, or else the direction in which a flat scene is thinnest."""
    spreads, axes = np.linalg.eigh(np.cov(voxel_downsample(points, 1.0)[0].T, bias=True))
    is_planar, is_flat = spreads[0] < 0.01**2 < spreads[1], spreads[0] < _FLATNESS**2 * spreads[1]
    level = None if is_planar else level_frame(points, hint)
    if level is None:
        return Orientation(None, axes[:, 0] if is_flat else None, is_flat, is_planar)
    return Orientation(level, level.rotation[2], is_flat or level.rotation[2, 2] > 0.8, False)


def along_walls(surface: Surface, rough: Vector) -> Vector:
    """The direction near `rough` that lies within the most surfaces: the vertical, where no ground shows."""
    normals, up = surface.normals[surface.thickness < 0.03], rough
    for _ in range(4):
        upright = 1 / (1 + (normals @ up / 0.1) ** 2) ** 2
        pull = 0.02 * (1 + upright.sum()) * np.outer(rough, rough)
        up = np.linalg.eigh((normals.T * upright) @ normals - pull)[1][:, 0]
    return up


def upright_rotation(up: Vector | None) -> RigidTransform:
    """A rotation that takes `up` to z."""
    if up is None:
        return RigidTransform.identity()
    axis = np.eye(3)[np.abs(up).argmin()]
    side = np.cross(up, axis) / np.linalg.norm(np.cross(up, axis))
    return RigidTransform.of(np.array([np.cross(side, up), side, up]), np.zeros(3))
