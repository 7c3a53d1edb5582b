"""Objects that last: ids and velocities carried from one pair to the next."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.voxels import spread

_ALIKE = 1.0  # Metres a second between the parts of one thing.
_REACH, _DRIFT = 0.5, 2.0  # How far an object may be from its track: metres, and more for each second unseen.


class Track(NamedTuple):
    """Where an object is expected in a scan, in that scan's frame."""

    id: int
    points: Points
    velocity: Float[np.ndarray, "3"]
    unseen: float  # Seconds.

    def advanced(self, ego: RigidTransform, dt: float) -> "Track":
        """The track in the next scan."""
        return self._replace(
            points=ego.apply(self.points + dt * self.velocity).round(2), velocity=ego.rotation @ self.velocity
        )


class Tracks(NamedTuple):
    """The live tracks of a log, and the highest id given out."""

    live: tuple[Track, ...] = ()
    last_id: int = 0

    def identify(
        self, points: Points, velocities: Points, objects: Int[np.ndarray, "n"], dt: float, memory: float
    ) -> tuple[Int[np.ndarray, "n"], "Tracks"]:
        """An id for each moving point, and the tracks that this leaves, still in the points' frame.

        An object takes the id of the track that covers most of it. Parts of one thing share its id for as
        long as they move alike. New ids go to the largest objects first.
        """
        groups = sorted(members(objects), key=len, reverse=True)
        ids, last_id, taken = np.zeros(len(points), int), self.last_id, dict[int, np.ndarray]()
        for rows, covers in zip(groups, self._covers(points, groups), strict=True):
            velocity, number, best = velocities[rows].mean(axis=0), last_id + 1, 0.0
            for slot in np.flatnonzero(covers):
                track = self.live[slot]
                cover = covers[slot] / (1 + track.unseen / dt)
                if cover > best and np.linalg.norm(taken.get(track.id, velocity) - velocity) <= _ALIKE:
                    number, best = track.id, cover
            ids[rows], last_id = number, max(last_id, number)
            taken.setdefault(number, velocity)
        # A larger object has more points in its track, and so keeps its id when a fragment rejoins it.
        seen = [
            Track(int(ids[rows[0]]), points[spread(rows, 3 + isqrt(len(rows)))], taken[ids[rows[0]]], 0.0)
            for rows in rows_by_id(ids)
        ]
        missed = (track._replace(unseen=track.unseen + dt) for track in self.live if track.id not in taken)
        return ids, Tracks((*seen, *(track for track in missed if track.unseen <= memory)), last_id)

    def _covers(self, points: Points, groups: list[Rows]) -> Float[np.ndarray, "groups tracks"]:
        """How many of each track's points are near each group."""
        covers = np.zeros((len(groups), len(self.live)))
        if self.live:
            expected = np.concatenate([track.points for track in self.live])
            owners = np.repeat(np.arange(len(self.live)), [len(track.points) for track in self.live])
            reach = np.array([_REACH + _DRIFT * track.unseen for track in self.live])[owners]
            for cover, rows in zip(covers, groups, strict=True):
                body = points[spread(rows, 256)]
                nearest = body.take(query_tree(build_tree(body), expected, 1, np.inf)[:, 0], axis=0)
                cover[:] = np.bincount(owners, np.square(nearest - expected).sum(axis=1) < reach**2)
        return covers

    def advanced(self, ego: RigidTransform, dt: float) -> "Tracks":
        """The tracks in the next scan."""
        return self._replace(live=tuple(track.advanced(ego, dt) for track in self.live))


def rows_by_id(ids: Int[np.ndarray, "n"]) -> list[Rows]:
    """The rows of each id, in rising order of id."""
    return members(np.unique(ids, return_inverse=True)[1])
