"""Fast point feature histograms (Rusu, Blodow and Beetz, 2009), binned and weighted as in Open3D."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from spflow_jax.geometry.rigid import Points

_BINS = 11


def fpfh(points: Points, normals: Points, radius: float, k: int = 100) -> Float[np.ndarray, "n 33"]:
    """Each point's histograms over its k nearest within `radius`. The normals' signs matter."""
    count = len(points)
    distances, rows = KDTree(points).query(points, k, distance_upper_bound=radius, workers=-1)
    centres, slots = np.nonzero((distances > 0) & np.isfinite(distances))
    others, distances = rows[centres, slots], distances[centres, slots]
    lines = (points.take(others, 0) - points.take(centres, 0)) / distances[:, None]
    angles = _pair_angles(lines, normals.take(centres, 0), normals.take(others, 0))
    bins = ((angles + 1) * (_BINS / 2)).astype(int).clip(0, _BINS - 1) + _BINS * np.arange(3)[:, None]
    counts = np.bincount((3 * _BINS * centres + bins).ravel(), minlength=3 * _BINS * count)
    own = _percentages(counts.reshape(count, -1))
    return own + _percentages(csr_array((distances**-2, (centres, others)), (count, count)) @ own)


def _pair_angles(lines: Points, first: Points, second: Points) -> Float[np.ndarray, "3 n"]:
    """The three angles of each pair in its Darboux frame, scaled to [-1, 1]."""
    along_first, along_second, between = _dot(first, lines), _dot(second, lines), _dot(first, second)
    # The frame sits on whichever normal is closer to the line; swapping the two reverses the line.
    swap = np.abs(along_first) < np.abs(along_second)
    near, far = np.where(swap, (-along_second, -along_first), (along_first, along_second))
    sine = np.sqrt(np.maximum(1 - near**2, 1e-30))
    turn = np.arctan2((far - near * between) / sine, between) / np.pi
    return np.stack([turn, _dot(np.cross(lines, first), second) / sine, near])


def _dot(a: Points, b: Points) -> Float[np.ndarray, "n"]:
    return np.einsum("ni,ni->n", a, b)


def _percentages(histograms: Float[np.ndarray, "n 33"]) -> Float[np.ndarray, "n 33"]:
    totals = histograms[:, :_BINS].sum(axis=1, keepdims=True)
    return 100 * histograms / np.where(totals > 0, totals, 1)
