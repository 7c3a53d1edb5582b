"""Correcting the teacher's labels for one pair of a log by its labels for the pairs around.

It misses far and half hidden movers, and it lets a mover take along the post that it brushes past.
A network would learn both faults.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from spflow_jax.geometry.pillars import Pillars
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.losses.tiles import TileLabels

_PAIRS = 4  # On each side.
_SECONDS = 0.65  # For which a mover keeps its velocity.
_RADIUS = 0.35  # Metres from where a mover should be.
_FEWEST_SIGHTINGS = 2  # A false mover seldom comes twice.
_SAME_PLACE = 0.25  # Metres, about the gap between samples.
_PERSISTENT = 0.6  # Of the pairs around. What sets off or stops is static in half of them.


@dataclass(frozen=True)
class Moment:
    """One pair's source, with the teacher's labels. Their `objects` keep their numbers along the log."""

    pillars: Pillars
    labels: TileLabels
    pose: RigidTransform  # From the pillars' frame to one that the log shares.
    time: float
    dt: float

    @cached_property
    def samples(self) -> tuple[KDTree, np.ndarray]:
        """A tree of the real samples, and the pillar and slot of each."""
        real = self.pillars.counts > 0
        return KDTree(self.pillars.points[real], balanced_tree=False), np.argwhere(real)


def with_hindsight[Key](moments: Iterable[tuple[Key, Moment]]) -> Iterator[tuple[Key, TileLabels]]:
    """The corrected labels of each moment, in order. Only a few moments are held at a time."""
    window: list[tuple[Key, Moment]] = []

    def corrected(index: int) -> tuple[Key, TileLabels]:
        key, moment = window[index]
        around = [
            other
            for _, other in window[max(index - _PAIRS, 0) :]
            if 0 < abs(other.time - moment.time) < _SECONDS
        ]
        around.sort(key=lambda other: abs(other.time - moment.time))
        labels = _without_bystanders(moment, _with_missed_movers(moment, around), around)
        # A mover that no other pair knows is often false, so it teaches nothing either way.
        known = np.concatenate([[0], *(np.unique(other.labels.objects) for other in around)])
        return key, labels._replace(weights=labels.weights * (np.isin(labels.objects, known) | (not around)))

    for item in moments:
        window = [*window[-2 * _PAIRS :], item]
        if len(window) > _PAIRS:
            yield corrected(len(window) - 1 - _PAIRS)
    yield from map(corrected, range(max(len(window) - _PAIRS, 0), len(window)))


def _with_missed_movers(moment: Moment, around: list[Moment]) -> TileLabels:
    """Static samples take the velocity of a mover that is absent here and should be where they are."""
    sightings = Counter(mover for other in around for mover in np.unique(other.labels.objects).tolist())
    flow, objects = moment.labels.flow.copy(), moment.labels.objects.copy()
    (tree, rows), tried = moment.samples, {0, *np.unique(objects).tolist()}
    for other in around:
        carry = moment.pose.inverse() @ other.pose
        for mover in np.unique(other.labels.objects).tolist():
            if mover in tried or sightings[mover] < _FEWEST_SIGHTINGS:
                continue
            tried.add(mover)
            own = other.labels.objects == mover
            velocity = other.labels.flow[own].mean(axis=0) @ carry.rotation.T / other.dt
            expected = carry.apply(other.pillars.points[own]) + velocity * (moment.time - other.time)
            near = tuple(rows[sorted(set().union(*tree.query_ball_point(expected, _RADIUS)))].T)
            if not objects[near].any():
                flow[near], objects[near] = velocity * moment.dt, mover
    return moment.labels._replace(flow=flow, objects=objects)


def _without_bystanders(moment: Moment, labels: TileLabels, around: list[Moment]) -> TileLabels:
    """A sample stands still if most pairs have a static one in its place, after it should have left."""
    moves = labels.objects > 0
    points, speeds = moment.pillars.points[moves], np.linalg.norm(labels.flow[moves], axis=1) / moment.dt
    asked, static = np.zeros((2, len(points)), int)
    for other in around:
        tree, rows = other.samples
        places = (other.pose.inverse() @ moment.pose).apply(points)
        gaps, nearest = tree.query(places, distance_upper_bound=_SAME_PLACE)
        has_left = speeds * abs(other.time - moment.time) > _SAME_PLACE
        asked += has_left
        static += (
            has_left & np.isfinite(gaps) & (other.labels.objects[*rows.take(nearest, 0, mode="clip").T] == 0)
        )
    moves[moves] = static < np.maximum(_PERSISTENT * asked, _FEWEST_SIGHTINGS)
    return labels._replace(flow=labels.flow * moves[..., None], objects=labels.objects * moves)
