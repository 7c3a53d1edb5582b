"""Finding the bodies: segments propose motions, a graph cut picks who follows, and evidence decides."""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.cuts import expand_label
from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows, diffuse, links_of, members
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.background import refit_background
from spflow_jax.methods.rigid.explanation import STATIC, Explanation
from spflow_jax.methods.rigid.motions import REACH, polish_motion, search_motion
from spflow_jax.methods.rigid.scans import Outline

# Each round's widest gap within a segment, in metres, and how many links a misfit spreads along.
_ROUNDS = ((0.5, 3), (0.3, 0))
_FEWEST_CELLS = 5
_LARGE_SEGMENT = 6000  # Cells: more than the flank of a bus, which shows its motion only at its ends.
_MARGIN = 1.5  # Metres around a body in which other cells may join it.
_TIE = 0.3  # What it costs to part two touching cells.
_UNSEEN_COST = 0.3  # A cell that leaves the view is neither explained nor refuted.
_STATIC_BONUS = 0.01

# What a new body must gain in each scan: in all, for each metre of travel, and for each of its cells.
_BODY_PRICE, _TRAVEL_PRICE = 3.0, 2.0
_CELL_PRICE, _CELL_TRAVEL_PRICE = 0.05, 0.03
_END_PRICE, _CLEAR_TRAVEL = 0.35, 0.3
_VAGUE_PRICE, _UNSEEN_PRICE, _BORDER_PRICE = 0.3, 0.15, 0.5


