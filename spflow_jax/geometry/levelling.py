"""The ground's main plane, whichever way is up. Lengths are in metres."""

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.normals import fit_planes
from spflow_jax.geometry.rigid import Points, RigidTransform, principal_frame
from spflow_jax.geometry.voxels import spread, voxel_downsample

THICKNESS = 0.2  # Points this close to the ground's surface belong to it.
_FEWEST_VOXELS = 15
_OVERTURN = RigidTransform(np.diag([1.0, -1, -1, 1]))


def level_frame(points: Points, up: Float[np.ndarray, "3"] | None = None) -> RigidTransform | None:
    """The motion that lays the ground's main plane at z = 0 with the scene above it, if there is one.

    The ground is a large plane with little behind it. Geometry cannot tell a floor from a ceiling or a
    corridor's wall, so a plane that faces about `up` (by default z, as for most sensors) comes first.
    Any other must be the plane along which the scene spreads out.
    """
    voxels = voxel_downsample(points, 0.5)[0]
    if len(voxels) < 1000:  # A room.
        voxels = voxel_downsample(points, 0.25)[0]
    if len(voxels) < 2 * _FEWEST_VOXELS:
        return None
    sample = voxels[spread(np.arange(len(voxels)), 1000)]
    normals, variances = fit_planes(voxels, query_tree(build_tree(voxels), sample, 10, np.inf))
    flat, up = variances[:, 0] < 0.03 * variances[:, 1], np.array([0.0, 0, 1]) if up is None else up
    normals *= np.where(normals @ up < 0, -1, 1)[:, None]
    upright, offsets = normals @ up > 0.8, (normals * sample).sum(axis=1)
    for is_upright, least in ((True, 0.03), (False, 0.08)):
        trials = spread(np.flatnonzero(flat & (upright | (not is_upright))), 64)
        heights = normals[trials] @ sample.T - offsets[trials, None]
        support = (np.abs(heights) < THICKNESS) & (np.abs(normals[trials] @ normals.T) > 0.95)
        below, above = (heights < -1).sum(1), (heights > 1).sum(1)
        if is_upright:
            scores = (support.sum(1) - below) * (above > below) * (offsets[trials] < 1)
        else:
            low = heights.var(1) < 0.6 * np.linalg.eigvalsh(np.cov(sample.T))[1]
            scores = (support.sum(1) - np.minimum(below, above)) * low
        if scores.max(initial=0) < max(least * len(sample), _FEWEST_VOXELS):
            continue
        plane = sample[support[scores.argmax()]]
        is_level = normals[trials[scores.argmax()]] @ up > 0.95
        if not is_level and _radius(plane) < 0.4 * _radius(sample):  # The flat side of some object.
            continue
        level = principal_frame(plane)
        height = level.apply(sample)[:, 2]
        if (height < -2 * THICKNESS).sum() > (height > 2 * THICKNESS).sum():
            level = _OVERTURN @ level
        return _floor_under(level, points) if level.rotation[2] @ up < -0.8 else level
    return None


def _radius(points: Points) -> float:
    return float(np.linalg.norm(points - points.mean(axis=0), axis=1).mean())


def _floor_under(ceiling: RigidTransform, points: Points) -> RigidTransform:
    """The level at which the walls end, since a shiny floor returns little.

    If they end nowhere, the plane is no ceiling but the ground under a sensor that hangs upside down.
    """
    depths, step = np.sort(ceiling.apply(points)[:, 2]), THICKNESS / 4
    trials = np.quantile(depths, 0.9) + step * np.arange(40)
    before, at, after = (np.searchsorted(depths, trials + way * THICKNESS) for way in (-1, 0, 1))
    drops = (at - before) / (after - at + 0.002 * len(depths))
    if drops.max() < 3:
        return ceiling
    return _OVERTURN.shifted(np.array([0, 0, trials[drops.argmax()] - step])) @ ceiling
