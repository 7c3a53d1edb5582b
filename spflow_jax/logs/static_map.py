"""A map of what stands still, from all the scans of a log."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.rigid import Points
from spflow_jax.logs.manifest import Step
from spflow_jax.logs.results import Results, Sighting
from spflow_jax.types import valid_rows

VOXEL = 0.1  # Metres.
_MARGIN = 0.3  # Metres around a mover's box: its wheels pass for ground, and its edges for static.
_CARRY = 1.0  # Seconds for which a track is continued before its first sighting and after its last.
_DOUBT = 0.5  # Metres that a box grows for each second since it was seen.
_PRIMES = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64).view(np.int64)

# Takes a step, its flow file's arrays, and its points in the world's frame.
Visitor = Callable[[Step, dict[str, np.ndarray], Points], None]


class StaticMap(NamedTuple):
    """The mean point of each voxel, in the world's frame, and whether most of it was ground."""

    points: Points
    ground: Bool[np.ndarray, "n"]


def static_map(
    results: Results, steps: Sequence[Step] | None = None, visit: Visitor | None = None
) -> StaticMap:
    """The static scene of `steps`, by default all. `visit` sees each flow file, so that it is read once.

    The estimator misses a mover in some scans, so two things go beyond `moving`: whatever lies in a box
    along the mover's track, and voxels that held a mover more often than not.
    """
    steps = results.steps if steps is None else steps
    size, boxes, grid = VOXEL / results.scale, _boxes(results), _VoxelSums()
    trusted = [step for step in steps if not step.poor_fit] or steps
    for step in steps:
        fields, pose = results.fields(step), results.poses[step.number]
        local = fields.get("deskewed", fields["points"])
        rows = valid_rows(fields["points"], fields["flow"])
        points = pose.apply(np.where(rows[:, None], local, 0))
        if visit:
            visit(step, fields, points)
        if step.poor_fit and trusted is not steps:
            continue
        points, moving, ground = points[rows], fields["moving"][rows], fields["ground"][rows]
        static = ~moving
        for box in boxes[step.number]:
            static[_inside(points, box)] = False
        keys = np.floor(points / size).astype(np.int64) @ _PRIMES
        grid.add(keys, [*(points.T * static), static, static & ground, moving])
    *sums, static, ground, moving = grid.totals()
    kept = static > moving
    return StaticMap(np.column_stack(sums)[kept] / static[kept, None], (2 * ground > static)[kept])


def _boxes(results: Results) -> dict[int, list[Sighting]]:
    """By step, where each mover is taken to be, whether it was seen there or not."""
    times = np.array([step.time for step in results.steps])
    boxes = defaultdict(list)
    for track in results.tracks.values():
        for number, box in _along(track, times, results.scale):
            boxes[number].append(box)
    return boxes


def _along(
    track: list[Sighting], times: Float[np.ndarray, "steps"], scale: float
) -> Iterator[tuple[int, Sighting]]:
    seen = np.array([sighting.step.time for sighting in track])
    carry = min(_CARRY, 2 * (seen[-1] - seen[0]))  # A flicker earns no trust.
    for number in range(
        np.searchsorted(times, seen[0] - carry), np.searchsorted(times, seen[-1] + carry, "right")
    ):
        later = np.searchsorted(seen, times[number])
        for box in track[max(later - 1, 0) : later + 1]:
            elapsed = times[number] - box.step.time
            if abs(elapsed) <= carry:
                size = box.size + 2 * (_MARGIN + _DOUBT * abs(elapsed)) / scale
                yield number, box._replace(centre=box.centre + elapsed * box.velocity, size=size)


def _inside(points: Points, box: Sighting) -> Int[np.ndarray, "k"]:
    near = np.flatnonzero(np.abs(points[:, 0] - box.centre[0]) <= np.abs(box.rotation[0]) @ box.size / 2)
    return near[(np.abs((points[near] - box.centre) @ box.rotation) <= box.size / 2).all(axis=1)]


class _VoxelSums:
    """Sums by key, in memory that follows the map's size and not the log's length."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: Int[np.ndarray, "n"], columns: Sequence[np.ndarray]) -> None:
        self._parts.append(self._summed(keys, columns))
        if sum(len(keys) for keys, _ in self._parts) > 2 * len(self._parts[0][0]) + 1_000_000:
            self.totals()

    def totals(self) -> Float[np.ndarray, "columns voxels"]:
        keys, columns = (np.concatenate(arrays, axis=-1) for arrays in zip(*self._parts, strict=True))
        self._parts = [self._summed(keys, columns)]
        return self._parts[0][1]

    @staticmethod
    def _summed(
        keys: np.ndarray, columns: Sequence[np.ndarray] | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        unique, voxels = np.unique(keys, return_inverse=True)
        return unique, np.array([np.bincount(voxels, column, len(unique)) for column in columns])
