"""A pair of scans explained by rigid bodies, and how well each cell on either side is accounted for.

Costs run from 0 to 1 for a cell, so gains and prices are in cells explained.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.kdtree import build_tree, rows_around
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.surfaces import MATCH_RADIUS, Surfels, centres, match, move_surfels
from spflow_jax.methods.rigid.scans import ScanPair

STATIC = 0  # The label of the background.
_BALANCE = 0.3  # Of the larger of the two scans' gains, which the smaller must reach.
_CAR_LENGTH = 3.0  # Metres.


class Explanation:
    """Each source cell has the label of a body, and each body has a motion."""

    def __init__(self, pair: ScanPair, background: RigidTransform) -> None:
        self.pair, self.source, self.target = pair, pair.source.surface, pair.target.surface
        self.motions = [background]
        self.labels = np.full(len(self.source.points), STATIC)
        self._marks = np.zeros(len(self.labels) + 1, bool)
        self.rematch()

    @property
    def background(self) -> RigidTransform:
        return self.motions[STATIC]

    def rematch(self) -> None:
        """Works out the costs afresh. `claims` has the source cell that explains each target cell."""
        self.landed = self.source.surfels.copy()
        for rows in members(self.labels):
            self.landed[rows] = move_surfels(self.landed[rows], self.motions[self.labels[rows[0]]].matrix)
        with ThreadPoolExecutor(1) as pool:
            forward = pool.submit(match, self.landed, self.target.surfels, self.target.tree, 0.0)
            tree = build_tree(centres(self.landed))
            self.target_costs, self.claims, _ = match(self.target.surfels, self.landed, tree, 0.0)
        self.costs = forward.result()[0]

    def land(self, rows: Rows, motion: RigidTransform) -> tuple[Surfels, Float[np.ndarray, "rows"], Rows]:
        """Where this motion would put the source `rows`, their costs there, and their partners."""
        moved = move_surfels(self.source.surfels[rows], motion.matrix)
        costs, partners, _ = match(moved, self.target.surfels, self.target.tree, 0.0)
        return moved, costs, partners

    def among(self, rows: Rows, queries: Rows) -> Bool[np.ndarray, "queries"]:
        """`np.isin` for source cells, at a cost that does not grow with the scan."""
        self._marks[rows] = True
        found = self._marks[queries]
        self._marks[rows] = False
        return found

    def claimed_by(self, rows: Rows) -> Rows:
        """The target cells that the source `rows` explain."""
        near = rows_around(self.target.tree, centres(self.landed[rows]), MATCH_RADIUS)
        return near[self.among(rows, self.claims[near])]

    def rivals(self, rows: Rows, target_rows: Rows) -> Float[np.ndarray, "target_rows"]:
        """What target cells would cost if the source `rows` were gone."""
        return np.where(self.among(rows, self.claims[target_rows]), 1.0, self.target_costs[target_rows])

    def may_be_shadow(self, rows: Rows, travel: Points) -> bool:
        """Whether the sensor's own motion could make a lit patch of wall seem to slide by `travel`.

        It cannot if the sensor stands, nor if something as long as a car crosses its course.
        """
        points, mean = self.source.points[rows], travel.mean(axis=0)
        shift, distance = self.background.flow(points).mean(axis=0), np.linalg.norm(mean) + 1e-9
        is_long = np.ptp(points @ mean) > _CAR_LENGTH * distance
        return bool((abs(shift @ mean) / distance if is_long else np.linalg.norm(shift)) > distance / 10)

    def offer(self, rows: Rows, motion: RigidTransform, label: int, price: float) -> None:
        """Gives the rows this label and motion if each scan gains about `price` by it.

        Something that only hides or comes into view helps one scan alone, and so does not pass.
        """
        moved, costs, _ = self.land(rows, motion)
        reached = rows_around(self.target.tree, centres(moved), MATCH_RADIUS / 2)
        near = np.union1d(reached, self.claimed_by(rows))
        rivals = self.rivals(rows, near)
        back, claims, _ = match(self.target.surfels[near], moved, build_tree(centres(moved)), 0.0)
        target_costs = np.minimum(back, rivals)
        less, more = sorted(
            [(self.costs[rows] - costs).sum(), (self.target_costs[near] - target_costs).sum()]
        )
        if less + more <= 2 * price or (price > 0 and less <= max(price / 2, _BALANCE * more)):
            return
        self.motions[label : label + 1] = [motion]
        self.labels[rows], self.costs[rows], self.landed[rows] = label, costs, moved
        self.target_costs[near] = target_costs
        self.claims[near[back < rivals]] = rows[claims[back < rivals]]
