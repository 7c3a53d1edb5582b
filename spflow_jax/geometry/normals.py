"""Surface normals by principal component analysis."""

import numba
import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

_QUERIES_AT_ONCE = 65_536


def estimate_normals(
    points: Float[np.ndarray, "n 3"],
    k: int = 32,
    radius: float = np.inf,
    queries: Float[np.ndarray, "q 3"] | None = None,
) -> Float[np.ndarray, "q 3"]:
    """Unit normals, of either sign, at `queries` (every point by default).

    Each comes from the k nearest points within `radius`, the point itself included.
    """
    points = np.ascontiguousarray(points, np.float64)
    queries = points if queries is None else queries
    tree = KDTree(points, balanced_tree=False)
    normals = np.empty((len(queries), 3), np.float32)
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        rows = tree.query(queries[block], k, distance_upper_bound=radius)[1]
        normals[block] = fit_planes(points, rows.reshape(-1, k))[0]
    return normals


@numba.njit(cache=True, nogil=True)
def fit_planes(
    points: Float[np.ndarray, "n 3"], rows: Int[np.ndarray, "q k"]
) -> tuple[Float[np.ndarray, "q 3"], Float[np.ndarray, "q 3"]]:
    """Each neighbourhood's normal and its three principal variances, smallest first.

    Rows of n or more are absent neighbours, as SciPy's KD-tree marks them.
    """
    normals, variances = np.empty((len(rows), 3)), np.empty((len(rows), 3))
    scatter, axes, total, offset = np.empty((3, 3)), np.empty((3, 3)), np.empty(3), np.empty(3)
    for query in range(len(rows)):
        scatter[:], total[:], count = 0.0, 0.0, 0
        for row in rows[query]:
            if row < len(points):
                count += 1
                for a in range(3):
                    offset[a] = points[row, a] - points[rows[query, 0], a]
                    total[a] += offset[a]
                    for b in range(a + 1):
                        scatter[a, b] += offset[a] * offset[b]
        count = max(count, 1)
        for a in range(3):
            for b in range(a + 1):
                scatter[a, b] = scatter[b, a] = (scatter[a, b] - total[a] * total[b] / count) / count
        _diagonalise(scatter, axes)
        least, most = 2, 0
        for a in range(3):
            least = a if scatter[a, a] < scatter[least, least] else least
            most = a if scatter[a, a] > scatter[most, most] else most
        for slot, a in enumerate((least, 3 - least - most, most)):
            variances[query, slot] = max(scatter[a, a], 0.0)
            normals[query, slot] = axes[slot, least]
    return normals, variances


@numba.njit(cache=True, nogil=True)
def _diagonalise(matrix: Float[np.ndarray, "3 3"], axes: Float[np.ndarray, "3 3"]) -> None:
    """Jacobi rotations in place: LAPACK costs more to call than this size needs. Columns of `axes` follow."""
    axes[:] = 0.0
    axes[0, 0] = axes[1, 1] = axes[2, 2] = 1.0
    negligible = 1e-12 * (matrix[0, 0] + matrix[1, 1] + matrix[2, 2])
    for _ in range(5):
        for p, q, r in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
            if abs(matrix[p, q]) <= abs(negligible):
                continue
            half = (matrix[q, q] - matrix[p, p]) / (2 * matrix[p, q])
            tan = np.copysign(1.0, half) / (abs(half) + np.sqrt(half * half + 1))
            cos = 1 / np.sqrt(tan * tan + 1)
            sin = tan * cos
            matrix[p, p] -= tan * matrix[p, q]
            matrix[q, q] += tan * matrix[p, q]
            matrix[p, q] = matrix[q, p] = 0.0
            rp, rq = matrix[r, p], matrix[r, q]
            matrix[r, p] = matrix[p, r] = cos * rp - sin * rq
            matrix[r, q] = matrix[q, r] = sin * rp + cos * rq
            for a in range(3):
                ap, aq = axes[a, p], axes[a, q]
                axes[a, p], axes[a, q] = cos * ap - sin * aq, sin * ap + cos * aq
