"""Finding moving objects: a segment proposes a motion, a graph cut picks who follows, evidence decides."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matrices import departure, length
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.threads import map_together
from spflow_jax.methods.rigid.candidates import FEWEST_SURFELS, Candidates
from spflow_jax.methods.rigid.evidence import gather_evidence, is_believable, is_promising
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.motions import polish, search_motion
from spflow_jax.methods.rigid.scene import Move
from spflow_jax.methods.rigid.sight import Fit
from spflow_jax.methods.rigid.testimony import hear_witnesses
from spflow_jax.methods.rigid.tracks import Track

_SPEED_CHANGE = 0.7  # Metres a second from one pair to the next.
_FRAGMENT = 40  # Surfels. A smaller segment may be a part of a vehicle nearby.


class ObjectFinder:
    """Lowers a scene's energy in place, by giving groups of surfels motions of their own."""

    def __init__(self, labeller: Labeller, tracks: Sequence[Track]) -> None:
        self.labeller, self.scene, self.config = labeller, labeller.scene, labeller.config
        self.velocities = np.reshape([track.velocity for track in tracks], (-1, 3))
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
        candidate_sizes = np.zeros(len(scene.labels))
        for rows in fresh if scene.on_wheels else ():
            candidate_sizes[rows] = len(rows)

        def admit(found: list[tuple[Rows, RigidTransform | None]]) -> None:
            for rows, motion in found:
                if self._is_unexplained(rows):
                    move = self._propose(rows, motion, candidate_sizes)
                    if move is not None and self._is_unexplained(move.rows):
                        label = self._host(move)
                        is_new = label == len(scene.motions)
                        scene.apply(
                            move if is_new else scene.consider(move.rows, scene.motions[label]), label
                        )

        if scene.is_lone or not scene.on_wheels:
            return admit([(rows, None) for rows in fresh])
        # What no track expects is mostly static. A second core screens it, against the scene as it is now.
        fresh, fit = list(filter(self._is_unexplained, fresh)), Fit(*map(np.copy, scene.fit))
        unknown = [rows for rows in fresh if not len(self._expected(rows))]
        jobs: list[Callable[[], RigidTransform | None]] = [
            partial(admit, [(rows, None) for rows in fresh if len(self._expected(rows))]),
            *(partial(self._screen, rows, fit) for rows in unknown),
        ]
        motions = map_together(lambda job: job(), jobs)[1:]
        return admit([(rows, motion) for rows, motion in zip(unknown, motions, strict=True) if motion])

    def _screen(self, rows: Rows, fit: Fit) -> RigidTransform | None:
        """The segment's motion, if the other scans leave it a chance."""
        scene, body = self.scene, self.scene.body(rows)
        motion = search_motion(body, scene.sights, fit, scene.ego.matrix, self.velocities[:0], self.reach)[0]
        said = hear_witnesses(body, scene.sights, fit, motion)
        return RigidTransform(said.motion) if is_promising(said) else None

    def _expected(self, rows: Rows) -> Points:
        """The velocities of the tracks that expect some of the surfels."""
        return self.velocities[sorted(set(self.candidates.tracked[rows].tolist()) - {-1})]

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

    def _propose(
        self, rows: Rows, motion: RigidTransform | None, candidate_sizes: Float[np.ndarray, "surfels"]
    ) -> Move | None:
        """The believable object that a segment leads to, if any. Its motion may be known already."""
        scene, label_cost = self.scene, self.config.label_cost
        body, expected = scene.body(rows), self._expected(rows)
        if motion is None:
            current = scene.motions[np.bincount(scene.labels[rows]).argmax()].matrix
            matrix, saved = search_motion(body, scene.sights, scene.fit, current, expected, self.reach)
            changes = np.count_nonzero(scene.vacated[rows])
            if (
                (scene.is_lone or not scene.on_wheels)
                and saved < label_cost / 2
                and changes < 0.3 * len(rows)
            ):
                return None
            motion = RigidTransform(matrix)
        if len(rows) > 10 * _FRAGMENT:  # Over a long flank, a rough motion loses more than its ends gain.
            motion = polish(body, scene.target_sight, scene.fit, motion, 160)
        # A neighbour of like size that has its own proposal is another vehicle, even at the same speed.
        allowed = candidate_sizes < max(len(rows) / 4, _FRAGMENT)
        allowed[rows] = True
        rows = self.labeller.followers(rows, motion, len(scene.motions), allowed & scene.source.non_ground)
        if len(rows) < FEWEST_SURFELS:
            return None
        body = scene.body(rows)
        # A vehicle's speed rests on the few surfels at its ends. What tumbles is fitted again later.
        motion = polish(body, scene.target_sight, scene.fit, motion, 400 if scene.on_wheels else 160)
        move, said = (
            scene.consider(rows, motion),
            hear_witnesses(body, scene.sights, scene.fit, motion.matrix),
        )
        speed = length(said.velocity)
        is_expected = any(length(said.velocity - each) < _SPEED_CHANGE + speed / 4 for each in expected)
        seen = gather_evidence(scene, move, self.labeller.potts, is_expected)
        is_object = speed * scene.dt <= 1.1 * self.reach and is_believable(scene, seen, said, label_cost)
        return move._replace(motion=RigidTransform(said.motion)) if is_object else None
