"""Deskewing: undoing the sensor's motion during a sweep, from the times of its points."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.free_space import range_image
from spflow_jax.geometry.kdtree import build_tree
from spflow_jax.geometry.matching import find_partners, linearise
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.surfels import Surfels, centres, move_surfels
from spflow_jax.geometry.threads import together
from spflow_jax.geometry.voxels import draw
from spflow_jax.methods.rigid.scan import Scan

Times = Float[np.ndarray, "n"]

_EVEN_ROUNDS = ((0.5, 0.3, 0.2, 0.1, 0.05, 0.05), (0.1, 0.05, 0.02))  # The kernel scales of each.
_UNEVEN_ROUND = (0.1, 0.05, 0.05, 0.02, 0.02)
_KNOTS = 7
_ACCELERATION = 5.0  # What is expected of a sensor, in radians and metres a second squared.


class _Path(NamedTuple):
    """The sensor's way from its place at time 0, as a rotation vector and a shift, linear between times."""

    times: Float[np.ndarray, "knots"]
    twists: Float[np.ndarray, "knots 6"]

    def at(self, times: Times) -> Float[np.ndarray, "6 n"]:
        return np.array([np.interp(times, self.times, column) for column in self.twists.T])

    def carry(self, surfels: Surfels, times: Times) -> Surfels:
        """Surfels from the sensor's frame at their times into its frame at time 0."""
        twists, moved = self.at(times), surfels.copy()
        moved[:, :3] = _turned(surfels[:, :3], twists) + twists[3:].T
        moved[:, 3:6] = _turned(surfels[:, 3:6], twists)
        return moved


def deskew_pair(
    source: Scan, target: Scan, motion: RigidTransform, dt: float
) -> tuple[Scan, Scan, RigidTransform]:
    """Both scans as they were at their time stamps, `dt` seconds apart, and the ego motion between those.

    The sensor is first taken to accelerate evenly. Its speed follows from the ego motion, and its
    acceleration from how the ego motion changes along the sweep. What still changes along the sweep after
    that is put down to the target, since two scans cannot say whose it is. The search starts at `motion`.
    """
    if source.times is None or target.times is None or source.view is None or target.view is None:
        return source, target, motion
    own_times, other_times = _surfel_times(source), _surfel_times(target)
    start, end = min(own_times.min(), other_times.min()), max(own_times.max(), other_times.max())
    if end - start < 1e-3 * dt:
        return source, target, motion
    knots = np.linspace(start, end, 4 * _KNOTS - 3)
    # Near surfels, which the ego weights distrust, are the ones that show a change of speed.
    rows, weights = draw(source.ego_weights**0.3, 1000)
    surfels, times = source.surface.surfels[rows], own_times[rows]
    sample, other, acceleration = surfels, target, np.zeros(6)
    for scales in _EVEN_ROUNDS:
        motion, change = _fit(sample, weights, other, motion, scales, times[:, None], _ACCELERATION * dt)
        acceleration -= change[0] / dt
        before, after = _even_paths(motion, acceleration, dt, knots)
        sample = before.carry(surfels, times)
        other = _with_surfels(target, after.carry(target.surface.surfels, other_times))

    def bends(times: Times) -> Float[np.ndarray, "n bends"]:
        """Changes of speed at even steps along the sweep, which leave the time stamp's pose as it is."""
        steps = knots[:-1:4]
        return np.maximum(times[:, None] - steps, 0) - np.maximum(-steps, 0)

    motion, changes = _fit(sample, weights, other, motion, _UNEVEN_ROUND, bends(times), _ACCELERATION * dt)
    after = after._replace(twists=after.twists - bends(knots) @ changes)
    own, other = together(
        lambda: _deskewed(source, own_times, before), lambda: _deskewed(target, other_times, after)
    )
    return own, other, motion


def _surfel_times(scan: Scan) -> Times:
    return np.resize(np.bincount(scan.voxels, scan.times) / np.bincount(scan.voxels), len(scan.areas))


def _even_paths(
    motion: RigidTransform, acceleration: Float[np.ndarray, "6"], dt: float, times: Times
) -> tuple[_Path, _Path]:
    """During the source's sweep and the target's, each in its own frame."""
    step = motion.inverse()
    rate = np.append(Rotation.from_matrix(step.rotation).as_rotvec(), step.translation) / dt
    before, after = (
        np.outer(times, rate + side * acceleration * dt / 2) + np.outer(times**2 / 2, acceleration)
        for side in (-1, 1)
    )
    return _Path(times, before), _Path(times, (after.reshape(-1, 3) @ motion.rotation.T).reshape(-1, 6))


def _fit(
    sample: Surfels,
    weights: Float[np.ndarray, "n"],
    target: Scan,
    motion: RigidTransform,
    scales: tuple[float, ...],
    basis: Float[np.ndarray, "n k"],
    spread: float,
) -> tuple[RigidTransform, Float[np.ndarray, "k 6"]]:
    """Gauss-Newton on a motion, and on a further twist of about `spread` for each column of `basis`."""
    changes = np.zeros((basis.shape[1], 6))
    stiffness = np.append(np.full(6, 1e-3), np.full(changes.size, spread**-2))
    for scale in scales:
        moved, twists = move_surfels(sample, motion.matrix), (basis @ changes).T
        moved[:, :3] = _turned(moved[:, :3], twists) + twists[3:].T
        partners = find_partners(moved, target.surface.tree, scale)
        across = linearise(moved, target.surface.surfels, partners, scale)[1][:, 0]
        slopes = np.column_stack([np.cross(moved[:, :3], across[:, :3]), across[:, :3]])
        slopes = np.column_stack([slopes, (basis[:, :, None] * slopes[:, None]).reshape(len(basis), -1)])
        pulls = slopes.T * (weights * across[:, 4])
        system = pulls @ slopes + np.diag(stiffness)
        system[3:6, 3:6] += np.eye(3) * 0.5 / (0.01 + scale**2)  # An open direction stays where it started.
        step = -np.linalg.solve(system, pulls @ across[:, 3] + stiffness * np.append(np.zeros(6), changes))
        motion = RigidTransform.of(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:6]) @ motion
        changes = changes + step[6:].reshape(-1, 6)
    return motion, changes


def _turned(vectors: Points, twists: Float[np.ndarray, "6 n"]) -> Points:
    """To second order in the angle."""
    across = np.cross(twists[:3], vectors.T, axis=0)
    return np.asarray(vectors.T + across + np.cross(twists[:3], across, axis=0) / 2).T


def _with_surfels(scan: Scan, surfels: Surfels) -> Scan:
    points = centres(surfels)
    return scan._replace(
        surface=scan.surface._replace(surfels=surfels, points=points, tree=build_tree(points))
    )


def _deskewed(scan: Scan, surfel_times: Times, path: _Path) -> Scan:
    assert scan.times is not None and scan.view is not None
    twists = path.at(scan.times)
    points = np.ascontiguousarray(_turned(scan.points, twists) + twists[3:].T)
    view = range_image(points, scan.view.sensor)
    return _with_surfels(scan, path.carry(scan.surface.surfels, surfel_times))._replace(
        points=points, view=view
    )
