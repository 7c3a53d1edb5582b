"""A cloud as small oriented surfels."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import Tree, build_tree
from spflow_jax.geometry.normals import fit_planes
from spflow_jax.geometry.packets import nearest_ten
from spflow_jax.geometry.rigid import Matrix, Points
from spflow_jax.geometry.threads import map_together, together
from spflow_jax.geometry.voxels import voxel_downsample

# Each row is a surfel: centre (0:3), normal (3:6), variance across it, radius, variance of its rim.
Surfels = Float[np.ndarray, "n 9"]
ACROSS, RADIUS, RIM = 6, 7, 8

_BLOCK = 4096  # Rows that a thread fits at a time.
_NOISE = 0.015  # Metres, of a LiDAR's range.
_WIDER_VOXELS = (0.4, 1.2)  # Metres, for the views that look past a scan line.
_UNKNOWN = 0.3  # The thickness and radius of a surfel whose surface no view shows.


class Surface(NamedTuple):
    """A scan's surfels, with what searching and segmenting them needs."""

    surfels: Surfels
    tree: Tree
    points: Points
    neighbours: Int[np.ndarray, "n k"]  # Nearest first, from the point itself; n where absent.
    spacing: Float[np.ndarray, "n"]  # To the third nearest point.
    vague: Bool[np.ndarray, "n"]  # On a scan line that travels with the sensor, not with the scene.

    @property
    def normals(self) -> Points:
        return self.surfels[:, 3:6]

    @property
    def thickness(self) -> Float[np.ndarray, "n"]:
        return np.sqrt(self.surfels[:, ACROSS])


def fit_surface(points: Points, up: Float[np.ndarray, "3"] | None = None) -> Surface:
    """Surfels for a cloud in metres that has no more than a point every few centimetres.

    With `up`, the cloud is taken for a LiDAR sweep, whose level lines are the scanner's, not the scene's.
    """
    points = np.ascontiguousarray(points, np.float64)
    tree, views = together(
        lambda: build_tree(points), lambda: [_view(points, size) for size in _WIDER_VOXELS]
    )
    fit = partial(_fit_rows, points, tree, views, up)
    parts = map_together(lambda start: fit(start, start + _BLOCK), range(0, len(points), _BLOCK))
    surfels, neighbours, spacing, vague = map(np.concatenate, zip(*parts, strict=True))
    return Surface(surfels, tree, points, neighbours, spacing, vague)


class _View(NamedTuple):
    """A cloud in larger voxels."""

    size: float
    means: Points
    tree: Tree
    voxels: Int[np.ndarray, "n"]


def _view(points: Points, size: float) -> _View:
    means, voxels = voxel_downsample(points, size)
    return _View(size, means, build_tree(means), voxels)


def _fit_rows(
    points: Points, tree: Tree, views: list[_View], up: Float[np.ndarray, "3"] | None, start: int, stop: int
) -> tuple[np.ndarray, ...]:
    """The surfels, neighbours, spacing and vagueness of a range of rows."""
    own = points[start:stop]
    neighbours = nearest_ten(tree, own, 2.0)
    normals, variances = fit_planes(points, neighbours)
    across, radii = variances[:, 0].copy(), 0.8 * np.sqrt(variances[:, 1] + variances[:, 2])
    rise, spacing = _extents(points, neighbours, np.zeros(3) if up is None else np.array(up))

    # Neighbours along one scan line say nothing of the surface, so a wider view finds the next line.
    level, vague = (rise <= 0.12 * variances[:, 2]) & (up is not None), np.zeros(len(own), bool)
    rows = np.flatnonzero(_is_linear(variances) if up is None else level)
    for view in views:
        needed, slots = np.unique(view.voxels[start + rows], return_inverse=True)
        around = nearest_ten(view.tree, view.means[needed], 7 * view.size)
        wide_normals, wide = (values.take(slots, axis=0) for values in fit_planes(view.means, around))
        use = ~_is_linear(wide) & (level[rows] | (wide[:, 0] < 0.05 * wide[:, 1]))
        normals[rows[use]], across[rows[use]] = wide_normals[use], wide[use, 0]
        radii[rows[use]] = np.maximum(radii[rows[use]], np.sqrt(wide[use, 1]))
        rows = rows[_is_linear(wide) & level[rows]]
        vague[rows] = True
    across[rows], radii[rows] = _UNKNOWN**2, np.maximum(radii[rows], _UNKNOWN)
    if up is not None:
        vague |= level & (np.abs(normals @ up) > 0.9)
    surfels = np.column_stack([own, normals, across + _NOISE**2, radii, (0.6 * radii) ** 2 + _NOISE**2])
    return surfels, neighbours, spacing, vague


def _is_linear(variances: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, "n"]:
    return variances[:, 1] <= 0.05 * variances[:, 2]


@kernel
def _extents(
    points: Points, neighbours: Int[np.ndarray, "n k"], up: Float[np.ndarray, "3"]
) -> tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    """The variance of each neighbourhood along `up`, and the distance to the third neighbour."""
    rise, spacing, k = np.empty(len(neighbours)), np.zeros(len(neighbours)), neighbours.shape[1]
    for query in range(len(neighbours)):
        total, squares, i = 0.0, 0.0, neighbours[query, 0]
        for slot in range(1, k):
            j = neighbours[query, slot] if neighbours[query, slot] < len(points) else i
            x, y, z = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
            height = x * up[0] + y * up[1] + z * up[2]
            total, squares = total + height, squares + height * height
            if slot == 3:
                spacing[query] = np.sqrt(x * x + y * y + z * z)
        rise[query] = squares / k - (total / k) ** 2
    return rise, spacing


@kernel
def move_surfels(surfels: Surfels, motion: Matrix) -> Surfels:
    moved = surfels.copy()
    for i in range(len(surfels)):
        for a in range(3):
            r0, r1, r2 = motion[a, 0], motion[a, 1], motion[a, 2]
            moved[i, a] = r0 * surfels[i, 0] + r1 * surfels[i, 1] + r2 * surfels[i, 2] + motion[a, 3]
            moved[i, 3 + a] = r0 * surfels[i, 3] + r1 * surfels[i, 4] + r2 * surfels[i, 5]
    return moved


@kernel
def centres(surfels: Surfels) -> Points:
    points = np.empty((len(surfels), 3))
    for i in range(len(surfels)):
        for a in range(3):
            points[i, a] = surfels[i, a]
    return points
