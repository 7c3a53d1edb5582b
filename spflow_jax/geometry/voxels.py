"""Voxel downsampling, and even samples of a cloud."""

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Points

_VOXELS_PER_AXIS = 2**21  # Three indices share one 64-bit key.
_FEWEST_CROWDED = 100


def voxel_ids(points: Points, size: float) -> Int[np.ndarray, "n"]:
    """Numbers the occupied voxels from 0, in an order that does not depend on the order of the rows."""
    keys = _keys(np.ascontiguousarray(points, np.float64), size)
    return _ranks(keys, keys.argsort())


@kernel
def _keys(points: Points, size: float) -> Int[np.ndarray, "n"]:
    keys = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        for a in range(3):
            # The origin is mid-voxel, so that a flat cloud does not straddle two layers by rounding.
            index = min(max(points[i, a] / size + (_VOXELS_PER_AXIS // 2 + 0.5), 0.0), _VOXELS_PER_AXIS - 1.0)
            keys[i] = keys[i] * _VOXELS_PER_AXIS + int(index)
    return keys


@kernel
def _ranks(keys: Int[np.ndarray, "n"], order: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    ranks, rank = np.empty(len(keys), np.int64), 0
    for i in range(len(order)):
        rank += keys[order[i]] != keys[order[max(i - 1, 0)]]
        ranks[order[i]] = rank
    return ranks


def voxel_downsample(points: Points, size: float) -> tuple[Points, Int[np.ndarray, "n"]]:
    """The mean of each occupied voxel of side `size`, and the voxel of each point."""
    voxels = voxel_ids(points, size)
    return voxel_means(np.ascontiguousarray(points, np.float64), voxels), voxels


@kernel
def voxel_means(vectors: Points, voxels: Int[np.ndarray, "n"]) -> Float[np.ndarray, "voxels 3"]:
    """The mean of the vectors in each voxel."""
    count = 0
    for voxel in voxels:
        count = max(count, voxel + 1)
    means, sizes = np.zeros((count, 3)), np.zeros(count)
    for i in range(len(voxels)):
        sizes[voxels[i]] += 1
        for a in range(3):
            means[voxels[i], a] += vectors[i, a]
    for voxel in range(count):
        for a in range(3):
            means[voxel, a] /= sizes[voxel]
    return means


def area_weights(points: Points) -> Float[np.ndarray, "n"]:
    """Weights under which every occupied 2 m voxel counts about the same, however densely it was scanned."""
    voxels = voxel_ids(points, 2.0)
    return 1 / (np.bincount(voxels)[voxels] + 3)


def crowded(points: Points, budget: int) -> Bool[np.ndarray, "n"]:
    """The points of the fullest 2 m voxels: enough that about `budget` remain if a third of them do."""
    if len(points) <= budget:
        return np.zeros(len(points), bool)
    voxels = voxel_ids(points, 2.0)
    counts = np.bincount(voxels)
    fullest = np.sort(counts)[::-1]
    enough = int(np.searchsorted(np.cumsum(fullest), 1.5 * (len(points) - budget)))
    return counts[voxels] >= max(fullest[min(enough, len(counts) - 1)], _FEWEST_CROWDED)


@kernel
def draw(weights: Float[np.ndarray, "n"], count: int) -> tuple[Int[np.ndarray, "k"], Float[np.ndarray, "k"]]:
    """`count` evenly spaced draws in proportion to the weights: the rows, and how often each was drawn."""
    rows, counts, found = np.zeros(count + 1, np.int64), np.zeros(count + 1), 0
    scale, passed = count / weights.sum(), 0.5
    for i in range(len(weights)):
        after = passed + weights[i] * scale
        rows[found], counts[found] = i, np.floor(after) - np.floor(passed)
        passed, found = after, found + (counts[found] > 0)
    return rows[:found], counts[:found]


def spread(rows: Int[np.ndarray, "n"], most: int) -> Int[np.ndarray, "picked"]:
    """At most `most` of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
