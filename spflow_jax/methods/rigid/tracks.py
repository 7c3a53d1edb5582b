"""Objects that last: ids and velocities carried from one pair to the next."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.splitting import split_by_tracks

Cover = Float[np.ndarray, "tracks"]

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


class Group(NamedTuple):
    """Moving points that belong together."""

    rows: Rows
    is_whole: bool  # It is known to be a thing of its own, not a part of one.


class Tracks(NamedTuple):
    """The live tracks of a log, and the highest id given out."""

    live: tuple[Track, ...] = ()
    last_id: int = 0

    def identify(
        self, points: Points, velocities: Points, groups: list[Group], dt: float, memory: float
    ) -> tuple[Int[np.ndarray, "n"], "Tracks"]:
        """An id for each moving point, and the tracks that this leaves, still in the points' frame.

        A group takes the id of the track that covers it best. Parts of one thing share its id for as
        long as they move alike. New ids go to the largest groups first.
        """
        covered = [
            part for group in groups for part in self._parts(points, group, self._cover(points[group.rows]))
        ]
        ids, last_id, taken = np.zeros(len(points), int), self.last_id, dict[int, np.ndarray]()
        for (rows, is_whole), covers in sorted(covered, key=lambda item: -len(item[0].rows)):
            velocity, number, best = velocities[rows].mean(axis=0), last_id + 1, 0.0
            for slot in np.flatnonzero(covers):
                track = self.live[slot]
                cover = covers[slot] / (1 + track.unseen / dt)
                is_free = track.id not in taken or (
                    not is_whole and np.linalg.norm(taken[track.id] - velocity) <= _ALIKE
                )
                if cover > best and is_free:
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

    def _cover(self, points: Points) -> Cover:
        """How many of each track's points are near these. The nearer counts the more."""
        if not self.live:
            return np.zeros(0)
        body, counts = points[spread(np.arange(len(points)), 256)], [len(track.points) for track in self.live]
        expected, owners = (
            np.concatenate([t.points for t in self.live]),
            np.repeat(np.arange(len(counts)), counts),
        )
        reach = np.array([_REACH + _DRIFT * track.unseen for track in self.live])[owners]
        nearest = body.take(query_tree(build_tree(body), expected, 1, reach.max())[:, 0], axis=0, mode="clip")
        return np.bincount(owners, np.maximum(1 - np.linalg.norm(nearest - expected, axis=1) / reach, 0))

    def _parts(self, points: Points, group: Group, cover: Cover) -> list[tuple[Group, Cover]]:
        """The group, or its parts where it holds the things of several tracks."""
        held = [
            t.points
            for t, share in zip(self.live, cover, strict=True)
            if share > len(t.points) / 2 and not t.unseen
        ]
        parts = split_by_tracks(points[group.rows], held) if len(held) > 1 else []
        rows = [group.rows[part] for part in parts]
        return [(Group(each, True), self._cover(points[each])) for each in rows] or [(group, cover)]

    def advanced(self, ego: RigidTransform, dt: float) -> "Tracks":
        """The tracks in the next scan."""
        return self._replace(live=tuple(track.advanced(ego, dt) for track in self.live))


def rows_by_id(ids: Int[np.ndarray, "n"]) -> list[Rows]:
    """The rows of each id, in rising order of id."""
    return members(np.unique(ids, return_inverse=True)[1])
