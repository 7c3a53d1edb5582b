"""Hough voting for a translation: every plausible pairing of surfels votes for its offset."""

import numpy as np

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Matrix, Points
from spflow_jax.geometry.surfels import Surfels, move_surfels

_AGREEMENT = 0.7


@kernel
def hough_votes(
    voters: Surfels,
    targets: Surfels,
    upright: Matrix,
    reach: tuple[float, float, float],
    size: float,
    count: int,
) -> Points:
    """Up to `count` distinct shifts that land the most voters on target surfels.

    Shifts lie in the ellipsoid with the half axes `reach`, in the frame that `upright` turns to, and are
    counted in bins of side `size`. Surfels pair when their normals agree to about 45°. A voter counts once
    for a shift, however densely the target is sampled there.
    """
    voters, targets = move_surfels(voters, upright), move_surfels(targets, upright)
    depth, width, height = (
        int(2 * reach[0] / size) + 2,
        int(2 * reach[1] / size) + 2,
        int(2 * reach[2] / size) + 2,
    )
    bins = depth * width * height
    votes, last, sums = (
        np.zeros(bins, np.float32),
        np.full(bins, -1, np.int32),
        np.zeros((bins, 4), np.float32),
    )
    a, b, c = 1 / reach[0], 1 / reach[1], 1 / reach[2]
    for i in range(len(voters)):
        for j in range(len(targets)):
            x, y, z = targets[j, 0] - voters[i, 0], targets[j, 1] - voters[i, 1], targets[j, 2] - voters[i, 2]
            squared = (x * a) ** 2 + (y * b) ** 2 + (z * c) ** 2
            if squared >= 1:
                continue
            cosine = (
                voters[i, 3] * targets[j, 3] + voters[i, 4] * targets[j, 4] + voters[i, 5] * targets[j, 5]
            )
            if abs(cosine) < _AGREEMENT:
                continue
            column = int((x + reach[0]) / size) * width + int((y + reach[1]) / size)
            corner = column * height + int((z + reach[2]) / size)
            weight = 1 - 0.2 * np.sqrt(squared)  # Of equally good shifts, the shortest.
            for offset in range(8):
                cell = corner + ((offset >> 2) * width + (offset >> 1 & 1)) * height + (offset & 1)
                votes[cell] += weight * (last[cell] != i)
                last[cell] = i
                sums[cell, 0] += x
                sums[cell, 1] += y
                sums[cell, 2] += z
                sums[cell, 3] += 1
    shifts, found, first = np.zeros((count, 3)), 0, 0.0
    while found < count:
        peak = int(np.argmax(votes))
        first = max(first, votes[peak])
        if votes[peak] <= 0.4 * first:
            break
        for axis in range(3):
            for turned in range(3):
                shifts[found, axis] += upright[turned, axis] * sums[peak, turned] / sums[peak, 3]
        found += 1
        for offset in range(125):
            cell = peak + ((offset // 25 - 2) * width + offset // 5 % 5 - 2) * height + offset % 5 - 2
            if 0 <= cell < bins:
                votes[cell] = 0
    return shifts[:found].copy()
