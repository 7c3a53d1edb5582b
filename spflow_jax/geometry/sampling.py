"""Choosing rows of a cloud."""

import numba
import numpy as np
from jaxtyping import Float, Int


def random_rows(size: int, count: int, rng: np.random.Generator) -> Int[np.ndarray, "count"]:
    """`count` of `size` rows in random order. A short cloud keeps every row and repeats random ones."""
    if size >= count:
        return rng.choice(size, count, replace=False)
    return np.concatenate([rng.permutation(size), rng.integers(size, size=count - size)])


def is_shuffled(points: Float[np.ndarray, "n 3"]) -> bool:
    """Whether each row lies no nearer to the next than to any other, along every axis."""
    return len(points) < 2 or bool((np.diff(points, axis=0).var(axis=0) >= 1.6 * points.var(axis=0)).all())


def farthest_points(points: Float[np.ndarray, "n 3"], count: int) -> Int[np.ndarray, "count"]:
    """Farthest point sampling from row 0. A shorter sample is a prefix of a longer one."""
    x, y, z = np.ascontiguousarray(points.T, np.float32)
    return _farthest(x, y, z, count)


@numba.njit(cache=True, nogil=True)
def _farthest(
    x: Float[np.ndarray, "n"], y: Float[np.ndarray, "n"], z: Float[np.ndarray, "n"], count: int
) -> Int[np.ndarray, "count"]:
    picked = np.zeros(count, np.int32)
    # Non-negative floats order as their bits do, and integer minima and maxima vectorise.
    gap = np.full(len(x), np.inf, np.float32).view(np.int32)
    size = np.int32(len(x))
    for step in range(1, count):
        last = picked[step - 1]
        px, py, pz = x[last], y[last], z[last]
        widest = np.int32(0)
        for i in range(len(x)):
            squared = np.float32((x[i] - px) ** 2 + (y[i] - py) ** 2 + (z[i] - pz) ** 2)
            gap[i] = min(gap[i], squared.view(np.int32))
            widest = max(widest, gap[i])
        first = size
        for i in range(len(x)):
            first = min(first, np.int32(i) if gap[i] == widest else size)
        picked[step] = first
    return picked
