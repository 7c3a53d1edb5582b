"""Labels for movers that the teacher missed in one pair of a log and found in the pairs around it.

Those are the far and the half hidden ones, which a network would otherwise be taught to call static.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from spflow_jax.geometry.pillars import Pillars
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.losses.tiles import TileLabels

_PAIRS = 4  # On each side.
_SECONDS = 0.65  # For which a mover keeps its velocity.
_RADIUS = 0.35  # Metres from where a mover should be.
_FEWEST_SIGHTINGS = 2  # A false mover seldom comes twice.


class Moment(NamedTuple):
    """One pair's source, with the teacher's labels. Their `objects` keep their numbers along the log."""

    pillars: Pillars
    labels: TileLabels
    pose: RigidTransform  # From the pillars' frame to one that the log shares.
    time: float
    dt: float


def with_hindsight[Key](moments: Iterable[tuple[Key, Moment]]) -> Iterator[tuple[Key, TileLabels]]:
    """The completed labels of each moment, in order. Only a few moments are held at a time."""
    window: list[tuple[Key, Moment]] = []

    def completed(index: int) -> tuple[Key, TileLabels]:
        key, moment = window[index]
        return key, _complete(moment, [other for _, other in window[max(index - _PAIRS, 0) :]])

    for item in moments:
        window = [*window[-2 * _PAIRS :], item]
        if len(window) > _PAIRS:
            yield completed(len(window) - 1 - _PAIRS)
    yield from map(completed, range(max(len(window) - _PAIRS, 0), len(window)))


def _complete(moment: Moment, around: list[Moment]) -> TileLabels:
    """Static samples take the velocity of a mover that is absent here and should be where they are."""
    around = [other for other in around if abs(other.time - moment.time) < _SECONDS]
    around.sort(key=lambda other: abs(other.time - moment.time))
    sightings = Counter(mover for other in around for mover in np.unique(other.labels.objects).tolist())
    flow, objects = moment.labels.flow.copy(), moment.labels.objects.copy()
    real, tried = moment.pillars.counts > 0, {0, *np.unique(objects).tolist()}
    rows, tree = np.argwhere(real), KDTree(moment.pillars.points[real], balanced_tree=False)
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