class BodyFinder:
    """Improves an explanation in place."""

    def __init__(self, scene: Explanation) -> None:
        self.scene, self.free, self.graph = scene, scene.pair.source.free, scene.pair.graph
        self.ties = _TIE / (1 + (self.graph.lengths / 0.3) ** 2)
        up = scene.pair.source.up
        self.target_view = Outline(scene.target.points, up)
        self.source_view = Outline(scene.background.apply(scene.source.points), up)
        self._slots = np.full(len(self.free), -1)
        self._tried: set[bytes] = set()

    def solve(self, keep_background: bool) -> None:
        scene = self.scene
        for gap, growth in _ROUNDS:
            for rows in self._segments(self.free, gap):
                self._propose(rows)
            # A mover that touches the scenery shares its segment, and shows only as a patch of misfit.
            for rows in self._segments(self._misfits(growth), gap):
                self._propose(rows)
            if not keep_background:
                static = np.append(scene.labels, STATIC) == STATIC
                scene.motions[STATIC] = refit_background(
                    scene.pair, scene.background, static[:-1], static[scene.claims]
                )
            self._regroup()
            scene.rematch()

    def _segments(self, chosen: Bool[np.ndarray, "cells"], gap: float) -> list[Rows]:
        groups = self.scene.pair.segments(np.where(chosen, self.scene.labels, -1), gap)
        return sorted(members(groups, _FEWEST_CELLS), key=len, reverse=True)

    def _misfits(self, growth: int) -> Bool[np.ndarray, "cells"]:
        core = diffuse(self.graph, self.ties, diffuse(self.graph, self.ties, self.scene.costs)) > 0.4
        grown = core.astype(float)
        for _ in range(growth):
            grown = diffuse(self.graph, self.ties, grown)
        return core | (grown > 0.02)

    def _propose(self, rows: Rows) -> None:
        scene, costs, key = self.scene, self.scene.costs[rows], rows.tobytes()
        if key in self._tried or costs.mean() < 0.1 or np.maximum(costs - 0.2, 0).sum() < _BODY_PRICE:
            return
        self._tried.add(key)
        label, motion = len(scene.motions), search_motion(scene, rows)
        if self._is_idle(rows, motion):
            return
        rows = self._followers(rows, motion, label)
        if len(rows) >= _FEWEST_CELLS:
            motion = polish_motion(scene, rows, motion, 256)
            scene.offer(rows, motion, label, self._price(rows, motion))

    def _is_idle(self, rows: Rows, motion: RigidTransform) -> bool:
        """Whether a large segment fits about as well either way, as a wall does that slides along itself.

        Its cut would be the dearest of all, and the result could not pay for its cells.
        """
        if len(rows) < _LARGE_SEGMENT:
            return False
        sample = spread(rows, 2000)
        savings = self.scene.costs[sample] - self.scene.land(sample, motion)[1]
        return bool(abs(savings.mean()) < _CELL_PRICE)

    def _regroup(self) -> None:
        """Each body fits its motion again and takes the cells around it that it explains better."""
        scene = self.scene
        before = {scene.labels[rows[0]]: rows for rows in members(scene.labels)}
        for label, rows in before.items():
            rows = rows[scene.labels[rows] == label]
            if not len(rows):
                continue
            if label != STATIC:
                scene.offer(rows, polish_motion(scene, rows, scene.motions[label], 1024), label, -np.inf)
            joining = self._followers(rows, scene.motions[label], label)
            if len(joining):
                scene.offer(joining, scene.motions[label], label, -_BODY_PRICE)

    def _followers(self, rows: Rows, motion: RigidTransform, label: int) -> Rows:
        """The cells around `rows` that would do better with this motion, with their neighbours in mind."""
        scene = self.scene
        region = rows_around(scene.source.tree, scene.source.points[rows], _MARGIN)
        region = region[self.free[region] & (scene.labels[region] != label)]
        moved, costs, partners = scene.land(region, motion)
        saved = self._in_view(scene.costs[region], scene.landed[region]) - self._in_view(costs, moved)
        leaning = _STATIC_BONUS * (float(label == STATIC) - (scene.labels[region] == STATIC))
        gains = saved + leaning - 1e-3
        taken = region[expand_label(self.graph, self.ties, scene.labels, label, region, gains, self._slots)]
        if not len(taken):
            return taken

        # Landing on a surface that another body already explains is no gain.
        found = np.flatnonzero(partners < len(scene.claims))
        claimants = scene.labels.take(scene.claims[partners[found]], mode="clip")
        explained = (1 - scene.rivals(taken, partners[found])) * (claimants != label)
        gains[found] -= np.maximum(saved[found], 0) * explained
        return region[expand_label(self.graph, self.ties, scene.labels, label, region, gains, self._slots)]

    def _in_view(self, costs: Float[np.ndarray, "n"], landed: Points) -> Float[np.ndarray, "n"]:
        return np.minimum(costs, np.where(self.target_view.excludes(landed[:, :3]), _UNSEEN_COST, 1))

    def _price(self, rows: Rows, motion: RigidTransform) -> float:
        """High for what mimics motion: scan rings, things cut by the view, and pieces of something larger."""
        scene, points = self.scene, self.scene.source.points[rows]
        moved, still = motion.apply(points), scene.background.apply(points)
        travel = np.linalg.norm(moved - still, axis=1).mean()
        if travel > 1.1 * REACH:
            return np.inf
        unseen = self.target_view.excludes(still).sum() + self.source_view.excludes(moved).sum()
        # A wall that slides along itself is more likely a shadow on that wall.
        facing = scene.source.facing(rows, moved - still)
        sliding = 1 + 2 * max(0, 1 - facing / 0.15) * (scene.pair.source.up is not None)
        cell_price = _CELL_PRICE + sliding * _CELL_TRAVEL_PRICE * travel
        if sliding > 1 and travel > _CLEAR_TRAVEL and not scene.may_be_shadow(rows, moved - still):
            # The flank of a bus shows its motion at its two ends alone, however long it is.
            length = np.ptp(points @ (moved - still).mean(axis=0)) / travel
            cell_price = min(cell_price, _END_PRICE * travel / max(length, travel))
        links = links_of(self.graph, rows)
        border = self.ties[links][~scene.among(rows, self.graph.ends[links])].sum()
        return float(
            _BODY_PRICE
            + _TRAVEL_PRICE * travel
            + len(rows) * cell_price
            + _VAGUE_PRICE * scene.source.vague[rows].sum()
            + _UNSEEN_PRICE * sliding * unseen
            + _BORDER_PRICE * border
        )
