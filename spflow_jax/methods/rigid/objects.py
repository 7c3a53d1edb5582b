"""Finding moving objects: segments propose them, and those that the evidence bears out get labels."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matrices import departure, length
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.threads import map_together
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.candidates import Candidates
from spflow_jax.methods.rigid.evidence import gather_evidence, is_believable
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.proposals import FRAGMENT, Proposal, propose
from spflow_jax.methods.rigid.scene import Move
from spflow_jax.methods.rigid.tracks import Track


class ObjectFinder:
    """Lowers a scene's energy in place, by giving groups of surfels motions of their own."""

    def __init__(self, labeller: Labeller, tracks: Sequence[Track]) -> None:
        self.labeller, self.scene, self.config = labeller, labeller.scene, labeller.config
        self.reach = max(self.config.object_speed * self.scene.dt, 1.0)
        self.candidates = Candidates(labeller, tracks, self.reach)
        self._tried: set[bytes] = set()

    def search(self, gap: float, growth: int) -> None:
        """Tries whole segments with gaps up to `gap` metres, then patches grown by `growth` links."""
        self._try(self.candidates.segments(self.scene.source.non_ground, gap))
        self._try(self.candidates.segments(self.candidates.patches(growth), gap))

    def _try(self, segments: list[Rows]) -> None:
        scene, fresh = self.scene, [rows for rows in segments if rows.tobytes() not in self._tried]
        self._tried |= {rows.tobytes() for rows in fresh}
        rivals = np.zeros(len(scene.labels))
        for rows in fresh if scene.on_wheels else ():
            rivals[rows] = len(rows)

        def attempt(rows: Rows) -> Proposal | None:
            if not self._is_unexplained(rows):
                return None
            return propose(self.labeller, rows, self.candidates.expected(rows), self.reach, rivals)

        # Vehicles seldom meet, so two cores propose them at once. Where they do, the later one starts again.
        before, proposals = scene.labels.copy(), map_together(attempt, fresh) if scene.on_wheels else None
        for number, rows in enumerate(fresh):
            found = proposals[number] if proposals else attempt(rows)
            if proposals and found and self._is_outdated(found, before):
                found = attempt(rows)
            if found and self._is_unexplained(found.rows):
                self._admit(found)

    def _is_outdated(self, found: Proposal, before: Int[np.ndarray, "surfels"]) -> bool:
        """Whether an object that came after these labels has taken the proposal's surfels, or its place."""
        scene, is_new = self.scene, self.scene.labels != before
        owners = scene.reverse.take(scene.land(spread(found.rows, 16), found.motion)[2], mode="clip")
        return bool(is_new[found.rows].any() or is_new.take(owners, mode="clip").mean() > 0.25)

    def _host(self, move: Move) -> int:
        """The label of a much larger vehicle nearby that moves alike, or else a new one."""
        scene, surface = self.scene, self.scene.source.surface
        if scene.on_wheels and len(move.rows) < FRAGMENT:
            points = surface.points[move.rows]
            middle = points.mean(axis=0)
            sizes = np.bincount(scene.labels[rows_around(surface.tree, points, 3.0)])
            travel = length(departure(move.motion.matrix, scene.ego.matrix, middle))
            for label in np.flatnonzero(sizes[1:] > 3 * len(move.rows)) + 1:
                motion = scene.motions[label]
                fits = scene.land(move.rows, motion)[1].mean() < move.costs.mean() + 0.2
                gap = length(departure(move.motion.matrix, motion.matrix, middle))
                if gap < (0.3 if fits else 0.15) * travel:
                    return int(label)
        return len(scene.motions)

    def _is_unexplained(self, rows: Rows) -> bool:
        scene = self.scene
        is_taken = 2 * np.count_nonzero(scene.labels[rows]) > len(rows)
        return not (scene.on_wheels and is_taken and scene.costs[rows].sum() <= 0.25 * len(rows))

    def _admit(self, found: Proposal) -> None:
        """Gives the surfels their motion, if the evidence bears it out."""
        scene, move = self.scene, self.scene.consider(found.rows, found.motion)
        seen = gather_evidence(scene, move, self.labeller.potts, found.is_expected)
        if is_believable(scene, seen, found.said, self.config.label_cost):
            move = move._replace(motion=RigidTransform(found.said.motion))
            label = self._host(move)
            is_new = label == len(scene.motions)
            scene.apply(move if is_new else scene.consider(move.rows, scene.motions[label]), label)
