"""Fitting the ego motion to samples of two scans, and finding where to start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import Side, Stiffness, align
from spflow_jax.geometry.matching import match
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.surfels import ACROSS, RADIUS, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw
from spflow_jax.methods.rigid.scan import Scan

Weights = Float[np.ndarray, "surfels"]

SEARCH_SCALES = np.repeat([0.6, 0.3, 0.15, 0.05], 4)
FINAL_SCALES = np.repeat([0.15, 0.05, 0.0], [2, 3, 6])
FEWEST_WITNESSES = 8  # Surfels that must face a direction for the scans to show motion along it.
# For each surfel and square radian. It keeps a sparse scene from swinging around its one dense part.
_TURN_COST = np.diag(np.repeat([20.0, 0.0], 3))
_CLIMB_COST = 1.0  # For each surfel and square metre.


class Ego(NamedTuple):
    """A motion, and how far the scans bear it out."""

    motion: RigidTransform
    cost: float  # From 0 to 1, over both scans.
    determined: bool = True  # False if the scans leave a direction open that no prior fills.


class Sample:
    """About `count` surfels of the source and of the target, drawn by their `weights`."""

    def __init__(self, source: Scan, target: Scan, weights: Sequence[Weights], count: int) -> None:
        self.count, self.up, self.upright = count, target.up, target.upright
        self.sensor = target.sensor if target.is_level and target.view is not None else None
        self.climb = target.floor - source.floor
        self.source, self.target = self._draw(source, weights[0]), self._draw(target, weights[1])

    def _draw(self, scan: Scan, weights: Weights) -> Side:
        rows, counts = draw(weights, self.count)
        return Side(scan.surface.surfels.take(rows, axis=0), counts, scan.surface.surfels, scan.surface.tree)

    def best(self, starts: Sequence[RigidTransform]) -> Ego:
        """The cheapest of the motions that these lead to."""
        return min((self.fit(start, SEARCH_SCALES) for start in starts), key=lambda ego: ego.cost)

    def fit(
        self, start: RigidTransform, scales: Float[np.ndarray, "steps"], stiffness: Stiffness | None = None
    ) -> Ego:
        """The motion that `start` leads to through these kernel scales. `stiffness` holds it to the start."""
        stiffness = self.count * _TURN_COST if stiffness is None else stiffness
        expected = start
        # Poles, walls and single scan lines leave the height open, but the ground must stay the ground.
        # Where it shows, its surfels do better than its main plane once the motion is close.
        is_open = np.isnan(self.climb) or scales[-1] > 0
        if is_open and (sensor := self.sensor) is not None and (up := self.up) is not None:
            climb = np.append(np.cross(sensor - start.apply(self.source.sample[:, :3].mean(axis=0)), up), up)
            stiffness = stiffness + self.count * _CLIMB_COST * np.outer(climb, climb)
            expected = start.shifted(up * (np.nan_to_num(self.climb) - start.flow(sensor) @ up))
        unexplained = np.ones(len(self.target.weights))
        matrix, cost, saving = align(
            self.source, self.target, unexplained, start.matrix, expected.matrix, stiffness, scales
        )
        return Ego(RigidTransform(matrix), (cost + self.count - saving) / (2 * self.count))

    def open_directions(self, motion: RigidTransform) -> Stiffness:
        """A stiffness that bars each shift that slides nearly every crisp surfel along itself."""
        moved = move_surfels(self.source.sample, motion.matrix)
        costs, partners = match(moved, self.target.surfels, self.target.tree, 0.0)
        agreement = (moved[:, 3:6] * self.target.surfels.take(partners, axis=0, mode="clip")[:, 3:6]).sum(
            axis=1
        )
        is_crisp = (moved[:, RADIUS] < 0.65) & (moved[:, ACROSS] < 0.1**2)
        normals = moved[(costs < 0.3) & (np.abs(agreement) > 0.7) & is_crisp, 3:6]
        # A scene with a vertical has a floor, seen or not.
        level = np.eye(3) if self.up is None else self.upright.rotation[:2]
        directions = level.T @ np.linalg.eigh(level @ normals.T @ normals @ level.T)[1]
        return barring(directions[:, (np.abs(normals @ directions) > 0.7).sum(axis=0) < FEWEST_WITNESSES])


def barring(directions: Float[np.ndarray, "3 k"]) -> Stiffness:
    """The stiffness that allows no shift along these unit vectors."""
    return np.pad(1e7 * directions @ directions.T, (3, 0))


def voted_motions(
    source: Scan, target: Scan, weights: Sequence[Weights], turn: RigidTransform, reach: float, count: int
) -> list[RigidTransform]:
    """Up to `count` motions: this `turn`, then a shift within `reach` metres that many surfels vote for."""
    voters = source.surface.surfels[draw(weights[0] * (source.non_ground + 1e-6), 200)[0]]
    candidates = target.surface.surfels[draw(np.sqrt(weights[1]) * (target.non_ground + 1e-6), 6000)[0]]
    ways = reach, reach, reach * (1 if source.up is None else 0.3)
    shifts = hough_votes(
        move_surfels(voters, turn.matrix), candidates, source.upright.matrix, ways, reach / 14, count
    )
    return [turn.shifted(shift) for shift in shifts]
