"""A pair of scans explained by rigid motions, and how well each surfel on either side is accounted for.

Costs run from 0 to 1 for a surfel, so gains and label costs are in surfels explained.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.kdtree import build_tree, rows_around
from spflow_jax.geometry.matching import MATCH_RADIUS, match
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.surfels import Surfels, centres, move_surfels
from spflow_jax.geometry.threads import map_together, together
from spflow_jax.methods.rigid.body import Body, make_body
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.methods.rigid.sight import Fit, Witness, costs_without, list_sights, sight_of

STATIC = 0  # The label of the static scene.


class Move(NamedTuple):
    """What giving some source surfels another motion would change."""

    rows: Rows
    motion: RigidTransform
    landed: Surfels
    costs: Float[np.ndarray, "rows"]
    target_rows: Rows
    target_costs: Float[np.ndarray, "target_rows"]
    reverse: Rows
    gains: tuple[float, float]  # In the source and in the target.


class Scene:
    """Each source surfel has a label, and each label a motion. The first of the `witnesses` is the target."""

    def __init__(self, source: Scan, witnesses: Sequence[Witness]) -> None:
        self.source, self.witnesses = source, witnesses
        self.target, self.dt, ego = witnesses[0]
        self.motions = [ego]
        self.move_ego(ego)
        self.on_wheels = source.up is not None and self.target.up is not None and source.is_level
        self.is_blind = source.view is None or self.target.view is None
        self.is_lone = self.is_blind or len(witnesses) == 1  # No further scan's free space can help.
        # A patch of ground, such as a bank in a cropped scan, says little of heights elsewhere.
        self.heights = source.heights if source.ground.mean() > 0.07 else None
        self.labels = np.full(len(source.areas), STATIC)
        self.rematch()
        self.vacated = self._find_vacated()
        # A scanner that draws new lines each time leaves most of even a static scene unmatched.
        self.repeats = self.is_blind or self.costs @ (source.areas * source.non_ground) <= 0.5 * (
            source.areas @ source.non_ground
        )

    def _find_vacated(self) -> Bool[np.ndarray, "surfels"]:
        """The surfels whose place some other scan saw through."""
        rows, vacated = np.flatnonzero(self.source.non_ground), np.zeros(len(self.labels), bool)
        points = self.source.surface.points.take(rows, axis=0)
        seen = map_together(lambda other: other.scan.saw_through(points, other.ego), self.witnesses)
        vacated[rows] = np.logical_or.reduce(seen)
        return vacated

    @property
    def ego(self) -> RigidTransform:
        return self.motions[STATIC]

    def move_ego(self, ego: RigidTransform) -> None:
        self.motions[STATIC], target = ego, self.witnesses[0]._replace(ego=ego)
        self.target_sight = sight_of(*target)
        self.sights = list_sights(self.source, [target, *self.witnesses[1:]])

    def objects(self) -> dict[int, Rows]:
        """The surfels of each label but the static one."""
        return {int(self.labels[rows[0]]): rows for rows in members(self.labels - 1)}

    def residual_flow(self) -> Points:
        """The flow of each source point beyond the ego motion."""
        labels, flow = self.labels[self.source.voxels], np.zeros(self.source.points.shape)
        moving = np.flatnonzero(labels)
        for slots in members(labels[moving]):
            rows = moving[slots]
            points = self.source.points[rows]
            flow[rows] = self.motions[labels[rows[0]]].apply(points) - self.ego.apply(points)
        return flow

    def rematch(self) -> None:
        """Works out the costs afresh. `reverse` are the reverse correspondences, from target to source."""
        source, target, objects = self.source.surface, self.target.surface, self.objects()
        self.landed = move_surfels(source.surfels, self.ego.matrix)
        for label, rows in objects.items():
            self.landed[rows] = move_surfels(source.surfels[rows], self.motions[label].matrix)

        def match_back() -> tuple[np.ndarray, ...]:
            if objects:
                return match(target.surfels, self.landed, build_tree(centres(self.landed)), 0.0)
            return match(
                move_surfels(target.surfels, self.ego.inverse().matrix), source.surfels, source.tree, 0.0
            )

        (self.costs, self.partners), (self.target_costs, self.reverse) = together(
            lambda: match(self.landed, target.surfels, target.tree, 0.0), match_back
        )

    def land(self, rows: Rows, motion: RigidTransform) -> tuple[Surfels, Float[np.ndarray, "rows"], Rows]:
        """Where this motion would put the source `rows`, their costs there, and their partners."""
        moved = move_surfels(self.source.surface.surfels[rows], motion.matrix)
        costs, partners = match(moved, self.target.surface.surfels, self.target.surface.tree, 0.0)
        return moved, costs, partners

    def marked(self, rows: Rows) -> Bool[np.ndarray, "surfels+1"]:
        """A mask of the source `rows`, which `reverse` can index."""
        members = np.zeros(len(self.labels) + 1, bool)
        members[rows] = True
        return members

    @property
    def fit(self) -> Fit:
        return Fit(self.costs, self.vacated, self.target_costs, self.reverse)

    def body(self, rows: Rows) -> Body:
        return make_body(self.source.surface.surfels, self.source.surface.vague, rows, self.on_wheels)

    def consider(self, rows: Rows, motion: RigidTransform) -> Move:
        """The effect of giving the source `rows` this motion."""
        target, members = self.target.surface, self.marked(rows)
        moved, costs, _ = self.land(rows, motion)
        left = rows_around(target.tree, centres(self.landed[rows]), MATCH_RADIUS)
        reached = rows_around(target.tree, centres(moved), MATCH_RADIUS / 2)
        is_near = np.zeros(len(self.reverse), bool)
        is_near[reached] = is_near[left[members[self.reverse[left]]]] = True
        near = np.flatnonzero(is_near)
        others = costs_without(self.fit, members, near)
        back, partners = match(target.surfels[near], moved, build_tree(centres(moved)), 0.0)
        reverse = np.where(back < others, rows.take(partners, mode="clip"), self.reverse[near])
        target_costs = np.minimum(back, others)
        saved = (self.target_costs[near] - target_costs)[self.target.non_ground[near]]
        gains = float((self.costs[rows] - costs).sum()), float(saved.sum())
        return Move(rows, motion, moved, costs, near, target_costs, reverse, gains)

    def apply(self, move: Move, label: int) -> None:
        """Makes the move. A `label` one beyond the last is a new object."""
        self.motions[label : label + 1] = [move.motion]
        self.labels[move.rows], self.costs[move.rows], self.landed[move.rows] = label, move.costs, move.landed
        self.target_costs[move.target_rows], self.reverse[move.target_rows] = move.target_costs, move.reverse
