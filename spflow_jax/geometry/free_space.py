"""Free space: how far a scan saw in each direction. What lies nearer than that was not there."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.compiled import inlined, kernel
from spflow_jax.geometry.kdtree import Tree
from spflow_jax.geometry.matrices import compose
from spflow_jax.geometry.packets import nearest_one
from spflow_jax.geometry.rigid import Matrix, Points, RigidTransform

_COLUMNS = 1440
_PIXEL = 2 * np.pi / _COLUMNS  # Radians.
_EMPTY_RADIUS, _EMPTY_ANGLE = 0.18, 0.008  # Around an empty place, in metres and radians.
_WIDEST_GAP = 12  # Pixels from a direction to a ray that still speaks for it.
_MARGIN, _MARGIN_SHARE = 0.1, 0.005  # Of a range, in metres and as a share: noise, and error in the poses.


class RangeImage(NamedTuple):
    """Pixels run by elevation and azimuth, as seen from the sensor."""

    sensor: RigidTransform  # From the scan's frame to one at the sensor, with z up.
    lowest: float  # The elevation of row 0, in pixels.
    free: Float[
        np.ndarray, "rows columns"
    ]  # The shortest of the rays around a direction; 0 if none is known.
    around: Float[np.ndarray, "rows columns"]  # The same without the pixel's own ray.
    hidden: float  # The share of the scan that lies behind the rest. From the true viewpoint, little does.

    @property
    def place(self) -> Float[np.ndarray, "3"]:
        """Of the sensor, in the scan's frame."""
        return -self.sensor.translation @ self.sensor.rotation

    def relief(self, points: Points) -> Float[np.ndarray, "n"]:
        """For the scan's own points, `clearance` by the rays beside each. Over 0, all passed it by."""
        return clearance(self._replace(free=self.around), points, np.eye(4))


_NO_RAYS = np.zeros((0, _COLUMNS), np.float32)
BLIND = RangeImage(RigidTransform.identity(), 0.0, _NO_RAYS, _NO_RAYS, 1.0)


def range_image(points: Points, sensor: RigidTransform) -> RangeImage:
    """The free space of a scan in metres. `sensor` takes it to a frame at the sensor, with z up."""
    lowest, ranges, hidden = _nearest_returns(points, sensor.matrix)
    around = _between_rays(ranges)
    return RangeImage(sensor, lowest, np.minimum(around, ranges), around, hidden)


@inlined
def _angle(y: float, x: float) -> float:
    """`arctan2` to a tenth of a degree, several times as fast. Rays and queries share its error."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-30)
    angle = ratio * (np.pi / 4 + (1 - ratio) * (0.2447 + 0.0663 * ratio))
    angle = np.pi / 2 - angle if abs(y) > abs(x) else angle
    return np.copysign(np.pi - angle if x < 0 else angle, y)


@kernel
def _project(points: Points, matrix: Matrix) -> Float[np.ndarray, "3 n"]:
    """Each point's elevation and azimuth in pixels, and its range."""
    seen = np.empty((3, len(points)))
    for i in range(len(points)):
        a, b, c = points[i, 0], points[i, 1], points[i, 2]
        x = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3]
        y = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3]
        z = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3]
        seen[0, i] = _angle(z, np.sqrt(x * x + y * y)) / _PIXEL
        seen[1, i] = min((_angle(y, x) + np.pi) / _PIXEL, _COLUMNS - 0.5)
        seen[2, i] = np.sqrt(x * x + y * y + z * z)
    return seen


@kernel
def _nearest_returns(
    points: Points, matrix: Matrix
) -> tuple[float, Float[np.ndarray, "rows columns"], float]:
    seen, lowest, highest = _project(points, matrix), np.inf, -np.inf
    for elevation in seen[0]:
        lowest, highest = min(lowest, np.floor(elevation) - 1), max(highest, elevation + 2)
    ranges = np.full((int(highest - lowest), _COLUMNS), np.inf, np.float32)
    for i in range(len(points)):
        row, column = int(seen[0, i] - lowest), int(seen[1, i])
        ranges[row, column] = min(ranges[row, column], seen[2, i])
    hidden = 0
    for i in range(len(points)):
        hidden += seen[2, i] > 1.05 * ranges[int(seen[0, i] - lowest), int(seen[1, i])] + 0.3
    return lowest, ranges, hidden / len(points)


