"""The ego motion: what takes the static scene from the source's frame to the target's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.alignment import align
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.surfels import Surfels, match, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw
from spflow_jax.methods.rigid.scan import VAGUE_WEIGHT, Scan

Weights = Float[np.ndarray, "surfels"]

_LEVEL_TURNS, _OTHER_TURNS = (0, 8, -8, 16, -16, 24, -24, 32, -32, 40, -40), (15, -15)  # Degrees.
_ROAD = 8.0  # Metres to either side within which traffic may fill the view.
_POOR_COST = 0.5
_CLEARLY_BETTER = 0.8
_SEARCH_SCALES = np.repeat([0.6, 0.3, 0.15, 0.05], 4)
_FINAL_SCALES = np.repeat([0.15, 0.05, 0.0], [2, 3, 6])
_FEWEST_WITNESSES = 8  # Surfels that must face a direction for the scans to show motion along it.


class Ego(NamedTuple):
    """A motion, and how far the scans bear it out."""

    motion: RigidTransform
    cost: float  # From 0 to 1, over both scans.
    determined: bool = True  # False if the scans leave a direction open that no prior fills.


def find_ego(
    source: Scan, target: Scan, reach: float, prior: Ego | None = None, guess: RigidTransform | None = None
) -> Ego:
    """The rigid motion that lays the most of the source on the target, up to `reach` metres away.

    A `prior`, from poses or from the pair before, stands unless another motion is clearly better, and fills
    the directions that the scans leave open. A `guess` is only one more place to start looking.
    """
    weights = [source.ego_weights, target.ego_weights]
    best = (
        None if prior is None else _Sample(source, target, weights, 250).fit(prior.motion, _SEARCH_SCALES[4:])
    )
    if best is None or prior is None or best.cost * _CLEARLY_BETTER > prior.cost:
        found = _search(source, target, reach, guess)
        if best is None or (
            found.cost < _CLEARLY_BETTER * best.cost and not _is_traffic(source, target, found, best)
        ):
            best = found
    many = _Sample(source, target, weights, 1000)
    motion = many.fit(best.motion, _FINAL_SCALES).motion
    is_open, stiffness = many.open_directions(motion)
    if is_open and prior is not None:
        motion = many.fit(prior.motion, _FINAL_SCALES, stiffness).motion
    return Ego(motion, best.cost, not is_open or (prior is not None and prior.determined))


def _search(source: Scan, target: Scan, reach: float, guess: RigidTransform | None) -> Ego:
    weights, still = [source.ego_weights, target.ego_weights], RigidTransform.identity()
    few = _Sample(source, target, weights, 250)
    starts = [still, *_voted(source, target, weights, still, reach, 3), *filter(None, [guess])]
    found, *others = sorted((few.fit(start, _SEARCH_SCALES) for start in starts), key=lambda ego: ego.cost)
    for other in others:
        if _CLEARLY_BETTER * other.cost < found.cost and _lead_off_road(source, target, other, found) > 1:
            found = other
    if found.cost > _POOR_COST:  # The scans may be far from consecutive.
        voted = (_voted(source, target, weights, turn, 2.4 * reach, 1) for turn in _turns(source))
        wide = _Sample(source, target, weights, 100).best([still, *(s for starts in voted for s in starts)])
        wide = few.best([wide.motion])
        return wide if wide.cost < _CLEARLY_BETTER * found.cost else found
    return found


def _is_traffic(source: Scan, target: Scan, found: Ego, expected: Ego) -> bool:
    """Whether a sudden halt shows only on the road, where vehicles that keep pace look like a static scene."""
    halts = np.linalg.norm(found.motion.translation) < np.linalg.norm(expected.motion.translation) / 4 - 0.1
    return bool(halts and source.view is not None and _lead_off_road(source, target, found, expected) < 3)


def _lead_off_road(source: Scan, target: Scan, first: Ego, second: Ego) -> float:
    """How much more area the first motion explains than the second, too far to the side to be traffic."""
    way = first.motion.translation - second.motion.translation
    if source.view is None or source.up is None or np.linalg.norm(way) < 0.3:
        return 0.0
    offsets = source.surface.points - source.view.sensor.inverse().translation
    aside = np.abs(offsets @ np.cross(source.up, way)) > _ROAD * np.linalg.norm(way)
    rows = np.flatnonzero(aside & source.non_ground & ~source.surface.vague)
    surface = target.surface
    first_costs, second_costs = (
        match(
            move_surfels(source.surface.surfels[rows], ego.motion.matrix), surface.surfels, surface.tree, 0.05
        )[0]
        for ego in (first, second)
    )
    return float(source.areas[rows] @ (second_costs - first_costs))


def refit_ego(source: Scan, target: Scan, motion: RigidTransform, static: list[Weights]) -> RigidTransform:
    """The motion again, from the surfels of both scans that are known not to move."""
    weights = [
        shares * np.where(scan.surface.vague, VAGUE_WEIGHT, 1)
        for scan, shares in zip((source, target), static, strict=True)
    ]
    if not all(map(np.any, weights)):
        return motion
    sample = _Sample(source, target, weights, 2000)
    return sample.fit(motion, np.zeros(6), sample.open_directions(motion)[1]).motion


def _turns(scan: Scan) -> Iterator[RigidTransform]:
    """A vehicle turns about the vertical; a camera in the hand, about anything."""
    axes, degrees = (np.eye(3), _OTHER_TURNS) if scan.up is None else (scan.up[None], _LEVEL_TURNS)
    pivot = np.zeros(3) if scan.view else np.median(scan.surface.points, axis=0)
    for angle in degrees:
        for rotation in Rotation.from_rotvec(axes * angle, degrees=True).as_matrix():
            yield RigidTransform.of(rotation, pivot - rotation @ pivot)


def _voted(
    source: Scan, target: Scan, weights: list[Weights], turn: RigidTransform, reach: float, count: int
) -> list[RigidTransform]:
    upright = source.upright
    voters = source.surface.surfels[draw(weights[0] * (source.non_ground + 1e-6), 200)[0]]
    candidates = target.surface.surfels[draw(np.sqrt(weights[1]) * (target.non_ground + 1e-6), 6000)[0]]
    shifts = hough_votes(
        move_surfels(voters, (upright @ turn).matrix),
        move_surfels(candidates, upright.matrix),
        reach * np.array([1, 1, 1 if source.up is None else 0.3]),
        reach / 14,
        count,
    )
    return [turn.shifted(shift) for shift in shifts @ upright.rotation]


class _Sample:
    """About `count` surfels of each scan, drawn by weight."""

    def __init__(self, source: Scan, target: Scan, weights: list[Weights], count: int) -> None:
        self.source, self.target, self.count = source.surface, target.surface, count
        self.up, self.upright = target.up, target.upright
        self.own, self.wanted = self._draw(source, weights[0]), self._draw(target, weights[1])

    def _draw(self, scan: Scan, weights: Weights) -> tuple[Surfels, Weights]:
        rows, counts = draw(weights, self.count)
        return scan.surface.surfels[rows], counts

    def best(self, starts: list[RigidTransform]) -> Ego:
        return min((self.fit(start, _SEARCH_SCALES) for start in starts), key=lambda ego: ego.cost)

    def fit(
        self, start: RigidTransform, scales: Float[np.ndarray, "steps"], stiffness: np.ndarray | None = None
    ) -> Ego:
        matrix, cost, saving = align(
            *(*self.own, self.target.surfels, self.target.tree),
            *(*self.wanted, np.ones(len(self.wanted[1])), self.source.surfels, self.source.tree),
            *(start.matrix, start.matrix, np.zeros((6, 6)) if stiffness is None else stiffness, scales),
        )
        return Ego(RigidTransform(matrix), (cost + self.count - saving) / (2 * self.count))

    def open_directions(self, motion: RigidTransform) -> tuple[bool, Float[np.ndarray, "6 6"]]:
        """Whether some motion slides nearly every crisp surfel along itself, and a stiffness that bars it."""
        moved = move_surfels(self.own[0], motion.matrix)
        costs = match(moved, self.target.surfels, self.target.tree, 0.0)[0]
        normals = moved[(costs < 0.3) & (moved[:, 7] < 0.5) & (moved[:, 6] < 0.1**2), 3:6]
        # A scene with a vertical has a floor, seen or not.
        level = np.eye(3) if self.up is None else self.upright.rotation[:2]
        directions = level.T @ np.linalg.eigh(level @ normals.T @ normals @ level.T)[1]
        witnesses = (np.abs(normals @ directions) > 0.7).sum(axis=0)
        directions = directions[:, witnesses < _FEWEST_WITNESSES]
        return bool(directions.size), np.pad(1e7 * directions @ directions.T, (3, 0))
