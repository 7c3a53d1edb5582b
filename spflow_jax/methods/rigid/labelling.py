"""Which surfels follow which motion: the moves that lower the energy for given motions."""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.cuts import expand_label
from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matrices import Vector, departure, length
from spflow_jax.geometry.outline import is_outside
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows, diffuse
from spflow_jax.geometry.surfels import Surfels
from spflow_jax.methods.rigid.body import UNSEEN_COST
from spflow_jax.methods.rigid.config import RigidConfig
from spflow_jax.methods.rigid.motions import polish
from spflow_jax.methods.rigid.scene import STATIC, Scene
from spflow_jax.methods.rigid.sight import costs_without
from spflow_jax.methods.rigid.testimony import WALKING, stays_behind

_FITS = 0.1  # Lower costs count alike: the same rays meet a sliding flank at the same places.
_WALL = 400  # Surfels, at least.
_MARGIN = 1.5  # Metres around an object in which other surfels may join it.


class Labeller:
    """Works on a scene in place. `potts` is the cost of each link of its graph, if cut."""

    def __init__(self, scene: Scene, config: RigidConfig) -> None:
        self.scene, self.config, self.graph = scene, config, scene.source.graph
        self.potts = config.potts_weight / (1 + (self.graph.lengths / 0.5) ** 2)

    def smooth(self, values: Float[np.ndarray, "surfels"], steps: int = 2) -> Float[np.ndarray, "surfels"]:
        """The values, averaged along the graph."""
        return diffuse(self.graph, self.potts, values, steps)

    def followers(
        self, rows: Rows, motion: RigidTransform, label: int, allowed: Bool[np.ndarray, "surfels"]
    ) -> Rows:
        """The `allowed` surfels around `rows` that do better with this motion, neighbours considered."""
        scene, region = self.scene, self._around(rows)
        region = region[allowed[region] & (scene.labels[region] != label)]
        moved, costs, partners = scene.land(region, motion)
        saved = self._in_view(scene.costs[region], scene.landed[region]) - self._in_view(costs, moved)
        leaving = (scene.labels[region] == STATIC) - float(label == STATIC)
        surfels = scene.source.surface.surfels
        velocity = departure(motion.matrix, scene.ego.matrix, surfels[rows[len(rows) // 2], :3]) / scene.dt
        gains = saved + leaving * self.config.free_space_weight * scene.vacated[region]
        gains -= leaving * self._inertia(region, gains, velocity) + 1e-3
        slots = np.flatnonzero(expand_label(self.graph, self.potts, scene.labels, label, region, gains))
        # The gains only fall from here, so no other surfel can follow.
        taken, gains, partners = region[slots], gains[slots], partners[slots]
        # Landing on a surface that another label already explains is no gain.
        owners = scene.labels.take(scene.reverse.take(partners, mode="clip"), mode="clip")
        explained = (1 - costs_without(scene.fit, scene.marked(taken), partners)) * (owners != label)
        gains -= np.maximum(saved[slots], 0) * explained
        joined = np.flatnonzero(~scene.marked(rows)[taken])
        if scene.on_wheels and not scene.is_lone and len(joined):
            # A post beside a van fits the van's flank for a moment.
            gains[joined] -= 0.5 * stays_behind(surfels[taken[joined]], scene.sights, velocity)
        return taken[expand_label(self.graph, self.potts, scene.labels, label, taken, gains)]

    def _inertia(self, region: Rows, gains: Float[np.ndarray, "region"], velocity: Vector) -> float:
        """What it costs a surfel that fits either way to leave the static scene.

        A slow lorry gains at an end of its flank. A wall that people walk along gains only in between.
        """
        if self.scene.on_wheels and length(velocity) < WALKING and len(region) > _WALL:
            along = self.scene.source.surface.points[region] @ velocity / (length(velocity) + 1e-9)
            if (
                gains[(along < along.min() + 0.5) | (along > along.max() - 0.5)].sum()
                < self.config.label_cost
            ):
                return min(0.01 * len(region) / _WALL, 0.1)
        return min(0.01, 5 / (1 + len(region)))

    def regroup(self) -> None:
        """Fragments merge. Then each label fits its motion again and takes what it explains better."""
        scene = self.scene
        for label, _ in sorted(scene.objects().items(), key=lambda item: len(item[1])):
            self._merge(np.flatnonzero(scene.labels == label))
        for label in (STATIC, *scene.objects()):
            rows = np.flatnonzero(scene.labels == label)
            if not len(rows):
                continue
            if label != STATIC:
                motion = polish(scene.body(rows), scene.target_sight, scene.fit, scene.motions[label], 1024)
                scene.apply(scene.consider(rows, motion), label)
            joining = self.followers(rows, scene.motions[label], label, scene.source.non_ground)
            if len(joining):
                move = scene.consider(joining, scene.motions[label])
                if sum(move.gains) > -2 * self.config.label_cost:
                    scene.apply(move, label)
        scene.rematch()

    def _merge(self, rows: Rows) -> None:
        """An object joins a larger one nearby whose motion fits it too, which saves its label cost."""
        scene, sizes = self.scene, np.bincount(self.scene.labels)
        larger = (label for label in np.unique(scene.labels[self._around(rows)]) if sizes[label] > len(rows))
        costs = ((scene.land(rows, scene.motions[label])[1].sum(), label) for label in larger)
        cost, label = min(costs, default=(np.inf, STATIC))
        if cost < scene.costs[rows].sum() + self.config.label_cost / 2:
            scene.apply(scene.consider(rows, scene.motions[label]), label)

    def _around(self, rows: Rows) -> Rows:
        surface = self.scene.source.surface
        return rows_around(surface.tree, surface.points[rows], _MARGIN)

    def _in_view(self, costs: Float[np.ndarray, "n"], landed: Surfels) -> Float[np.ndarray, "n"]:
        most = np.where(is_outside(self.scene.target.outline, landed), UNSEEN_COST, 1)
        return np.clip(costs, _FITS * self.scene.on_wheels, most)
