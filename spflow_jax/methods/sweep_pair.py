"""From two prepared sweeps and their ego motion to what SweepFlow sees."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from spflow_jax.geometry.matching import MATCH_RADIUS, match
from spflow_jax.geometry.pillars import SOURCE_SAMPLES, STOREY, TARGET_SAMPLES, make_pillars
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.surfels import Surfels, centres, move_surfels
from spflow_jax.geometry.threads import together
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.models.sweep_flow.tile import Tile

REACH = 75.0  # Metres from the sensor. What is farther, or above the second storey, is taken to be static.
_CUT_HEIGHT = 0.3  # Metres above the ground, for the lowest points of a scan that comes without it.
_FLOOR_CELL = 2.0  # Metres.
_LEAST_GROUND = 0.1  # Of the points.
_EGO_ERROR = 0.02  # Metres.
_SEEN_AGAIN = 0.4  # Metres of clearance below 0, which is about twice its margin.


class SweepPair(NamedTuple):
    """Each scan as one large tile, and the way back to the source's surfels.

    `level` takes the source's frame to the tiles', where the sensor is at the origin and z is up.
    """

    source: Tile
    target: Tile
    level: RigidTransform
    surfels: Int[np.ndarray, "p s"]  # The surfel that each source sample is.
    samples: Int[np.ndarray, "surfels"]  # The flat sample that stands for each surfel, or -1.


def sweep_pair(source: Scan, target: Scan, ego: RigidTransform, dt: float) -> SweepPair | None:
    """None if either scan shows nothing that stands on the ground."""
    level = source.upright.shifted(-source.upright.apply(_sensor(source)))
    back = ego.inverse()
    own, other = together(
        lambda: _tile(source, target, level, ego, SOURCE_SAMPLES, 0.0),
        lambda: _tile(target, source, level @ back, back, TARGET_SAMPLES, dt),
    )
    return None if own is None or other is None else SweepPair(own[0], other[0], level, *own[1:])


def is_sweep(scan: Scan) -> bool:
    """Whether a scan shows a ground for things to move along."""
    return bool(scan.ground[scan.voxels].mean() >= _LEAST_GROUND)


def _above_the_lowest(points: Points) -> Float[np.ndarray, "n"]:
    """For levelled points within `REACH`: the height above the lowest point some 5 m around."""
    cells = tuple(((points[:, :2] + REACH) // _FLOOR_CELL).astype(int).T)
    lowest = np.full((int(2 * REACH / _FLOOR_CELL) + 1,) * 2, np.inf)
    np.minimum.at(lowest, cells, points[:, 2])
    return points[:, 2] - ndimage.minimum_filter(lowest, 5)[cells]


def _sensor(scan: Scan) -> Float[np.ndarray, "3"]:
    return (
        np.median(scan.surface.points, axis=0)
        if scan.view is None
        else scan.view.sensor.inverse().translation
    )


def _evidence(surfels: Surfels, other: Scan) -> Float[np.ndarray, "n 5"]:
    """`Pillars.sight` and `misfit` of surfels in the other scan's frame. Its ground may explain them too."""
    points, surface = centres(surfels), other.surface
    clearance = other.clearance(points)
    costs, rows = match(surfels, surface.surfels, surface.tree, _EGO_ERROR)
    offsets = points - surface.points.take(rows, axis=0, mode="clip")
    gaps = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)).clip(max=MATCH_RADIUS)
    sight = clearance > 0, (clearance <= 0) & (clearance > -_SEEN_AGAIN), clearance <= -_SEEN_AGAIN
    return np.stack([*sight, costs, np.sqrt(gaps / MATCH_RADIUS)]).T


def _tile(
    scan: Scan, other: Scan, level: RigidTransform, to_other: RigidTransform, size: int, time: float
) -> tuple[Tile, Int[np.ndarray, "p s"], Int[np.ndarray, "surfels"]] | None:
    points, heights = level.apply(scan.surface.points), scan.heights
    near = points[:, 0] ** 2 + points[:, 1] ** 2 < REACH**2
    if heights is None or not is_sweep(scan):
        heights = np.zeros(len(points))
        heights[near] = _above_the_lowest(points[near]) + _CUT_HEIGHT
    rows = np.flatnonzero(scan.non_ground & (heights < 2 * STOREY) & near)
    if not len(rows):
        return None
    evidence = _evidence(move_surfels(scan.surface.surfels.take(rows, axis=0), to_other.matrix), other)
    ground = points[scan.ground] if size == SOURCE_SAMPLES else points[:0]
    pillars, chosen, sample_of = make_pillars(points[rows], heights[rows], evidence, ground, size)
    samples = np.full(len(points), -1)
    samples[rows] = sample_of
    sensor = level.apply(_sensor(scan))[:2].astype(np.float32)
    return Tile(pillars, sensor, np.float32(time)), rows[chosen], samples
