"""The motion of one object: a wide search, then a close fit that prefers plain motions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.alignment import Side, align
from spflow_jax.geometry.balance import balanced_sample, take_surfels
from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import build_tree, rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfels import Surface, centres, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw, spread
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.methods.rigid.scene import UNSEEN_COST, Scene

Scales = Float[np.ndarray, "steps"]
Stiffness = Float[np.ndarray, "6 6"]

_TRAVEL_SPEED = (
    18.0  # Metres a second that cost half a surfel. Of two motions that fit alike, the slower wins.
)
_SEARCH_SCALES = np.repeat([0.3, 0.2, 0.1, 0.05, 0.0], 2)
_POLISH_SCALES = np.repeat([0.05, 0.0], [2, 8])
_WELL_EXPLAINED = -0.45  # A fit's cost for each surfel: what it leaves in the source, less what it saves.


class Freedom(NamedTuple):
    """How fast an object is expected to depart from the ego motion. Tilt and climb need a known vertical."""

    tilt: float  # Radians a second.
    turn: float
    climb: float  # Metres a second.

    def stiffness(self, up: Float[np.ndarray, "3"] | None, dt: float) -> Stiffness:
        """The prior's weights on a rotation vector and a shift, over `dt` seconds."""
        return _stiffness(*self, np.zeros(3) if up is None else up, dt)


_TUMBLING, _SEARCHING, DRIVING = Freedom(np.inf, 1.0, np.inf), Freedom(0.3, 1.0, 2.0), Freedom(0.1, 0.3, 0.3)


@kernel
def _stiffness(tilt: float, turn: float, climb: float, up: Float[np.ndarray, "3"], dt: float) -> Stiffness:
    stiffness, known = np.zeros((6, 6)), up[0] ** 2 + up[1] ** 2 + up[2] ** 2
    for a in range(3):
        for b in range(3):
            stiffness[a, b] = ((a == b) / turn**2 + (known * (a == b) - up[a] * up[b]) / tilt**2) / (
                2 * dt**2
            )
            stiffness[3 + a, 3 + b] = ((a == b) / _TRAVEL_SPEED**2 + up[a] * up[b] / climb**2) / (2 * dt**2)
    return stiffness


