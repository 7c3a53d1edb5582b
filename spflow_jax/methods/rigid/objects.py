"""Finding moving objects: a segment proposes a motion, a graph cut picks who follows, evidence decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matrices import departure, length
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.threads import map_together
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.candidates import FEWEST_SURFELS, Candidates
from spflow_jax.methods.rigid.evidence import gather_evidence, is_believable, is_promising
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.motions import polish, search_motion
from spflow_jax.methods.rigid.scene import Move
from spflow_jax.methods.rigid.testimony import Testimony, hear_witnesses
from spflow_jax.methods.rigid.tracks import Track

_SPEED_CHANGE = 0.7  # Metres a second from one pair to the next.
_FRAGMENT = 40  # Surfels. A smaller segment may be a part of a vehicle nearby.


class _Proposal(NamedTuple):
    rows: Rows
    motion: RigidTransform  # By the pair alone.
    said: Testimony
    is_expected: bool  # A track foretold about this motion.


class ObjectFinder:
    """Lowers a scene's energy in place, by giving groups of surfels motions of their own."""

    def __init__(self, labeller: Labeller, tracks: Sequence[Track]) -> None:
        self.labeller, self.scene, self.config = labeller, labeller.scene, labeller.config
        self.reach = max(self.config.object_speed * self.scene.dt, 1.0)
        self.candidates = Candidates(labeller, tracks, self.reach)
        self.sensor = self.scene.source.sensor
        self._tried: set[bytes] = set()

    def search(self, gap: float, growth: int) -> None:
        """Tries whole segments with gaps up to `gap` metres, then patches grown by `growth` links."""
        self._try(self.candidates.segments(self.scene.source.non_ground, gap))
        self._try(self.candidates.segments(self.candidates.patches(growth), gap))

    def _try(self, segments: list[Rows]) -> None:
        scene, fresh = self.scene, [rows for rows in segments if rows.tobytes() not in self._tried]
        self._tried |= {rows.tobytes() for rows in fresh}
        candidate_sizes = np.zeros(len(scene.labels))
        for rows in fresh if scene.on_wheels else ():
            candidate_sizes[rows] = len(rows)

        def propose(rows: Rows) -> _Proposal | None:
            return self._propose(rows, candidate_sizes) if self._is_unexplained(rows) else None

        # Vehicles seldom meet, so two cores propose them at once. Where they do, the later one starts again.
        before, proposals = scene.labels.copy(), map_together(propose, fresh) if scene.on_wheels else None
        for number, rows in enumerate(fresh):
            found = proposals[number] if proposals else propose(rows)
            if proposals and found and self._is_outdated(found, before):
                found = propose(rows)
            if found and self._is_unexplained(found.rows):
                self._admit(found)

    def _is_outdated(self, found: _Proposal, before: Int[np.ndarray, "surfels"]) -> bool:
        """Whether an object that came after these labels has taken the proposal's surfels, or its place."""
        scene, is_new = self.scene, self.scene.labels != before
        owners = scene.reverse.take(scene.land(spread(found.rows, 16), found.motion)[2], mode="clip")
        return bool(is_new[found.rows].any() or is_new.take(owners, mode="clip").mean() > 0.25)

    def _host(self, move: Move) -> int:
        """The label of a much larger vehicle nearby that moves alike, or else a new one."""
        scene, surface = self.scene, self.scene.source.surface
        if scene.on_wheels and len(move.rows) < _FRAGMENT:
            points = surface.points[move.rows]
            middle = points.mean(axis=0)
            sizes = np.bincount(scene.labels[rows_around(surface.tree, points, 3.0)])
            travel = length(departure(move.motion.matrix, scene.ego.matrix, middle))
            for label in np.flatnonzero(sizes[1:] > 3 * len(move.rows)) + 1:
                motion = scene.motions[label]
                fits = scene.land(move.rows, motion)[1].mean() < move.costs.mean() + 0.2
                if (
                    length(departure(move.motion.matrix, motion.matrix, middle))
                    < (0.3 if fits else 0.15) * travel
                ):
                    return int(label)
        return len(scene.motions)

    def _is_unexplained(self, rows: Rows) -> bool:
        scene = self.scene
        is_taken = 2 * np.count_nonzero(scene.labels[rows]) > len(rows)
        return not (scene.on_wheels and is_taken and scene.costs[rows].sum() <= 0.25 * len(rows))

    def _propose(self, rows: Rows, candidate_sizes: Float[np.ndarray, "surfels"]) -> _Proposal | None:
        """The object that a segment leads to, if it stands a chance. This leaves the scene as it is."""
        scene, fit = self.scene, self.scene.fit
        body, expected = scene.body(rows), self.candidates.expected(rows)
        current = scene.motions[np.bincount(scene.labels[rows]).argmax()].matrix
        matrix, saved = search_motion(body, scene.sights, fit, current, expected, self.reach)
        is_heard, distance = scene.on_wheels and not scene.is_lone, length(body.middle - self.sensor)
        if not is_heard:
            if saved < self.config.label_cost / 2 and scene.vacated[rows].mean() < 0.3:
                return None
        elif not len(expected):
            said = hear_witnesses(body, scene.sights, fit, matrix)
            if not is_promising(said, distance, False):
                return None
            matrix = said.motion
        motion = RigidTransform(matrix)
        if len(rows) > 10 * _FRAGMENT:  # Over a long flank, a rough motion loses more than its ends gain.
            motion = polish(body, scene.target_sight, fit, motion, 160)
        # A neighbour of like size that has its own proposal is another vehicle, even at the same speed.
        allowed = candidate_sizes < max(len(rows) / 4, _FRAGMENT)
        allowed[rows] = True
        rows = self.labeller.followers(rows, motion, len(scene.motions), allowed & scene.source.non_ground)
        if len(rows) < FEWEST_SURFELS:
            return None
        body = scene.body(rows)
        # A vehicle's speed rests on the few surfels at its ends. What tumbles is fitted again later.
        motion = polish(body, scene.target_sight, fit, motion, 400 if scene.on_wheels else 160)
        said = hear_witnesses(body, scene.sights, fit, motion.matrix)
        speed = length(said.velocity)
        is_expected = any(length(said.velocity - each) < _SPEED_CHANGE + speed / 4 for each in expected)
        if speed * scene.dt > 1.1 * self.reach or (
            is_heard and not is_promising(said, distance, is_expected)
        ):
            return None
        return _Proposal(rows, motion, said, is_expected)

    def _admit(self, found: _Proposal) -> None:
        """Gives the surfels their motion, if the evidence bears it out."""
        scene, move = self.scene, self.scene.consider(found.rows, found.motion)
        seen = gather_evidence(scene, move, self.labeller.potts, found.is_expected)
        if is_believable(scene, seen, found.said, self.config.label_cost):
            move = move._replace(motion=RigidTransform(found.said.motion))
            label = self._host(move)
            is_new = label == len(scene.motions)
            scene.apply(move if is_new else scene.consider(move.rows, scene.motions[label]), label)
