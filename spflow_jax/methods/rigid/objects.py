"""Finding moving objects: a segment proposes a motion, a graph cut picks who follows, evidence decides."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.candidates import FEWEST_SURFELS, Candidates
from spflow_jax.methods.rigid.evidence import gather_evidence, is_believable
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.motions import Body
from spflow_jax.methods.rigid.scene import Move
from spflow_jax.methods.rigid.testimony import hear_witnesses
from spflow_jax.methods.rigid.tracks import Track

_SPEED_CHANGE = 0.7  # Metres a second from one pair to the next.
_FRAGMENT = 40  # Surfels. A smaller segment may be a part of a vehicle nearby.


class ObjectFinder:
    """Lowers a scene's energy in place, by giving groups of surfels motions of their own."""

    def __init__(self, labeller: Labeller, tracks: Sequence[Track]) -> None:
        self.labeller, self.scene, self.config, self.tracks = (
            labeller,
            labeller.scene,
            labeller.config,
            tracks,
        )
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
        for rows in filter(self._is_unexplained, fresh):
            move = self._propose(rows, candidate_sizes)
            if move is not None and self._is_unexplained(move.rows):
                label = self._host(move)
                is_new = label == len(scene.motions)
                scene.apply(move if is_new else scene.consider(move.rows, scene.motions[label]), label)

    def _host(self, move: Move) -> int:
        """The label of a much larger vehicle nearby that moves alike, or else a new one."""
        scene, surface = self.scene, self.scene.source.surface
        if scene.on_wheels and len(move.rows) < _FRAGMENT:
            points = surface.points[move.rows]
            middle, sizes = (
                points.mean(axis=0),
                np.bincount(scene.labels[rows_around(surface.tree, points, 3.0)]),
            )
            travel = _gap(move.motion, scene.ego, middle)
            for label in np.flatnonzero(sizes[1:] > 3 * len(move.rows)) + 1:
                motion = scene.motions[label]
                fits = scene.land(move.rows, motion)[1].mean() < move.costs.mean() + 0.2
                if _gap(move.motion, motion, middle) < (0.3 if fits else 0.15) * travel:
                    return int(label)
        return len(scene.motions)

    def _is_unexplained(self, rows: Rows) -> bool:
        scene = self.scene
        is_taken = 2 * np.count_nonzero(scene.labels[rows]) > len(rows)
        return not (scene.on_wheels and is_taken and scene.costs[rows].sum() <= 0.25 * len(rows))

    def _propose(self, rows: Rows, candidate_sizes: Float[np.ndarray, "surfels"]) -> Move | None:
        """The believable object that a segment leads to, if any."""
        scene, label_cost = self.scene, self.config.label_cost
        tracks = [self.tracks[slot] for slot in sorted(set(self.candidates.tracked[rows].tolist()) - {-1})]
        tracked = [scene.ego.shifted(scene.ego.rotation @ track.velocity * scene.dt) for track in tracks]
        body, sample = Body(scene, rows), spread(rows, 100)
        motion = body.search(self.reach, tracked)
        saved = (scene.costs[sample] - scene.land(sample, motion)[1]).sum() * len(rows) / len(sample)
        changes = np.count_nonzero(scene.vacated[rows]) + max(self.candidates.drift[rows].sum(), 0)
        if saved < label_cost / 2 and changes < 0.3 * len(rows):
            return None

        if len(rows) > 10 * _FRAGMENT:  # Over a long flank, a rough motion loses more than its ends gain.
            motion = body.polish(motion, 160)
        # A neighbour of like size that has its own proposal is another vehicle, even at the same speed.
        allowed = candidate_sizes < max(len(rows) / 4, _FRAGMENT)
        allowed[rows] = True
        rows = self.labeller.followers(rows, motion, len(scene.motions), allowed & scene.source.non_ground)
        if len(rows) < FEWEST_SURFELS:
            return None
        body = Body(scene, rows)
        # A vehicle's speed rests on the few surfels at its ends. What tumbles is fitted again later.
        move = scene.consider(rows, body.polish(motion, 400 if scene.on_wheels else 160))
        said, middle = hear_witnesses(body, move.motion), body.surfels[:, :3].mean(axis=0)
        travel, *gaps = (_gap(said.motion, other, middle) for other in (scene.ego, *tracked))
        expected = min(gaps, default=np.inf) < _SPEED_CHANGE * scene.dt + travel / 4
        seen = gather_evidence(scene, move, self.labeller.potts, expected)
        is_object = travel <= 1.1 * self.reach and is_believable(scene, seen, said, label_cost)
        return move._replace(motion=said.motion) if is_object else None


def _gap(first: RigidTransform, second: RigidTransform, point: Float[np.ndarray, "3"]) -> float:
    """How far apart two motions put a point."""
    return float(np.linalg.norm(first.apply(point) - second.apply(point)))
