"""Finding the ground, whichever way is up."""

import numba
import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.normals import fit_planes
from spflow_jax.geometry.rigid import Points, RigidTransform, principal_frame
from spflow_jax.geometry.voxels import spread, thin

_CELL = 0.5  # Metres, like every length here.
_THICKNESS = 0.2  # Points this close to the ground's surface belong to it.
_HEADROOM = 2.0  # Branches and roofs above this do not hide the ground below them.
_STEP, _SLOPE = 0.1, 0.25  # Neighbouring ground differs in height by at most a step plus a slope.
_LEAST_SHARE = 0.08  # Of the occupied cells, on the ground's main plane.
_LEAST_CELLS = 30


def find_ground(points: Points) -> Bool[np.ndarray, "n"]:
    """Which points, in metres, lie on the ground. None do if the cloud shows no ground."""
    ground = np.zeros(len(points), bool)
    finite = np.isfinite(points).all(1)
    if finite.any():
        points = principal_frame(points[finite]).apply(points[finite])
        level = level_frame(points)
        if level is not None:
            ground[finite] = on_ground(level.apply(points))
    return ground


def level_frame(points: Points) -> RigidTransform | None:
    """The motion that lays the ground's main plane at z = 0 with the scene above it, if there is one.

    The ground is the largest plane that has little behind it and along which the scene spreads out.
    """
    cells = thin(points, _CELL)[0]
    if len(cells) < _LEAST_CELLS:
        return None
    sample = cells[spread(np.arange(len(cells)), 2000)]
    normals, variances = fit_planes(cells, query_tree(build_tree(cells), sample, 10, np.inf))
    trials = spread(np.flatnonzero(variances[:, 0] < 0.03 * variances[:, 1]), 150)
    if not len(trials):
        return None
    heights = normals[trials] @ sample.T - (normals * sample)[trials].sum(1, keepdims=True)
    support = (np.abs(heights) < _THICKNESS) & (np.abs(normals[trials] @ normals.T) > 0.95)
    behind = np.minimum((heights > 1).sum(1), (heights < -1).sum(1))
    # A wall has the scene in front of it, as deep as the wall is high or deeper.
    spreads = np.linalg.eigvalsh(np.cov(sample.T))
    low = heights.var(1) < 0.6 * spreads[1]
    scores = (support.sum(1) - behind) * low
    if scores.max() < max(_LEAST_SHARE * len(sample), _LEAST_CELLS):
        return None
    level = principal_frame(sample[support[scores.argmax()]])
    height = level.apply(sample)[:, 2]
    if (height < -2 * _THICKNESS).sum() > (height > 2 * _THICKNESS).sum():
        level = RigidTransform(np.diag([1.0, -1, -1, 1])) @ level
    return level


def on_ground(points: Points) -> Bool[np.ndarray, "n"]:
    """Which points lie on the ground, given in a `level_frame`. It follows slopes away from the plane."""
    columns, column = thin(points * [1, 1, 0], _CELL)
    height = points[:, 2]
    bottom, top = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    np.minimum.at(bottom, column, height)
    np.maximum.at(top, column, np.where(height < bottom[column] + _HEADROOM, height, -np.inf))
    neighbours = query_tree(build_tree(columns), columns, 16, 8.0)
    bare = _grow(columns, bottom, top - bottom < _THICKNESS, neighbours)
    if not bare.any():
        return np.zeros(len(points), bool)
    # Under anything that stands on it, the ground is as high as the bare ground nearby.
    surface = (bottom + top) / 2
    nearby = query_tree(build_tree(columns[bare]), columns[~bare], 3, 8.0)
    nearby = np.where(nearby < bare.sum(), nearby, nearby[:, :1])
    surface[~bare] = np.median(np.append(surface[bare], -np.inf)[nearby], axis=1)
    return height < surface[column] + _THICKNESS


@numba.njit(cache=True, nogil=True)
def _grow(
    columns: Points,
    bottom: Float[np.ndarray, "n"],
    flat: Bool[np.ndarray, "n"],
    neighbours: Int[np.ndarray, "n k"],
) -> Bool[np.ndarray, "n"]:
    """The flat columns that gentle slopes join to the main plane, less those raised above their neighbours."""
    count = len(columns)
    joined, low = np.zeros(neighbours.shape, np.bool_), flat.copy()
    for i in range(count):
        lower = 0
        for slot, j in enumerate(neighbours[i]):
            if j < count:
                gap = np.hypot(columns[i, 0] - columns[j, 0], columns[i, 1] - columns[j, 1])
                joined[i, slot] = abs(bottom[i] - bottom[j]) < _STEP + _SLOPE * gap
                lower += bottom[j] < bottom[i] and not joined[i, slot]
        low[i] &= lower < 3  # Reflections put a few returns below the real ground.
    bare = low & (np.abs(bottom) < 2 * _THICKNESS)
    queue, end = np.empty(count, np.int64), 0
    for i in range(count):
        queue[end] = i
        end += bare[i] and end < count - 1
    done = 0
    while done < end:
        i = queue[done]
        done += 1
        for slot, j in enumerate(neighbours[i]):
            if joined[i, slot] and low[j] and not bare[j]:
                bare[j], queue[end] = True, j
                end += 1
    return bare
