"""Where to look for moving objects: where free space changes, the fit is poor, or a track leads."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.surfels import ACROSS, centres, match, move_surfels
from spflow_jax.geometry.threads import together
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.scene import STATIC
from spflow_jax.methods.rigid.tracks import Track

FEWEST_SURFELS = 4
_STRIDE = 4
_TALLEST = 4.0  # Metres, of what drives.


class Candidates:
    """Ranks the segments of a scene. Objects travel up to `reach` metres."""

    def __init__(self, labeller: Labeller, tracks: Sequence[Track], reach: float) -> None:
        self.scene, self.config, self.smooth = labeller.scene, labeller.config, labeller.smooth
        # Over a short time, little vacates its place.
        self.is_brief = self.scene.is_lone or max(abs(other.seconds) for other in self.scene.witnesses) < 0.25
        changing, self.drift = together(lambda: self._seen_changing(reach), self._drift)
        self.suspect, self.misfit_weights = together(
            lambda: self.smooth(changing) > 0.4, self._misfit_weights
        )
        self.tracked = np.full(len(self.suspect) + 1, -1)  # The track that expects each surfel.
        for number, track in enumerate(tracks):
            self.tracked[query_tree(self.scene.source.surface.tree, track.points, 1, 0.4)] = number

    def _seen_changing(self, reach: float) -> Float[np.ndarray, "surfels"]:
        """1 for surfels that vacate their place, and for the misfits nearest to what enters free space."""
        scene, changing = self.scene, self.scene.vacated.astype(float)
        strangers = scene.target.surface.points[(scene.target_costs > 0.5) & scene.target.non_ground]
        arrivals = strangers[scene.source.saw_through(strangers, scene.ego.inverse())]
        misfits = np.flatnonzero((scene.costs > 0.5) & scene.source.non_ground)
        near = query_tree(build_tree(centres(scene.landed[misfits])), arrivals, 1, reach)[:, 0]
        changing[misfits[near[near < len(misfits)]]] = 1
        return changing

    def _misfit_weights(self) -> Float[np.ndarray, "surfels"]:
        """Misfit is expected where the target hides a surfel, and says less where it did not look."""
        clearance = self.scene.target.clearance(self.scene.source.surface.points, self.scene.ego)
        return np.where(np.isnan(clearance), 0.5, np.where(clearance < -0.5, 0.2, 1.0))

    def _drift(self) -> Float[np.ndarray, "surfels"]:
        """How much worse the furthest scan fits than the target, which shows what is too slow to vacate.

        It is a sample: 0 for most surfels, and as much larger for the rest.
        """
        scene, drift = self.scene, np.zeros(len(self.scene.labels))
        if not scene.is_lone:
            scan, _, ego = scene.witnesses[-1]
            rows = np.flatnonzero(scene.source.non_ground & ~scene.source.surface.vague)[::_STRIDE]
            moved = move_surfels(scene.source.surface.surfels[rows], ego.matrix)
            costs = match(moved, scan.surface.surfels, scan.surface.tree, 0.0)[0]
            drift[rows] = _STRIDE * (costs - scene.costs[rows]) * (scan.clearance(centres(moved)) > -0.5)
        return drift

    def patches(self, growth: int) -> Bool[np.ndarray, "surfels"]:
        """Changing surfels, grown by so many links. A mover that touches the static scene shows only so."""
        scene = self.scene
        patches = self.suspect & (scene.labels == STATIC)
        if self.is_brief:
            patches |= self.smooth(scene.costs) > 0.4
        return patches | (self.smooth(patches.astype(float), growth) > 0.02)

    def segments(self, chosen: Bool[np.ndarray, "surfels"], gap: float) -> list[Rows]:
        """The segments of the chosen surfels that are most worth a search, largest first."""
        scene = self.scene
        groups = scene.source.segments(np.where(chosen, scene.labels, -1), gap)
        rows = np.flatnonzero(groups >= 0)
        groups = groups[rows]
        sizes, static = np.bincount(groups), scene.labels[rows] == STATIC

        def total(values: np.ndarray) -> Float[np.ndarray, "groups"]:
            return np.bincount(groups, values).astype(float)

        change = total(self.suspect[rows] & static) - 1 - 0.2 * np.minimum(sizes, 200) - 0.02 * sizes
        misfit = total(np.maximum(scene.costs[rows] - 0.2, 0) * self.misfit_weights[rows])
        misfit -= np.maximum(0.5 * self.config.label_cost, 0.02 * sizes)
        if not self.is_brief:  # Free space shows all but what has just set off.
            misfit *= (total(scene.vacated[rows]) > 2) & (sizes < 1500) & (misfit > 0.04 * sizes)
        drift = total(self.drift[rows] * static) - 0.15 * sizes - 3
        promise = np.maximum.reduce([change, misfit, drift])
        if scene.on_wheels and scene.source.heights is not None:  # Treetops sway, but go nowhere.
            promise -= 0.5 * total(scene.source.heights[rows] > _TALLEST)
        # Scan lines and foliage change from one sweep to the next without going anywhere.
        doubtful = scene.source.surface.vague[rows] | (scene.source.surface.surfels[rows, ACROSS] > 0.12**2)
        promise *= (1.1 - total(doubtful) / sizes) / np.sqrt(sizes) * (sizes >= FEWEST_SURFELS)

        wanted = total((self.tracked[rows] >= 0) & static) >= 1 + np.minimum(0.3 * sizes, 4)
        best = np.argsort(-promise * ~wanted, kind="stable")[: self.config.searches]
        wanted[best[promise[best] > 0]] = True
        rows, groups = rows[wanted[groups]], groups[wanted[groups]]
        return sorted((rows[found] for found in members(groups, FEWEST_SURFELS)), key=len, reverse=True)
