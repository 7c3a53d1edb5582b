"""Thinning a cloud to one point per cell of a grid."""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.rigid import Points

_CELLS_PER_AXIS = 2**21  # Three indices share one 64-bit key.


def voxel_ids(points: Points, size: float) -> Int[np.ndarray, "n"]:
    """Numbers the occupied cells from 0, in an order that does not depend on the order of the rows."""
    # The origin is mid-cell, so that a flat cloud does not straddle two layers by rounding.
    index = np.clip(points / size + (_CELLS_PER_AXIS // 2 + 0.5), 0, _CELLS_PER_AXIS - 1).astype(np.int64)
    keys = (index[:, 0] * _CELLS_PER_AXIS + index[:, 1]) * _CELLS_PER_AXIS + index[:, 2]
    return np.unique(keys, return_inverse=True)[1]


def voxel_downsample(points: Points, size: float) -> tuple[Points, Int[np.ndarray, "n"]]:
    """The mean of each occupied cell, and the cell of each point."""
    cells = voxel_ids(points, size)
    return voxel_means(points, cells), cells


def voxel_means(vectors: Points, cells: Int[np.ndarray, "n"]) -> Points:
    sums = np.stack([np.bincount(cells, column) for column in vectors.T], axis=1)
    return sums / np.bincount(cells)[:, None]


def area_weights(points: Points) -> Float[np.ndarray, "n"]:
    """Weights under which every occupied 2 m cell counts about the same, however densely it was scanned."""
    cells = voxel_ids(points, 2.0)
    return 1 / (np.bincount(cells)[cells] + 3)


def draw(weights: Float[np.ndarray, "n"], count: int) -> tuple[Int[np.ndarray, "k"], Float[np.ndarray, "k"]]:
    """`count` evenly spaced draws in proportion to the weights: the rows, and how often each was drawn."""
    total = np.cumsum(weights)
    drawn = np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1])
    rows, counts = np.unique(drawn, return_counts=True)
    return rows, counts.astype(float)


def spread(rows: Int[np.ndarray, "n"], most: int) -> Int[np.ndarray, "picked"]:
    """At most `most` of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
