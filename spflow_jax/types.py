"""Clouds and pairs. Units are metres. Both are named tuples, hence JAX pytrees, without importing JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

Vectors = Float[np.ndarray, "*batch n 3"]
# For arrays that NumPy makes on the host and a compiled step then reads as JAX arrays.
HostOrDevice = Any


class Cloud(NamedTuple):
    """Points in metres, with unit normals (of either sign) and RGB colours in [0, 1] where they are known."""

    points: Float[HostOrDevice, "*batch n 3"]
    normals: Float[HostOrDevice, "*batch n 3"] | None = None
    colors: Float[HostOrDevice, "*batch n 3"] | None = None
    times: Float[HostOrDevice, "*batch n"] | None = None  # Seconds from the scan's own time stamp.

    def take(self, rows: np.ndarray | slice) -> "Cloud":
        """The given rows (indices, a mask or a slice) of every field."""
        return Cloud(*(None if field is None else field[rows] for field in self))


class Pair(NamedTuple):
    """A source cloud and a later target cloud, whose rows do not correspond.

    `flow` is the true flow of each source point where it is known, ego motion included.
    """

    source: Cloud
    target: Cloud
    flow: Vectors | None = None


# Takes a source and a target of any size, with finite rows, and gives one vector per source row.
FlowMethod = Callable[[Cloud, Cloud], Vectors]


def valid_rows(
    points: Float[np.ndarray, "n 3"], *fields: Float[np.ndarray, "n 3"] | None
) -> Bool[np.ndarray, "n"]:
    """The rows that hold a return, and a value in each further field that is given.

    Drivers and exporters mark a missing return with NaN, with the largest float or with three zeros.
    """
    x, y, z = points.T != 0
    columns = (column for field in (points, *fields) if field is not None for column in field.T)
    return np.logical_and.reduce([x | y | z, *(np.abs(column) < np.float32(1e12) for column in columns)])


def is_rigid(matrix: Float[np.ndarray, "..."]) -> bool:
    """Whether this is a 4 × 4 rotation and translation, to within the rounding of a text file."""
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or not np.allclose(matrix[3], (0, 0, 0, 1)):
        return False
    rotation = matrix[:3, :3]
    return bool(np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2) and np.linalg.det(rotation) > 0)
