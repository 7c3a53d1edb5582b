"""Finding the moving objects: segments propose motions, a graph cut picks who follows, and evidence decides."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.cuts import expand_label
from spflow_jax.geometry.kdtree import build_tree, query_tree, rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows, diffuse, members
from spflow_jax.geometry.surfels import centres
from spflow_jax.methods.rigid.config import RigidConfig
from spflow_jax.methods.rigid.evidence import gather_evidence, is_believable
from spflow_jax.methods.rigid.motions import polish_motion, search_motion
from spflow_jax.methods.rigid.scene import STATIC, Move, Scene
from spflow_jax.methods.rigid.testimony import hear_witnesses
from spflow_jax.methods.rigid.tracks import Track

_FEWEST_SURFELS = 4
_MARGIN = 1.5  # Metres around an object in which other surfels may join it.
_UNSEEN_COST = 0.3  # A surfel that leaves the view is neither explained nor refuted.


class ObjectFinder:
    """Lowers a scene's energy in place, by giving groups of surfels motions of their own."""

    def __init__(self, scene: Scene, tracks: Sequence[Track], config: RigidConfig) -> None:
        self.scene, self.config, self.graph = scene, config, scene.source.graph
        self.potts = config.potts_weight / (1 + (self.graph.lengths / 0.3) ** 2)
        self.reach = max(config.object_speed * scene.dt, 1.0)
        self._slots = np.full(len(scene.labels), -1)
        self._tried: set[bytes] = set()
        # The track that expects each surfel, and the surfels that free space points at.
        self.tracks, self.tracked = tracks, np.full(len(scene.labels) + 1, -1)
        for number, track in enumerate(tracks):
            self.tracked[query_tree(scene.source.surface.tree, track.points, 1, 0.4)] = number
        self.suspect = scene.vacated.astype(float)
        arrived = scene.source.saw_through(scene.target.surface.points, scene.ego.inverse())
        arrivals = scene.target.surface.points[arrived & scene.target.non_ground]
        misfits = np.flatnonzero((scene.costs > 0.5) & scene.source.non_ground)
        if len(misfits):
            near = query_tree(build_tree(centres(scene.landed[misfits])), arrivals, 1, self.reach)[:, 0]
            self.suspect[misfits[near[near < len(misfits)]]] = 1

        self.suspect = diffuse(self.graph, self.potts, diffuse(self.graph, self.potts, self.suspect)) > 0.4

    def search(self, gap: float, growth: int) -> None:
        """One round of proposals, from segments with gaps up to `gap` metres."""
        for rows in self._segments(self.scene.source.non_ground, gap):
            self._propose(rows)
        # A mover that touches the static scene shares its segment, and shows only as a patch of misfit.
        for rows in self._segments(self._misfits(growth), gap):
            self._propose(rows)

    def _segments(self, chosen: Bool[np.ndarray, "surfels"], gap: float) -> list[Rows]:
        """The segments of the chosen surfels that are worth a search, largest first."""
        scene = self.scene
        groups = scene.source.segments(np.where(chosen, scene.labels, -1), gap)
        static = scene.labels == STATIC

        def total(values: np.ndarray) -> Float[np.ndarray, "segments"]:
            return np.bincount(groups + 1, values)

        sizes = np.bincount(groups + 1)
        misfit = (total(scene.costs) > 0.1 * sizes) & (
            total(np.maximum(scene.costs - 0.2, 0)) > self.config.label_cost
        )
        suspect = total(self.suspect * static)
        worth = (suspect >= 2 + 0.2 * np.minimum(sizes, 200) + 0.02 * sizes) | (
            total((self.tracked[:-1] >= 0) & static) >= 1 + np.minimum(0.3 * sizes, 5)
        )
        if scene.is_blind:
            worth |= misfit
        elif len(scene.witnesses) == 1:
            worth |= (
                misfit
                & (sizes < 400)
                & (total(scene.source.surface.thickness) < 0.05 * sizes)
                & (total(scene.source.surface.spacing) < 0.15 * sizes)
            )
        return sorted(
            members(np.where(worth[groups + 1], groups, -1), _FEWEST_SURFELS), key=len, reverse=True
        )

    def _misfits(self, growth: int) -> Bool[np.ndarray, "surfels"]:
        costs = np.maximum(self.scene.costs, self.scene.vacated * (self.scene.labels == STATIC))
        core = diffuse(self.graph, self.potts, diffuse(self.graph, self.potts, costs)) > 0.4
        grown = core.astype(float)
        for _ in range(growth):
            grown = diffuse(self.graph, self.potts, grown)
        return core | (grown > 0.02)

    def _propose(self, rows: Rows) -> None:
        scene, label = self.scene, len(self.scene.motions)
        if (
            rows.tobytes() in self._tried
            or not scene.is_blind
            and (scene.labels[rows] != STATIC).mean() > 0.5
        ):
            return
        self._tried.add(rows.tobytes())
        tracks = [self.tracks[number] for number in np.unique(self.tracked[rows]) if number >= 0]
        tracked = [scene.ego.shifted(scene.ego.rotation @ track.velocity * scene.dt) for track in tracks]
        motion = search_motion(scene, rows, self.reach, tracked)
        rows = self._followers(rows, motion, label)
        if len(rows) >= _FEWEST_SURFELS:
            move = scene.consider(rows, polish_motion(scene, rows, motion, 256))
            if (move := self._judge(move)) is not None:
                scene.apply(move, label)

    def regroup(self) -> None:
        """Each label fits its motion again and takes the surfels around it that it explains better."""
        scene = self.scene
        for label, rows in {STATIC: np.flatnonzero(scene.labels == STATIC), **scene.objects()}.items():
            rows = rows[scene.labels[rows] == label]
            if not len(rows):
                continue
            if label != STATIC:
                scene.apply(
                    scene.consider(rows, polish_motion(scene, rows, scene.motions[label], 1024)), label
                )
            joining = self._followers(rows, scene.motions[label], label)
            if len(joining):
                move = scene.consider(joining, scene.motions[label])
                if sum(move.gains) > -2 * self.config.label_cost:
                    scene.apply(move, label)

    def _followers(self, rows: Rows, motion: RigidTransform, label: int) -> Rows:
        """The surfels around `rows` that would do better with this motion, with their neighbours in mind."""
        scene, surface = self.scene, self.scene.source.surface
        region = rows_around(surface.tree, surface.points[rows], _MARGIN)
        region = region[scene.source.non_ground[region] & (scene.labels[region] != label)]
        moved, costs, partners = scene.land(region, motion)
        saved = self._in_view(scene.costs[region], scene.landed[region]) - self._in_view(costs, moved)
        leaving = (scene.labels[region] == STATIC) - float(label == STATIC)
        gains = saved + leaving * (self.config.free_space_weight * scene.vacated[region] - 0.01) - 1e-3
        taken = region[expand_label(self.graph, self.potts, scene.labels, label, region, gains, self._slots)]
        if not len(taken):
            return taken

        # Landing on a surface that another label already explains is no gain.
        found = np.flatnonzero(partners < len(scene.claims))
        claimants = scene.labels.take(scene.claims[partners[found]], mode="clip")
        explained = (1 - scene.costs_without(taken, partners[found])) * (claimants != label)
        gains[found] -= np.maximum(saved[found], 0) * explained
        return region[expand_label(self.graph, self.potts, scene.labels, label, region, gains, self._slots)]

    def _in_view(self, costs: Float[np.ndarray, "n"], landed: np.ndarray) -> Float[np.ndarray, "n"]:
        return np.minimum(costs, np.where(self.scene.target.excludes(centres(landed)), _UNSEEN_COST, 1))

    def _judge(self, move: Move) -> Move | None:
        scene = self.scene
        seen, said = gather_evidence(scene, move, self.potts), hear_witnesses(scene, move.rows, move.motion)
        if seen.speed * scene.dt > 1.1 * self.reach or not is_believable(
            scene, seen, said, self.config.label_cost
        ):
            return None
        return scene.consider(move.rows, said.motion) if len(scene.witnesses) > 1 else move
