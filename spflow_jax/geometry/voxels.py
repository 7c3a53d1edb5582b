"""Thinning a cloud to one point per cell of a grid."""

import numpy as np
from jaxtyping import Int

from spflow_jax.geometry.rigid import Points

_CELLS_PER_AXIS = 2**21  # Three indices share one 64-bit key.


def cell_ids(points: Points, size: float) -> Int[np.ndarray, "n"]:
    """Numbers the occupied cells from 0, in an order that does not depend on the order of the rows."""
    # The origin is mid-cell, so that a flat cloud does not straddle two layers by rounding.
    index = np.clip(points / size + (_CELLS_PER_AXIS // 2 + 0.5), 0, _CELLS_PER_AXIS - 1).astype(np.int64)
    keys = (index[:, 0] * _CELLS_PER_AXIS + index[:, 1]) * _CELLS_PER_AXIS + index[:, 2]
    return np.unique(keys, return_inverse=True)[1]


def thin(points: Points, size: float) -> tuple[Points, Int[np.ndarray, "n"]]:
    """The mean of each occupied cell, and the cell of each point."""
    cells = cell_ids(points, size)
    return cell_means(points, cells), cells


def cell_means(vectors: Points, cells: Int[np.ndarray, "n"]) -> Points:
    sums = np.stack([np.bincount(cells, column) for column in vectors.T], axis=1)
    return sums / np.bincount(cells)[:, None]


def spread(rows: Int[np.ndarray, "n"], most: int) -> Int[np.ndarray, "picked"]:
    """At most `most` of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