class Body:
    """Some source surfels, ready to be fitted to other scans."""

    def __init__(self, scene: Scene, rows: Rows) -> None:
        self.scene, self.rows, self.members = scene, rows, scene.marked(rows)
        self.surfels = scene.source.surface.surfels.take(rows, axis=0)
        self.tree, self._sides = build_tree(centres(self.surfels)), dict[int, Side]()

    def _side(self, most: int) -> Side:
        if most not in self._sides:
            surface = self.scene.source.surface
            rows, weights = balanced_sample(
                surface.surfels, surface.vague, self.rows, most, self.scene.on_wheels
            )
            self._sides[most] = Side(surface.surfels.take(rows, axis=0), weights, self.surfels, self.tree)
        return self._sides[most]

    def fit(
        self,
        scan: Scan,
        start: RigidTransform,
        expected: RigidTransform,
        stiffness: Stiffness,
        scales: Scales,
        most: int,
        is_close: bool = True,
    ) -> tuple[RigidTransform, float]:
        """The motion onto `scan` that `start` leads to, from `most` surfels of each side, and its cost.

        If the start `is_close`, the surfels that it hides from the scan have no say.
        """
        scene, own = self.scene, self._side(most)
        landed, unseen = centres(move_surfels(own.sample, start.matrix)), 0.0
        near = rows_around(scan.surface.tree, landed, 0.3 + scales[0])
        if is_close and scene.on_wheels and (hidden := scan.clearance(landed) < -0.7).any():
            own, unseen = own._replace(weights=own.weights * ~hidden), UNSEEN_COST * own.weights[hidden].sum()
        # In the target, surfels that something else explains have no say. Other scans are not explained yet.
        others = scene.costs_without(self.members, near) if scan is scene.target else np.ones(len(near))
        other, others = _unexplained(scan.surface, scan.non_ground, near, others, most, scene.on_wheels)
        matrix, cost, saving = align(own, other, others, start.matrix, expected.matrix, stiffness, scales)
        # A fragment must not win by landing on something larger than itself.
        return RigidTransform(matrix), cost + unseen - min(saving, 0.8 * len(self.rows))

    def search(self, reach: float, tracked: list[RigidTransform]) -> RigidTransform:
        """The best motion to the target, within `reach` metres of the ego motion.

        Unless a `tracked` motion fits, the worst-explained surfels vote among those of the target that
        nothing else explains.
        """
        scene, rows, target = self.scene, self.rows, self.scene.target
        stiffness = _SEARCHING.stiffness(self._up, scene.dt)
        fits = [self.fit(target, start, scene.ego, stiffness, _SEARCH_SCALES[4:], 48) for start in tracked]
        if all(cost > _WELL_EXPLAINED * len(rows) for _, cost in fits):
            worst = draw(scene.costs[rows] ** 2 + scene.vacated[rows] + 1e-3, 48)[0]
            voters = move_surfels(self.surfels[worst], scene.ego.matrix)
            near = rows_around(target.surface.tree, centres(voters), reach)
            unexplained = near[(scene.costs_without(self.members, near) > 0.5) & target.non_ground[near]]
            shifts = hough_votes(
                move_surfels(voters, target.upright.matrix),
                move_surfels(target.surface.surfels[spread(unexplained, 2000)], target.upright.matrix),
                reach * np.array([1, 1, 0.15 if scene.on_wheels else 1]),
                max(0.28, reach / 30),
                3,
            )
            current = scene.motions[np.bincount(scene.labels[rows]).argmax()]
            starts = [current, *map(scene.ego.shifted, shifts @ target.upright.rotation)]
            most = 48 if scene.on_wheels else 200
            fits += [
                self.fit(target, start, scene.ego, stiffness, _SEARCH_SCALES, most, False) for start in starts
            ]
        if len(fits) == 1 or not scene.on_wheels:
            return min(fits, key=lambda fit: fit[1])[0]
        return min((motion for motion, _ in fits), key=self._plain_cost)

    def _plain_cost(self, motion: RigidTransform) -> float:
        """For each surfel, with even weights. Balanced ones fit well, but rank by a few odd surfels."""
        scene, rows = self.scene, spread(self.rows, 100)
        moved, costs, partners = scene.land(rows, motion)
        # Landing on what something else explains is little gain.
        explained = 1 - scene.costs_without(self.members, np.minimum(partners, len(scene.reverse) - 1))
        travel = np.linalg.norm(moved[:, :3].mean(axis=0) - scene.ego.apply(self.surfels[:, :3].mean(axis=0)))
        # Two vehicles of one make fit each other, so speed costs too.
        return float((costs + 0.8 * (1 - costs) * explained).mean() + 0.003 * travel / scene.dt)

    def polish(self, motion: RigidTransform, most: int) -> RigidTransform:
        """A close fit. An object stays level and barely turns unless the evidence says otherwise."""
        scene, size = self.scene, len(self.rows)

        def fit(freedom: Freedom) -> tuple[RigidTransform, float]:
            return self.fit(
                scene.target, motion, scene.ego, freedom.stiffness(self._up, scene.dt), _POLISH_SCALES, most
            )

        # The errors of a large object's surfels are not independent, so the prior tightens with their number.
        driving, driving_cost = fit(Freedom(*(value * (100 / (100 + size)) ** 0.5 for value in DRIVING)))
        if scene.on_wheels and driving_cost < _WELL_EXPLAINED * size:
            return driving
        tumbling, tumbling_cost = fit(_TUMBLING)
        return (
            driving
            if driving_cost < tumbling_cost + (3 + 0.08 * size) * (1 if scene.on_wheels else 0.2)
            else tumbling
        )

    @property
    def _up(self) -> Float[np.ndarray, "3"] | None:
        return self.scene.target.up if self.scene.on_wheels else None


@kernel
def _unexplained(
    surface: Surface,
    non_ground: Bool[np.ndarray, "m"],
    near: Rows,
    costs: Float[np.ndarray, "near"],
    most: int,
    balance: bool,
) -> tuple[Side, Float[np.ndarray, "picked"]]:
    """A sample of the `near` surfels whose `costs` are high, and those costs."""
    slots, vague, count = np.empty(len(near), np.int64), np.empty(len(near), np.bool_), 0
    for i in range(len(near)):
        slots[count], vague[i] = i, surface.vague[near[i]]
        count += costs[i] > 0.3 and non_ground[near[i]]
    nearby = take_surfels(surface.surfels, near)
    picked, weights = balanced_sample(nearby, vague, slots[:count], most, balance)
    kept = np.empty(len(picked))
    for i in range(len(picked)):
        kept[i] = costs[picked[i]]
    return Side(take_surfels(nearby, picked), weights, surface.surfels, surface.tree), kept
