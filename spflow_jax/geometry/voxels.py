"""Voxel downsampling, and even samples of a cloud."""

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Points

_VOXELS_PER_AXIS = 2**21  # Three indices share one 64-bit key.
_DIGIT_BITS = 12
_RADIX = 2**_DIGIT_BITS
_FEWEST_CROWDED = 100


def voxel_ids(points: Points, size: float) -> Int[np.ndarray, "n"]:
    """Numbers the occupied voxels from 0 in Morton order, so that voxels close in number are close by."""
    return _ranks(_morton_codes(np.ascontiguousarray(points, np.float64), size))


@kernel
def _morton_codes(points: Points, size: float) -> Int[np.ndarray, "n"]:
    codes, indices = np.zeros(len(points), np.int64), np.empty(len(points), np.int32)
    for a in range(3):
        lowest = _VOXELS_PER_AXIS
        for i in range(len(points)):
            # The origin is mid-voxel, so that a flat cloud does not straddle two layers by rounding.
            index = points[i, a] / size + (_VOXELS_PER_AXIS // 2 + 0.5)
            indices[i] = np.int32(min(index if index > 0 else 0.0, _VOXELS_PER_AXIS - 1.0))
        for i in range(len(points)):
            lowest = min(lowest, indices[i])
        for i in range(len(points)):
            bits = np.int64(indices[i] - lowest)  # These move apart, to every third place.
            bits = (bits | bits << 32) & 0x1F00000000FFFF
            bits = (bits | bits << 16) & 0x1F0000FF0000FF
            bits = (bits | bits << 8) & 0x100F00F00F00F00F
            bits = (bits | bits << 4) & 0x10C30C30C30C30C3
            codes[i] |= ((bits | bits << 2) & 0x1249249249249249) << a
    return codes


@kernel
def _ranks(codes: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """Each code's place among the distinct codes, by a radix sort, which takes half the time of NumPy's."""
    order, spare = np.empty(len(codes), np.uint32), np.empty(len(codes), np.uint32)
    used, shift, starts = 0, 0, np.empty(_RADIX, np.uint32)
    for i in range(len(codes)):
        order[i], used = i, used | codes[i]
    while shift < 63 and used >> shift:
        starts[:], total = 0, 0
        for code in codes:
            starts[np.uint64(code >> shift & _RADIX - 1)] += 1
        for value in range(_RADIX):
            starts[value], total = total, total + starts[value]
        for row in order:
            digit = np.uint64(codes[row] >> shift & _RADIX - 1)
            spare[starts[digit]] = row
            starts[digit] += 1
        order, spare, shift = spare, order, shift + _DIGIT_BITS
    ranks, rank, last = np.empty(len(codes), np.int64), -1, -1
    for row in order:
        rank, last = rank + (codes[row] != last), codes[row]
        ranks[row] = rank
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


@kernel
def spread(rows: Int[np.ndarray, "n"], most: int) -> Int[np.ndarray, "picked"]:
    """At most `most` of the rows, evenly spaced."""
    picked = np.empty(min(most, len(rows)), np.int64)
    for i in range(len(picked)):
        picked[i] = rows[i * len(rows) // len(picked)]
    return picked
