"""A map of what stands still, from all the scans of a log."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Points
from spflow_jax.io.parallel import map_in_order
from spflow_jax.logs.manifest import Step
from spflow_jax.logs.results import Results, Sighting
from spflow_jax.logs.voxel_grid import GROUND, IGNORED, MOVING, STATIC, VoxelGrid

VOXEL = 0.1  # Metres.
_MARGIN = 0.3  # Metres around a mover's box: its wheels pass for ground, and its edges for static.
_CARRY = 1.0  # Seconds for which a track is continued before its first sighting and after its last.
_DOUBT = 0.5  # Metres that a box grows for each second since it was seen.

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
    boxes, grid = _boxes(results), VoxelGrid(VOXEL / results.scale)
    has_good_fit = not all(step.poor_fit for step in steps)

    def prepare(step: Step) -> tuple[dict[str, np.ndarray], Points, Int[np.ndarray, "n"]]:
        fields = results.fields(step)
        with np.errstate(all="ignore"):  # Rows without a return.
            points = results.poses[step.number].apply(fields.get("deskewed", fields["points"]))
        roles = np.where(fields["moving"], MOVING, np.where(fields["ground"], GROUND, STATIC)).astype(np.int8)
        for box in boxes[step.number]:
            _ignore_inside(points, roles, box.centre, box.size, box.rotation)
        roles[(fields["object_id"] < 0) | (step.poor_fit and has_good_fit)] = IGNORED
        return fields, points, roles

    for step, (fields, points, roles) in zip(steps, map_in_order(prepare, steps), strict=True):
        grid.add(points, roles)
        if visit:
            visit(step, fields, points)
    return StaticMap(*grid.static())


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


@kernel
def _ignore_inside(
    points: Points,
    roles: Int[np.ndarray, "n"],
    centre: Float[np.ndarray, "3"],
    size: Float[np.ndarray, "3"],
    rotation: Float[np.ndarray, "3 3"],
) -> None:
    for i in range(len(points)):
        x, y, z = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
        for axis in range(3):
            if abs(x * rotation[0, axis] + y * rotation[1, axis] + z * rotation[2, axis]) > size[axis] / 2:
                break
        else:
            roles[i] = MOVING if roles[i] == MOVING else IGNORED
