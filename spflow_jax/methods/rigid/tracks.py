"""Objects that last: ids and velocities carried from one pair to the next."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import members
from spflow_jax.geometry.voxels import spread

_POINTS = 16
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
        for rows in groups:
            velocity, tree = velocities[rows].mean(axis=0), build_tree(points[spread(rows, 512)])
            covers = {}
            for track in self.live:
                unlike = np.linalg.norm(taken.get(track.id, velocity) - velocity) > 1
                near = query_tree(tree, track.points, 1, _REACH + _DRIFT * track.unseen) < len(tree.rows)
                if near.any() and not unlike:
                    covers[track.id] = near.sum() / (1 + track.unseen / dt)
            last_id += not covers
            ids[rows] = number = max(covers, key=covers.__getitem__, default=last_id)
            taken.setdefault(number, velocity)
        seen = [Track(int(ids[r[0]]), points[spread(r, _POINTS)], taken[ids[r[0]]], 0.0) for r in _by_id(ids)]
        missed = (track._replace(unseen=track.unseen + dt) for track in self.live if track.id not in taken)
        return ids, Tracks((*seen, *(track for track in missed if track.unseen <= memory)), last_id)

    def advanced(self, ego: RigidTransform, dt: float) -> "Tracks":
        """The tracks in the next scan."""
        return self._replace(live=tuple(track.advanced(ego, dt) for track in self.live))


def _by_id(ids: Int[np.ndarray, "n"]) -> list[Int[np.ndarray, "rows"]]:
    return members(np.unique(ids, return_inverse=True)[1])
