"""Coordinate frames, named by where x, y and z point: forward, back, left, right, up or down."""

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError

VELODYNE = "flu"
CAMERA = "luf"

_DIRECTIONS = {
    "f": (1, 0, 0),
    "b": (-1, 0, 0),
    "l": (0, 1, 0),
    "r": (0, -1, 0),
    "u": (0, 0, 1),
    "d": (0, 0, -1),
}


def basis(axes: str) -> Float[np.ndarray, "3 3"]:
    """The matrix whose rows are the frame's x, y and z in (forward, left, up) coordinates."""
    rows = np.array([_DIRECTIONS.get(letter, (0, 0, 0)) for letter in axes.lower()], np.float32)
    if len(rows) != 3 or np.linalg.matrix_rank(rows) != 3:
        raise SpflowError(
            f"Axes '{axes}' are not a frame. Give the directions of x, y and z as three of the letters "
            f"f/b (forward, back), l/r (left, right) and u/d (up, down), such as '{VELODYNE}' or 'rdf'."
        )
    return rows


def conversion(old: str, new: str) -> Float[np.ndarray, "3 3"]:
    """The matrix M for which `vectors @ M` turns row vectors in the `old` frame into the `new` one."""
    return basis(old) @ basis(new).T


def vertical_axis(points: Float[np.ndarray, "n 3"]) -> tuple[int, bool]:
    """Which of x, y and z is vertical, and whether it points up: a scan is flat, and heavy at the bottom."""
    sample = points[:: max(len(points) // 5000, 1)].astype(np.float64)
    low, high = np.quantile(sample, (0.02, 0.98), axis=0)
    vertical = int(np.argmin(high - low))
    heights = sample.clip(low, high)[:, vertical]
    return vertical, bool(((heights - heights.mean()) ** 3).sum() >= 0)


def guess_axes(points: Float[np.ndarray, "n 3"]) -> str:
    """The usual frame for a scan's `vertical_axis`."""
    vertical, upward = vertical_axis(points)
    return ("ulf", CAMERA, VELODYNE)[vertical].replace("u", "u" if upward else "d")
