"""Deskewing: undoing the sensor's motion during a sweep, from the times of its points."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.free_space import range_image
from spflow_jax.geometry.kdtree import build_tree
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.surfels import Surfels, centres, match
from spflow_jax.geometry.voxels import draw
from spflow_jax.methods.rigid.scan import Scan

Twist = Float[np.ndarray, "6"]  # A rotation vector, then a shift.

_SCALES = ((0.5, 0.3, 0.2, 0.1, 0.05, 0.05), (0.1, 0.05, 0.02, 0.02))  # Kernel scales of each round.
_ACCELERATIONS = np.repeat(
    [5.0, 5.0], 3
)  # What is expected of a sensor, in radians and metres a second squared.


def deskew_pair(
    source: Scan, target: Scan, motion: RigidTransform, dt: float
) -> tuple[Scan, Scan, RigidTransform]:
    """Both scans as they were at their time stamps, `dt` seconds apart, and the ego motion between those.

    The sensor is taken to accelerate evenly. Its speed follows from the ego motion, and its acceleration
    from how the ego motion changes along the sweep. `motion` is where the search starts.
    """
    if source.times is None or target.times is None or source.view is None or target.view is None:
        return source, target, motion
    own_times, other_times = (
        np.resize(np.bincount(s.voxels, s.times) / np.bincount(s.voxels), len(s.areas))
        for s in (source, target)
    )
    rows, weights = draw(source.ego_weights, 1000)
    sample, other, acceleration = source.surface.surfels[rows], target, np.zeros(6)
    for scales in _SCALES:
        motion, change = _fit(sample, own_times[rows], weights, other, motion, scales, dt)
        acceleration -= change / dt
        step = motion.inverse()
        rate = np.append(Rotation.from_matrix(step.rotation).as_rotvec(), step.translation) / dt
        before, after = rate - acceleration * dt / 2, rate + acceleration * dt / 2
        sample = _moved(source.surface.surfels[rows], own_times[rows], before, acceleration)
        other = _with_surfels(target, _moved(target.surface.surfels, other_times, after, acceleration))
    motion = _fit(sample, 0 * weights, weights, other, motion, (0.02, 0.0), dt)[0]
    own = _with_surfels(source, _moved(source.surface.surfels, own_times, before, acceleration))
    return _with_points(own, before, acceleration), _with_points(other, after, acceleration), motion


def _fit(
    sample: Surfels,
    times: Float[np.ndarray, "n"],
    weights: Float[np.ndarray, "n"],
    target: Scan,
    motion: RigidTransform,
    scales: tuple[float, ...],
    dt: float,
) -> tuple[RigidTransform, Twist]:
    """Gauss-Newton on a motion, and on its change for each second of the sweep."""
    change, stiffness = np.zeros(6), np.append(np.full(6, 1e-3), (_ACCELERATIONS * dt) ** -2)
    for scale in scales:
        moved = np.column_stack(
            [motion.apply(sample[:, :3]), sample[:, 3:6] @ motion.rotation.T, sample[:, 6:]]
        )
        moved = _moved(moved, times, change, np.zeros(6))
        across = match(moved, target.surface.surfels, target.surface.tree, scale)[2][:, 0]
        slopes = np.column_stack([np.cross(moved[:, :3], across[:, :3]), across[:, :3]])
        slopes = np.column_stack([slopes, slopes * times[:, None]])
        pulls = slopes.T * (weights * across[:, 4])
        # Damping keeps a direction that the scans leave open where it started.
        system = pulls @ slopes + np.diag(stiffness + np.repeat([0, 1, 0, 0], 3) * 0.5 / (0.01 + scale**2))
        step = -np.linalg.solve(system, pulls @ across[:, 3] + stiffness * np.append(np.zeros(6), change))
        motion = RigidTransform.of(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:6]) @ motion
        change = change + step[6:]
    return motion, change


def _carried(
    vectors: Points, times: Float[np.ndarray, "n"], rate: Twist, acceleration: Twist, shift: bool
) -> Points:
    """Points, or directions, from the sensor's frame at their `times` into its frame at time 0."""
    twists = np.outer(rate, times) + np.outer(acceleration, times * times / 2)
    across = np.cross(twists[:3], vectors.T, axis=0)
    return np.asarray(vectors.T + across + np.cross(twists[:3], across, axis=0) / 2 + shift * twists[3:]).T


def _moved(surfels: Surfels, times: Float[np.ndarray, "n"], rate: Twist, acceleration: Twist) -> Surfels:
    moved = surfels.copy()
    moved[:, :3] = _carried(surfels[:, :3], times, rate, acceleration, True)
    moved[:, 3:6] = _carried(surfels[:, 3:6], times, rate, acceleration, False)
    return moved


def _with_surfels(scan: Scan, surfels: Surfels) -> Scan:
    points = centres(surfels)
    return scan._replace(
        surface=scan.surface._replace(surfels=surfels, points=points, tree=build_tree(points))
    )


def _with_points(scan: Scan, rate: Twist, acceleration: Twist) -> Scan:
    assert scan.times is not None and scan.view is not None
    points = np.ascontiguousarray(_carried(scan.points, scan.times, rate, acceleration, True))
    return scan._replace(points=points, view=range_image(points, scan.view.sensor))
