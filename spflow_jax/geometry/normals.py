"""Surface normals by principal component analysis."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from spflow_jax.geometry.compiled import inlined, kernel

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


@kernel
def fit_planes(
    points: Float[np.ndarray, "n 3"], rows: Int[np.ndarray, "q k"]
) -> tuple[Float[np.ndarray, "q 3"], Float[np.ndarray, "q 3"]]:
    """Each neighbourhood's normal and its three principal variances, smallest first.

    Rows of n or more are absent neighbours, as SciPy's KD-tree marks them.
    """
    moments = np.empty((6, len(rows)))
    for query in range(len(rows)):
        first, count = min(rows[query, 0], len(points) - 1), 1e-30
        x = y = z = xx = yy = zz = xy = xz = yz = 0.0
        for slot in range(rows.shape[1]):
            row = rows[query, slot]
            if row < len(points):
                a, b = points[row, 0] - points[first, 0], points[row, 1] - points[first, 1]
                c = points[row, 2] - points[first, 2]
                x, y, z, count = x + a, y + b, z + c, count + 1
                xx, yy, zz, xy, xz, yz = (
                    xx + a * a,
                    yy + b * b,
                    zz + c * c,
                    xy + a * b,
                    xz + a * c,
                    yz + b * c,
                )
        x, y, z = x / count, y / count, z / count
        for slot, moment in enumerate((xx / count - x * x, yy / count - y * y, zz / count - z * z)):
            moments[slot, query] = moment
        for slot, moment in enumerate((xy / count - x * y, xz / count - x * z, yz / count - y * z)):
            moments[3 + slot, query] = moment
    normals, variances = np.empty((len(rows), 3)), np.empty((len(rows), 3))
    for query in range(len(rows)):  # On its own, this loop vectorises.
        xx, yy, zz = moments[0, query], moments[1, query], moments[2, query]
        xy, xz, yz = moments[3, query], moments[4, query], moments[5, query]
        least, most = _extreme_eigenvalues(xx, yy, zz, xy, xz, yz)
        variances[query, 0], variances[query, 2] = max(least, 0.0), most
        variances[query, 1] = max(xx + yy + zz - least - most, 0.0)
        normal = _null_vector(xx - least, yy - least, zz - least, xy, xz, yz)
        normals[query, 0], normals[query, 1], normals[query, 2] = normal
    return normals, variances


@inlined
def _extreme_eigenvalues(
    xx: float, yy: float, zz: float, xy: float, xz: float, yz: float
) -> tuple[float, float]:
    """Of a symmetric matrix, by the trigonometric solution of its cubic. LAPACK costs more just to call."""
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    size = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-60
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    # The cosine of a third of the angle is 0.5 + u, where u √(6 + 4u) = side. Newton's method finds it.
    side = np.sqrt(1 + min(max(determinant / (2 * size**3), -1.0), 1.0))
    u = side / 2.7
    for _ in range(3):
        u -= (u * (6 + 4 * u) - side * np.sqrt(6 + 4 * u)) / (6 + 6 * u)
    cosine, sine = 0.5 + u, np.sqrt(max((0.5 - u) * (1.5 + u), 0.0))
    return mean - size * (cosine + np.sqrt(3.0) * sine), mean + 2 * size * cosine


@inlined
def _null_vector(
    xx: float, yy: float, zz: float, xy: float, xz: float, yz: float
) -> tuple[float, float, float]:
    """A unit vector that a singular symmetric matrix takes to zero: the longest cross product of two rows."""
    x, y, z, longest = 0.0, 0.0, 1.0, 1e-18 * (xx + yy + zz) ** 4
    crosses = (
        (xy * yz - xz * yy, xz * xy - xx * yz, xx * yy - xy * xy),
        (xy * zz - xz * yz, xz * xz - xx * zz, xx * yz - xy * xz),
        (yy * zz - yz * yz, yz * xz - xy * zz, xy * yz - yy * xz),
    )
    for a, b, c in crosses:
        if a * a + b * b + c * c > longest:
            x, y, z, longest = a, b, c, a * a + b * b + c * c
    if x == 0 and y == 0 and zz > 0.1 * (xx + yy + zz):  # The points are on a line: any normal to it will do.
        x, y, z = 0.0, zz, -yz
    length = np.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length