@kernel
def _between_rays(ranges: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    """The shortest of the nearest rays in the four quadrants around each pixel, or 0.

    So an edge is never seen through, whatever the spacing of the beams. A ray is one integer, its distance
    in pixels and then its range, so that the nearest ray is a minimum that vectorises.
    """
    rows, columns = ranges.shape
    step = np.int64(1) << 32
    none, bits = (_WIDEST_GAP + 1) * step, ranges.view(np.int32)
    free = np.full(ranges.shape, np.inf, np.float32)
    shortest = free.view(np.int32)
    for upward in (1, -1):
        for side in (1, -1):
            before, own = np.full(columns, none), np.empty(columns + 2 * _WIDEST_GAP, np.int64)
            for number in range(rows):
                row = number if upward == 1 else rows - 1 - number
                for column in range(columns):
                    own[_WIDEST_GAP + column] = bits[row, column] if ranges[row, column] < np.inf else none
                for pad in range(_WIDEST_GAP):
                    own[pad], own[_WIDEST_GAP + columns + pad] = own[columns + pad], own[_WIDEST_GAP + pad]
                for gap in range(1, 5):
                    beside = own[_WIDEST_GAP + side * gap :]
                    for column in range(columns):
                        before[column] = min(before[column], beside[column] + gap * step)
                for column in range(columns):
                    ray = np.int32(before[column] & (step - 1)) if before[column] < none else np.int32(0)
                    shortest[row, column] = min(shortest[row, column], ray)
                    before[column] = min(before[column], own[_WIDEST_GAP + column]) + step
    return free


@kernel
def clearance(view: RangeImage, points: Points, motion: Matrix) -> Float[np.ndarray, "n"]:
    """How far beyond each point, or surfel, the rays went, less a margin. Over 0, the scan saw through it.

    `motion` brings the points into the scan's frame. NaN where the scan did not look.
    """
    seen, beyond = _project(points, compose(view.sensor.matrix, motion)), np.full(len(points), np.nan)
    for i in range(len(points)):
        row = seen[0, i] - view.lowest
        reach = view.free[int(row), int(seen[1, i])] if 0 <= row < len(view.free) else 0.0
        if reach > 0:
            beyond[i] = reach - seen[2, i] * (1 + _MARGIN_SHARE) - _MARGIN
    return beyond


@kernel
def saw_through(
    view: RangeImage, returns: Points, tree: Tree, points: Points, motion: Matrix
) -> Bool[np.ndarray, "n"]:
    """Whether rays passed through the points, which `motion` brings here, and nothing near them returned.

    Rays also pass through foliage and beside a thin pole, but there some come back. `returns` are the
    scan's points, with their `tree`.
    """
    through, moved = np.zeros(len(points), np.bool_), np.empty((len(points), 3))
    rows, count = np.empty(len(points), np.int64), 0
    for i, beyond in enumerate(clearance(view, points, motion)):
        if beyond > 0:
            for a in range(3):
                turned = (
                    motion[a, 0] * points[i, 0] + motion[a, 1] * points[i, 1] + motion[a, 2] * points[i, 2]
                )
                moved[count, a] = turned + motion[a, 3]
            rows[count], count = i, count + 1
    near, ranges = nearest_one(tree, moved[:count], 1.0), _project(moved[:count], view.sensor.matrix)[2]
    for i in range(count):
        gap, row = 0.0, min(near[i, 0], len(returns) - 1)
        for a in range(3):
            gap += (returns[row, a] - moved[i, a]) ** 2
        through[rows[i]] = gap > _EMPTY_RADIUS**2 + (_EMPTY_ANGLE * ranges[i]) ** 2
    return through
