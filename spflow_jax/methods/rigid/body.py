"""Some source surfels as a rigid body, and its local fit to another scan."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.alignment import Side, Stiffness, align
from spflow_jax.geometry.balance import balanced_sample, take_surfels
from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.free_space import clearance
from spflow_jax.geometry.kdtree import Tree, build_tree, rows_around
from spflow_jax.geometry.matrices import Vector
from spflow_jax.geometry.rigid import Matrix
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfels import Surfels, centres, move_surfels
from spflow_jax.methods.rigid.sight import Fit, Sight, costs_without

UNSEEN_COST = 0.35  # A surfel that is hidden or leaves the view is neither explained nor refuted.
_TRAVEL_SPEED = (
    18.0  # Metres a second that cost half a surfel. Of two motions that fit alike, the slower wins.
)


class Freedom(NamedTuple):
    """How fast an object is expected to depart from the ego motion. Tilt and climb need a known vertical."""

    tilt: float  # Radians a second.
    turn: float
    climb: float  # Metres a second.


DRIVING = Freedom(0.1, 0.3, 0.3)


class Body(NamedTuple):
    rows: Rows
    members: Bool[np.ndarray, "surfels+1"]
    surfels: Surfels
    vague: Bool[np.ndarray, "rows"]
    tree: Tree
    middle: Vector
    on_wheels: bool


class Search(NamedTuple):
    """How to fit a body."""

    stiffness: Stiffness  # Holds it to the expected motion.
    scales: Float[np.ndarray, "steps"]
    most: int  # Surfels of each side.
    is_close: bool  # The start is, so the surfels that it hides from the scan have no say.


@kernel
def prior(freedom: Freedom, up: Vector, dt: float) -> Stiffness:
    """The weights on a rotation vector and a shift, over `dt` seconds. An unknown `up` is zeros."""
    stiffness, known = np.zeros((6, 6)), up[0] ** 2 + up[1] ** 2 + up[2] ** 2
    for a in range(3):
        for b in range(3):
            turning = (a == b) / freedom.turn**2 + (known * (a == b) - up[a] * up[b]) / freedom.tilt**2
            stiffness[a, b] = turning / (2 * dt**2)
            travelling = (a == b) / _TRAVEL_SPEED**2 + up[a] * up[b] / freedom.climb**2
            stiffness[3 + a, 3 + b] = travelling / (2 * dt**2)
    return stiffness


@kernel
def make_body(surfels: Surfels, vague: Bool[np.ndarray, "surfels"], rows: Rows, on_wheels: bool) -> Body:
    own, own_vague = take_surfels(surfels, rows), np.empty(len(rows), np.bool_)
    members, middle = np.zeros(len(surfels) + 1, np.bool_), np.zeros(3)
    for i, row in enumerate(rows):
        members[row], own_vague[i] = True, vague[row]
        for a in range(3):
            middle[a] += own[i, a] / len(rows)
    return Body(rows, members, own, own_vague, build_tree(centres(own)), middle, on_wheels)


@kernel
def fit_body(
    body: Body, sight: Sight, fit: Fit, start: Matrix, expected: Matrix, search: Search
) -> tuple[Matrix, float]:
    """The motion onto a scan that `start` leads to, and its cost.

    The scan's surfels have no say where `fit` explains them by something else.
    """
    slots, weights = balanced_sample(
        body.surfels, body.vague, np.arange(len(body.rows)), search.most, body.on_wheels
    )
    sample, unseen = take_surfels(body.surfels, slots), 0.0
    if search.is_close and body.on_wheels:
        for i, beyond in enumerate(clearance(sight.image, sample, start)):
            if beyond < -0.7:
                unseen, weights[i] = unseen + UNSEEN_COST * weights[i], 0.0
    near = rows_around(sight.tree, move_surfels(sample, start), 0.3 + search.scales[0])
    other, others = _unexplained(sight, near, costs_without(fit, body.members, near), search, body.on_wheels)
    own = Side(sample, weights, body.surfels, body.tree)
    motion, cost, saving = align(own, other, others, start, expected, search.stiffness, search.scales)
    # A fragment must not win by landing on something larger than itself.
    return motion, cost + unseen - min(saving, 0.8 * len(body.rows))


@kernel
def _unexplained(
    sight: Sight, near: Rows, costs: Float[np.ndarray, "near"], search: Search, balance: bool
) -> tuple[Side, Float[np.ndarray, "picked"]]:
    """A sample of the `near` surfels whose `costs` are high, and those costs."""
    slots, vague, count = np.empty(len(near), np.int64), np.empty(len(near), np.bool_), 0
    for i in range(len(near)):
        slots[count], vague[i] = i, sight.vague[near[i]]
        count += costs[i] > 0.3 and sight.non_ground[near[i]]
    nearby = take_surfels(sight.surfels, near)
    picked, weights = balanced_sample(nearby, vague, slots[:count], search.most, balance)
    kept = np.empty(len(picked))
    for i in range(len(picked)):
        kept[i] = costs[picked[i]]
    return Side(take_surfels(nearby, picked), weights, sight.surfels, sight.tree), kept
