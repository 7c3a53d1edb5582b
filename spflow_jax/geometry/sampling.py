"""Choosing rows of a cloud."""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.compiled import kernel

_BLOCK = 128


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
    columns = np.ascontiguousarray(points.T, np.float32)
    # In order along the longest axis, a pick changes only a few blocks of points. The last repeats a point.
    axis = int(np.ptp(columns, axis=1).argmax())
    order = columns[axis].argsort()
    rows = order.take(np.arange(len(order) + -len(order) % _BLOCK), mode="clip").reshape(-1, _BLOCK)
    return _farthest(columns, columns.take(rows, axis=1), rows.astype(np.int32), axis, count)


@kernel
def _farthest(
    columns: Float[np.ndarray, "3 n"],
    blocks: Float[np.ndarray, "3 blocks size"],
    rows: Int[np.ndarray, "blocks size"],
    axis: int,
    count: int,
) -> Int[np.ndarray, "count"]:
    picked, (x, y, z), along = np.zeros(count, np.int32), (blocks[0], blocks[1], blocks[2]), blocks[axis]
    # Non-negative floats order as their bits do, and integer minima and maxima vectorise.
    gaps = np.full(rows.shape, np.inf, np.float32).view(np.int32)
    widest, size = gaps[:, 0].copy(), np.int32(columns.shape[1])
    for step in range(1, count):
        last = picked[step - 1]
        px, py, pz, level = columns[0, last], columns[1, last], columns[2, last], columns[axis, last]
        for block in range(len(rows)):
            apart = max(along[block, 0] - level, level - along[block, -1], np.float32(0))
            if np.float32(apart * apart).view(np.int32) < widest[block]:
                most = np.int32(0)
                for i in range(rows.shape[1]):
                    squared = (x[block, i] - px) ** 2 + (y[block, i] - py) ** 2 + (z[block, i] - pz) ** 2
                    gaps[block, i] = min(gaps[block, i], np.float32(squared).view(np.int32))
                    most = max(most, gaps[block, i])
                widest[block] = most
        most, first = widest.max(), size
        for block in range(len(rows)):
            if widest[block] == most:
                for i in range(rows.shape[1]):
                    first = min(first, rows[block, i] if gaps[block, i] == most else size)
        picked[step] = first
    return picked
