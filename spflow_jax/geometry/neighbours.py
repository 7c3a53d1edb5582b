"""Neighbour search. Distances come from coordinate differences, which stay exact far from the origin."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import build_tree, query_tree

_LARGEST_MISMATCH = 1.0  # Metres. Points that leave the view have no partner at any distance.


def nearest(
    queries: Float[np.ndarray, "q 3"], points: Float[np.ndarray, "n 3"], k: int
) -> Int[np.ndarray, "q k"]:
    """The rows of each query's k nearest points, nearest first. A short list repeats its first entry."""
    queries, points = (np.array(cloud, np.float64, order="C") for cloud in (queries, points))
    rows = query_tree(build_tree(points), queries, k, np.inf)
    return np.where(rows < len(points), rows, rows[:, :1] % len(points)).astype(np.int32)


def mismatch_to(target: Float[np.ndarray, "m 3"]) -> Callable[[Float[np.ndarray, "n 3"]], float]:
    """A label-free error of warped points: their mean distance to the target, each at most a metre."""
    target = np.array(target, np.float64, order="C")
    tree = build_tree(target)

    def mismatch(warped: Float[np.ndarray, "n 3"]) -> float:
        rows = query_tree(tree, np.array(warped, np.float64, order="C"), 1, _LARGEST_MISMATCH)[:, 0]
        gaps = np.linalg.norm(target.take(rows, axis=0, mode="clip") - warped, axis=1)
        return float(np.fmin(gaps, _LARGEST_MISMATCH).mean())

    return mismatch


def ball_query(
    centres: Float[np.ndarray, "q 3"], points: Float[np.ndarray, "n 3"], radius: float, k: int
) -> Int[np.ndarray, "q k"]:
    """The first k rows closer than `radius` to each centre. A short list repeats its first entry."""
    x, y, z = np.ascontiguousarray(points.T, np.float32)
    return _ball(np.ascontiguousarray(centres, np.float32), x, y, z, np.float32(radius**2), k)


@kernel
def _ball(
    centres: Float[np.ndarray, "q 3"],
    x: Float[np.ndarray, "n"],
    y: Float[np.ndarray, "n"],
    z: Float[np.ndarray, "n"],
    squared_radius: np.float32,
    k: int,
) -> Int[np.ndarray, "q k"]:
    found = np.zeros((len(centres), k), np.int32)
    inside = np.zeros((len(x) + 7) // 8 * 8, np.uint8)
    words = inside.view(np.uint64)  # Hits are rare, so the scan tests eight rows at a time.
    for centre in range(len(centres)):
        px, py, pz = centres[centre]
        for i in range(len(x)):
            inside[i] = (x[i] - px) ** 2 + (y[i] - py) ** 2 + (z[i] - pz) ** 2 < squared_radius
        filled = 0
        for word in range(len(words)):
            if words[word]:
                for i in range(8 * word, 8 * word + 8):
                    if inside[i] and filled < k:
                        found[centre, filled] = i
                        filled += 1
                if filled == k:
                    break
        found[centre, filled:] = found[centre, 0]
    return found
