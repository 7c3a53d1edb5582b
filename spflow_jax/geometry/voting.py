"""The global search for a translation: every plausible pairing of surfels votes for its offset."""

import numba
import numpy as np

from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.surfaces import Surfels

_BINS = 28  # Along each axis.
_AGREEMENT = 0.7


@numba.njit(cache=True, nogil=True)
def hough_votes(voters: Surfels, targets: Surfels, reach: float, count: int) -> Points:
    """Up to `count` distinct shifts, shorter than `reach`, that land the most voters on target surfels.

    Surfels pair when their normals agree to about 45°. A voter counts once for
    a shift, however densely the target is sampled there.
    """
    width = _BINS + 2
    size = 2 * reach / _BINS
    votes, last = np.zeros(width**3, np.float32), np.full(width**3, -1, np.int32)
    sums = np.zeros((width**3, 4), np.float32)
    for i in range(len(voters)):
        for j in range(len(targets)):
            x, y, z = targets[j, 0] - voters[i, 0], targets[j, 1] - voters[i, 1], targets[j, 2] - voters[i, 2]
            squared = x * x + y * y + z * z
            if squared >= reach * reach:
                continue
            cosine = (
                voters[i, 3] * targets[j, 3] + voters[i, 4] * targets[j, 4] + voters[i, 5] * targets[j, 5]
            )
            if abs(cosine) < _AGREEMENT:
                continue
            corner = (int((x + reach) / size) * width + int((y + reach) / size)) * width + int(
                (z + reach) / size
            )
            weight = 1 - 0.2 * np.sqrt(squared) / reach  # Of equally good shifts, the shortest.
            for offset in range(8):
                cell = corner + ((offset >> 2) * width + (offset >> 1 & 1)) * width + (offset & 1)
                if last[cell] != i:
                    last[cell] = i
                    votes[cell] += weight
                sums[cell, 0] += x
                sums[cell, 1] += y
                sums[cell, 2] += z
                sums[cell, 3] += 1
    shifts, found, first = np.empty((count, 3)), 0, 0.0
    while found < count:
        peak = int(np.argmax(votes))
        first = max(first, votes[peak])
        if votes[peak] <= 0.4 * first:
            break
        for a in range(3):
            shifts[found, a] = sums[peak, a] / sums[peak, 3]
        found += 1
        for offset in range(125):
            cell = peak + ((offset // 25 - 2) * width + offset // 5 % 5 - 2) * width + offset % 5 - 2
            if 0 <= cell < len(votes):
                votes[cell] = 0
    return shifts[:found].copy()
