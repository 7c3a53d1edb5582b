"""Finding the moving objects: segments propose motions, a graph cut picks who follows, and evidence decides."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.cuts import expand_label
from spflow_jax.geometry.kdtree import build_tree, query_tree, rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows, diffuse, members
from spflow_jax.geometry.surfels import centres
from spflow_jax.geometry.threads import map_together
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.config import RigidConfig
from spflow_jax.methods.rigid.evidence import gather_evidence, is_believable
from spflow_jax.methods.rigid.motions import Body
from spflow_jax.methods.rigid.scene import STATIC, Scene
from spflow_jax.methods.rigid.testimony import hear_witnesses
from spflow_jax.methods.rigid.tracks import Track

_FEWEST_SURFELS, _FRAGMENT = 4, 40
_MARGIN = 1.5  # Metres around an object in which other surfels may join it.
_TALLEST = 4.0  # Metres, of what drives.
_UNSEEN_COST = 0.3  # A surfel that leaves the view is neither explained nor refuted.


class ObjectFinder:
    """Lowers a scene's energy in place, by giving groups of surfels motions of their own."""

    def __init__(self, scene: Scene, tracks: Sequence[Track], config: RigidConfig) -> None:
        self.scene, self.config, self.graph = scene, config, scene.source.graph
        self.potts = config.potts_weight / (1 + (self.graph.lengths / 0.3) ** 2)
        self.reach = max(config.object_speed * scene.dt, 1.0)
        self._tried: set[bytes] = set()
        self.tracks, self.tracked = (
            tracks,
            np.full(len(scene.labels) + 1, -1),
        )  # The track that expects a surfel.
        for number, track in enumerate(tracks):
            self.tracked[query_tree(scene.source.surface.tree, track.points, 1, 0.4)] = number
        self.suspect = self._smooth(self._seen_changing()) > 0.4
        # Misfit is expected where the target hides a surfel, and says less where the target did not look.
        clearance = scene.target.clearance(scene.source.surface.points, scene.ego)
        self.telling = np.where(np.isnan(clearance), 0.5, np.where(clearance < -0.5, 0.2, 1.0))

    def _seen_changing(self) -> Float[np.ndarray, "surfels"]:
        """1 for surfels that vacate their place, and for the misfits nearest to what arrives in free space."""
        scene, changing = self.scene, self.scene.vacated.astype(float)
        strangers = scene.target.surface.points[(scene.target_costs > 0.5) & scene.target.non_ground]
        arrivals = strangers[scene.source.saw_through(strangers, scene.ego.inverse())]
        misfits = np.flatnonzero((scene.costs > 0.5) & scene.source.non_ground)
        near = query_tree(build_tree(centres(scene.landed[misfits])), arrivals, 1, self.reach)[:, 0]
        changing[misfits[near[near < len(misfits)]]] = 1
        return changing

    def _smooth(self, values: Float[np.ndarray, "surfels"]) -> Float[np.ndarray, "surfels"]:
        return diffuse(self.graph, self.potts, diffuse(self.graph, self.potts, values))

    def search(self, gap: float, growth: int) -> None:
        """One round of proposals, from segments with gaps up to `gap` metres."""
        scene = self.scene
        self._try(self._segments(scene.source.non_ground, gap))
        # A mover that touches the static scene shares its segment, and shows only as a patch.
        patches = self.suspect & (scene.labels == STATIC)
        if len(scene.witnesses) == 1 or scene.is_blind:
            patches |= self._smooth(scene.costs) > 0.4
        grown = patches.astype(float)
        for _ in range(growth):
            grown = diffuse(self.graph, self.potts, grown)
        self._try(self._segments(patches | (grown > 0.02), gap))

    def _segments(self, chosen: Bool[np.ndarray, "surfels"], gap: float) -> list[Rows]:
        """The segments of the chosen surfels that are most worth a search, largest first."""
        scene, surface = self.scene, self.scene.source.surface
        groups = scene.source.segments(np.where(chosen, scene.labels, -1), gap)
        rows = np.flatnonzero(groups >= 0)
        groups = groups[rows]
        sizes, static = np.bincount(groups), scene.labels[rows] == STATIC
        promise = (
            np.bincount(groups, self.suspect[rows] & static) - 1 - 0.2 * np.minimum(sizes, 200) - 0.02 * sizes
        )
        misfit = np.bincount(groups, np.maximum(scene.costs[rows] - 0.2, 0) * self.telling[rows])
        misfit = misfit - np.maximum(0.5 * self.config.label_cost, 0.02 * sizes)
        if len(scene.witnesses) > 1 and not scene.is_blind:  # Free space shows all but what has just set off.
            misfit *= (
                (np.bincount(groups, scene.vacated[rows]) > 2) & (sizes < 1500) & (misfit > 0.04 * sizes)
            )
        promise = np.maximum(promise, misfit)
        if scene.on_wheels and scene.source.heights is not None:  # Treetops sway, but go nowhere.
            promise -= 0.5 * np.bincount(groups, scene.source.heights[rows] > _TALLEST)
        # Scan lines and foliage change from one sweep to the next without going anywhere.
        doubtful = surface.vague[rows] | (surface.surfels[rows, 6] > 0.12**2)
        promise = (
            promise
            * (1.1 - np.bincount(groups, doubtful) / sizes)
            / np.sqrt(sizes)
            * (sizes >= _FEWEST_SURFELS)
        )
        expected = np.bincount(groups, (self.tracked[rows] >= 0) & static) >= 1 + np.minimum(0.3 * sizes, 4)
        best = np.argsort(-promise * ~expected, kind="stable")[: self.config.searches]
        expected[best[promise[best] > 0]] = True
        rows, groups = rows[expected[groups]], groups[expected[groups]]
        return sorted((rows[found] for found in members(groups, _FEWEST_SURFELS)), key=len, reverse=True)

    def _try(self, segments: list[Rows]) -> None:
        """Proposals only read the scene, so those of vehicles, which keep apart, are made side by side."""
        scene, fresh = self.scene, [rows for rows in segments if rows.tobytes() not in self._tried]
        self._tried |= {rows.tobytes() for rows in fresh}
        waves, rivals = [[rows] for rows in fresh], np.zeros(len(scene.labels))
        if scene.on_wheels:  # Fragments wait for the large segments, which may explain them.
            waves = [list(wave) for _, wave in groupby(fresh, lambda rows: len(rows) < _FRAGMENT)]
            for rows in fresh:
                rivals[rows] = len(rows)
        for wave in waves:
            for proposal in map_together(partial(self._propose, rivals=rivals), wave):
                if proposal is not None and self._is_unexplained(proposal[0]):
                    scene.apply(scene.consider(*proposal), len(scene.motions))

    def _is_unexplained(self, rows: Rows) -> bool:
        scene = self.scene
        return bool(
            2 * np.count_nonzero(scene.labels[rows]) <= len(rows)
            or not scene.on_wheels
            or scene.costs[rows].sum() > 0.25 * len(rows)
        )

    def _propose(
        self, rows: Rows, rivals: Float[np.ndarray, "surfels"]
    ) -> tuple[Rows, RigidTransform] | None:
        """The believable object that a segment leads to, if any."""
        scene = self.scene
        if not self._is_unexplained(rows):
            return None
        tracks = [self.tracks[number] for number in sorted(set(self.tracked[rows].tolist()) - {-1})]
        tracked = [scene.ego.shifted(scene.ego.rotation @ track.velocity * scene.dt) for track in tracks]
        motion = Body(scene, rows).search(self.reach, tracked)
        sample = spread(rows, 100)
        saved = (scene.costs[sample] - scene.land(sample, motion)[1]).sum() * len(rows) / len(sample)
        if saved < self.config.label_cost / 2 and np.count_nonzero(scene.vacated[rows]) < 0.3 * len(rows):
            return None
        # A neighbour of like size that has its own proposal is another vehicle, even at the same speed.
        allowed = rivals < max(len(rows) / 4, _FRAGMENT)
        allowed[rows] = True
        rows = self._followers(rows, motion, len(scene.motions), allowed & scene.source.non_ground)
        if len(rows) < _FEWEST_SURFELS:
            return None
        body = Body(scene, rows)
        move = scene.consider(rows, body.polish(motion, 160))
        seen, said = gather_evidence(scene, move, self.potts, tracked), hear_witnesses(body, move.motion)
        if seen.speed * scene.dt > 1.1 * self.reach or not is_believable(
            scene, seen, said, self.config.label_cost
        ):
            return None
        return rows, said.motion

    def regroup(self) -> None:
        """Each label fits its motion again and takes the surfels around it that it explains better."""
        scene = self.scene
        for label, rows in {STATIC: np.flatnonzero(scene.labels == STATIC), **scene.objects()}.items():
            rows = rows[scene.labels[rows] == label]
            if not len(rows):
                continue
            if label != STATIC:
                scene.apply(scene.consider(rows, Body(scene, rows).polish(scene.motions[label], 1024)), label)
            joining = self._followers(rows, scene.motions[label], label, scene.source.non_ground)
            if len(joining):
                move = scene.consider(joining, scene.motions[label])
                if sum(move.gains) > -2 * self.config.label_cost:
                    scene.apply(move, label)

    def _followers(
        self, rows: Rows, motion: RigidTransform, label: int, allowed: Bool[np.ndarray, "surfels"]
    ) -> Rows:
        """The surfels around `rows` that would do better with this motion, with their neighbours in mind."""
        scene, surface = self.scene, self.scene.source.surface
        region = rows_around(surface.tree, surface.points[rows], _MARGIN)
        region = region[allowed[region] & (scene.labels[region] != label)]
        moved, costs, partners = scene.land(region, motion)
        saved = self._in_view(scene.costs[region], scene.landed[region]) - self._in_view(costs, moved)
        leaving = (scene.labels[region] == STATIC) - float(label == STATIC)
        gains = saved + leaving * (self.config.free_space_weight * scene.vacated[region] - 0.01) - 1e-3
        taken = region[expand_label(self.graph, self.potts, scene.labels, label, region, gains)]
        if not len(taken):
            return taken

        # Landing on a surface that another label already explains is no gain.
        found = np.flatnonzero(partners < len(scene.claims))
        claimants = scene.labels.take(scene.claims[partners[found]], mode="clip")
        explained = (1 - scene.costs_without(scene.marked(taken), partners[found])) * (claimants != label)
        gains[found] -= np.maximum(saved[found], 0) * explained
        return region[expand_label(self.graph, self.potts, scene.labels, label, region, gains)]

    def _in_view(self, costs: Float[np.ndarray, "n"], landed: np.ndarray) -> Float[np.ndarray, "n"]:
        return np.minimum(costs, np.where(self.scene.target.excludes(centres(landed)), _UNSEEN_COST, 1))
