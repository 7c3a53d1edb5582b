"""Things that move together share a motion. Their shapes, or their tracks, tell them apart. In metres."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.voxels import spread

RUNNING = 3.5  # Metres a second.
_GIRTH, _APART = 0.15, 0.55  # Half a person's width, about, and the least between the middles of two.


def split_walkers(points: Points) -> list[Rows]:
    """The rows of each person, if an object is several. z is up."""
    sample = points[spread(np.arange(len(points)), 200)]
    gaps = cdist(sample[:, :2], sample[:, :2])
    density = np.exp(-0.5 * (gaps / _GIRTH) ** 2).sum(axis=1)
    peaks: list[int] = []
    for peak in np.flatnonzero((density >= (density * (gaps < 0.4)).max(axis=1)) & (density > 3)).tolist():
        is_tall = sample[gaps[peak] < 0.3, 2].max() > sample[:, 2].max() - 0.75
        if is_tall and all(
            gaps[peak, other] > _APART and _has_valley(sample, peak, other) for other in peaks
        ):
            peaks.append(peak)
    # A vehicle has peaks too, at its corners, but much in between.
    if len(peaks) < 2 or (gaps[peaks].min(axis=0) > 0.45).mean() > 0.1:
        return []
    return members(cdist(points[:, :2], sample[peaks, :2]).argmin(axis=1))


def _has_valley(points: Points, first: int, second: int) -> bool:
    """Whether the points thin out between two of them, as they do not along the back of a car."""
    line = np.linspace(points[first, :2], points[second, :2], 9)
    density = np.exp(-0.5 * (cdist(line, points[:, :2]) / (0.6 * _GIRTH)) ** 2).sum(axis=1)
    return bool(density.min() < 0.65 * min(density[:3].max(), density[-3:].max()))


def split_by_tracks(points: Points, expected: Sequence[Points]) -> list[Rows]:
    """The rows of each of the `expected` things, if they are still of like size and apart."""
    parts = members(np.argmin([cdist(points, each).min(axis=1) for each in expected], axis=0))
    if len(parts) < 2 or 6 * min(map(len, parts)) < max(map(len, parts)):
        return []
    for first, second in combinations((points[spread(rows, 200)] for rows in parts), 2):
        are_people = max(np.ptp(first, axis=0).max(), np.ptp(second, axis=0).max()) < 2
        apart = np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)) > _APART
        if cdist(first, second).min() < (0.1 if are_people and apart else 0.5):
            return []
    return parts
