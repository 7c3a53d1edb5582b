"""The motion of the static scenery, which is the inverse of the sensor's own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.alignment import align
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfaces import move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw, spread
from spflow_jax.methods.rigid.scans import Scan, ScanPair

Weights = Float[np.ndarray, "cells"]

_GROUND_WEIGHT = 0.2  # The ground fixes height and tilt, and says nothing of the rest.
_DOUBTFUL_WEIGHT = (
    0.05  # Scan rings fit best when the sensor stands still, so they barely count in the search.
)
_REACH, _WIDE_REACH = 5.0, 12.0  # Metres.
_LEVEL_TURNS, _OTHER_TURNS = (0, 8, -8, 16, -16, 24, -24, 32, -32, 40, -40), (15, -15)  # Degrees.
_POOR_COST = 0.5
_SEARCH_BLURS = np.repeat([0.6, 0.3, 0.15, 0.05], 4)
_FINAL_BLURS = np.repeat([0.15, 0.05, 0.0], [2, 3, 6])


class _Fit(NamedTuple):
    motion: RigidTransform
    cost: float  # From 0 to 1, over both scans.


def find_background(pair: ScanPair, guess: RigidTransform | None = None) -> RigidTransform:
    """The rigid motion that lays the largest area of the source on the target."""
    sure = [
        _weights(scan, np.where(scan.free & ~scan.surface.vague, 1, _DOUBTFUL_WEIGHT)) for scan in pair[:2]
    ]

    def best_from(starts: list[RigidTransform], most: int) -> _Fit:
        return min(
            (_fit(pair, sure, start, _SEARCH_BLURS, most) for start in starts), key=lambda fit: fit.cost
        )

    still = RigidTransform.identity()
    best = best_from([still, *_voted(pair, still, _REACH, 3), *([guess] if guess else [])], 400)
    if best.cost > _POOR_COST:  # The scans may be further apart than consecutive ones are.
        starts = [start for turn in _turns(pair.source) for start in _voted(pair, turn, _WIDE_REACH, 1)]
        wide = best_from([best_from([still, *starts], 100).motion], 400)
        best = wide if wide.cost < 0.8 * best.cost else best
    return _fit(pair, [_weights(scan) for scan in pair[:2]], best.motion, _FINAL_BLURS, 2000).motion


def refit_background(
    pair: ScanPair, motion: RigidTransform, static: Weights, target_static: Weights
) -> RigidTransform:
    """The motion again, from the cells that are known not to move."""
    weights = [_weights(pair.source, static), _weights(pair.target, target_static)]
    return _fit(pair, weights, motion, np.zeros(6), 5000).motion if all(map(np.any, weights)) else motion


def _weights(scan: Scan, shares: Weights | float = 1.0) -> Weights:
    return scan.areas * np.where(scan.free, 1, _GROUND_WEIGHT) * shares


def _turns(scan: Scan) -> Iterator[RigidTransform]:
    """A vehicle turns about the vertical; a camera in the hand, about anything."""
    axes, degrees = (np.eye(3), _OTHER_TURNS) if scan.up is None else (scan.up[None], _LEVEL_TURNS)
    for angle in degrees:
        for rotation in Rotation.from_rotvec(axes * angle, degrees=True).as_matrix():
            yield RigidTransform.of(rotation, np.zeros(3))


def _voted(pair: ScanPair, turn: RigidTransform, reach: float, count: int) -> list[RigidTransform]:
    source, target = pair.source, pair.target
    voters = move_surfels(
        source.surface.surfels[draw(source.areas * (source.free + 1e-6), 200)[0]], turn.matrix
    )
    candidates = target.surface.surfels[spread(np.flatnonzero(target.free), 8000)]
    return [turn.shifted(shift) for shift in hough_votes(voters, candidates, reach, count)]


def _sample(points: Points, weights: Weights, count: int) -> tuple[Rows, Float[np.ndarray, "rows"]]:
    """About `count` cells by weight, with weights that sum to `count`.

    Each cell's place decides its own lot, so a cell more or less leaves the rest of the sample as it is.
    """
    chances = weights * (count / weights.sum())
    lots = points @ (173.1, 317.7, 541.3) % 1
    rows = np.flatnonzero(lots < chances)
    rows = rows if len(rows) else np.flatnonzero(chances)
    shares = np.maximum(chances[rows], 1)
    return rows, shares * (count / shares.sum())


def _fit(
    pair: ScanPair,
    weights: list[Weights],
    start: RigidTransform,
    blurs: Float[np.ndarray, "steps"],
    most: int,
) -> _Fit:
    source, target = pair.source.surface, pair.target.surface
    (rows, counts), (wanted, wanted_counts) = (
        _sample(surface.points, side, most) for surface, side in zip((source, target), weights, strict=True)
    )
    matrix, cost, saving = align(
        *(source.surfels[rows], counts, target.surfels, target.tree),
        *(target.surfels[wanted], wanted_counts, np.ones(len(wanted)), source.surfels, source.tree),
        *(start.matrix, start.matrix, np.zeros((6, 6)), blurs),
    )
    return _Fit(RigidTransform(matrix), (cost + most - saving) / (2 * most))
