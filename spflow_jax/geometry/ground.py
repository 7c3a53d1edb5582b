"""Finding the ground, whichever way is up."""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.normals import fit_planes
from spflow_jax.geometry.rigid import Points, RigidTransform, principal_frame
from spflow_jax.geometry.segments import components, link_rows
from spflow_jax.geometry.voxels import spread, voxel_downsample
from spflow_jax.types import valid_rows

_CELL = 0.5  # Metres, like every length here.
_THICKNESS = 0.2  # Points this close to the ground's surface belong to it.
_HEADROOM = 2.0  # Branches and roofs above this do not hide the ground below them.
_STEP, _SLOPE = 0.1, 0.25  # Neighbouring ground differs in height by at most a step plus a slope.
_FAR_SLOPE = 0.015  # Where no ground shows in between.
_LEAST_SHARE = 0.08  # Of the occupied cells, on the ground's main plane.
_LEAST_CELLS = 30  # More than the bonnet or roof of a car covers.
_WIDEST_GAP = 8.0  # Between scan rings, or across a shadow.
_FOOT = 0.1


def find_ground(points: Points) -> Bool[np.ndarray, "n"]:
    """Which points, in metres, lie on the ground. None do if the cloud shows no ground."""
    ground = np.zeros(len(points), bool)
    finite = valid_rows(points)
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
    cells = voxel_downsample(points, _CELL)[0]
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
    footprints, height = points * [1, 1, 0], points[:, 2]
    columns, column = voxel_downsample(footprints, _CELL)
    bottom, top = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    np.minimum.at(bottom, column, height)
    np.maximum.at(top, column, np.where(height < bottom[column] + _HEADROOM, height, -np.inf))
    bare = _bare_columns(columns, bottom, top - bottom < _THICKNESS)
    if not bare.any():
        return np.zeros(len(points), bool)

    # Under anything that stands on it, the ground is as high as the bare ground nearby.
    surface = (bottom + top) / 2
    nearby = query_tree(build_tree(columns[bare]), columns[~bare], 3, _WIDEST_GAP)
    nearby = np.where(nearby < bare.sum(), nearby, nearby[:, :1])
    surface[~bare] = np.median(np.append(surface[bare], -np.inf)[nearby], axis=1)
    above = height - surface[column]
    ground = above < _THICKNESS

    # A low point with more points straight above it is the foot of a wheel, a leg or a wall.
    legs = footprints[~ground & (above < 3 * _THICKNESS)]
    feet = np.flatnonzero(ground & ~bare[column])
    ground[feet] = query_tree(build_tree(legs), footprints[feet], 1, _FOOT)[:, 0] == len(legs)
    return ground


def _bare_columns(
    columns: Points, bottom: Float[np.ndarray, "n"], flat: Bool[np.ndarray, "n"]
) -> Bool[np.ndarray, "n"]:
    """The wide patches of flat columns that gentle slopes join to the main plane."""
    own = np.arange(len(columns))[:, None]
    neighbours = query_tree(build_tree(columns), columns, 16, _WIDEST_GAP)
    neighbours = np.where(neighbours < len(columns), neighbours, own)
    gaps = np.hypot(*(axis[neighbours] - axis[own] for axis in columns.T[:2]))
    rise = (bottom[own] - bottom[neighbours]) / (_STEP + _SLOPE * gaps)
    # Reflections put a few returns below the real ground, so two lower neighbours prove nothing.
    low = flat & ((rise > 1).sum(1) < 3)
    gentle = np.abs(rise) < 1
    graph = link_rows(np.where(gentle, neighbours, own), gaps)
    patches = components(graph, low - 1, np.full(len(columns), 3 * _CELL))
    wide = low & (np.bincount(patches + 1)[patches + 1] >= _LEAST_CELLS)
    regions = components(graph, low - 1, np.full(len(columns), _WIDEST_GAP))
    bare = wide & np.isin(regions, regions[wide & (np.abs(bottom) < 2 * _THICKNESS)])

    # Far away the ground is short arcs of scan rings. Each joins if it is level with the ground before it.
    for _ in range(4):
        rows = np.flatnonzero(low & ~bare)
        nearest = query_tree(build_tree(columns[bare]), columns[rows], 1, 3 * _WIDEST_GAP)[:, 0]
        rows, nearest = rows[nearest < bare.sum()], np.flatnonzero(bare)[nearest[nearest < bare.sum()]]
        gaps = np.linalg.norm(columns[rows] - columns[nearest], axis=1)
        bare[rows] = np.abs(bottom[rows] - bottom[nearest]) < _STEP + _FAR_SLOPE * gaps
    return bare
