"""The motion of one object to the target: a wide search, then a close fit that prefers plain motions."""

from collections.abc import Sequence

import numpy as np

from spflow_jax.geometry.balance import take_surfels
from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matching import match
from spflow_jax.geometry.matrices import compose, departure, length, shift_by
from spflow_jax.geometry.rigid import Matrix, Points, RigidTransform
from spflow_jax.geometry.surfels import move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw, spread
from spflow_jax.methods.rigid.body import DRIVING, Body, Freedom, Search, fit_body, prior
from spflow_jax.methods.rigid.sight import TARGET, Fit, Sight, costs_without

_SEARCH_SCALES = np.repeat([0.3, 0.2, 0.1, 0.05, 0.0], 2)
_POLISH_SCALES = np.repeat([0.05, 0.0], [2, 8])
_WELL_EXPLAINED = -0.45  # A fit's cost for each surfel: what it leaves in the source, less what it saves.
_TUMBLING, _SEARCHING = Freedom(np.inf, 1.0, np.inf), Freedom(0.3, 1.0, 2.0)


@kernel
def search_motion(
    body: Body, sights: Sequence[Sight], fit: Fit, current: Matrix, velocities: Points, reach: float
) -> tuple[Matrix, float]:
    """The best motion within `reach` metres of the ego motion, and what it saves in the source.

    Unless one of the expected `velocities` fits, it starts from the `current` motion and from votes.
    """
    target, starts = sights[TARGET], [current]
    stiffness = prior(_SEARCHING, target.up if body.on_wheels else np.zeros(3), target.seconds)
    close = Search(stiffness, _SEARCH_SCALES[4:].copy(), 48, True)
    wide = Search(stiffness, _SEARCH_SCALES.copy(), 48 if body.on_wheels else 200, False)
    best, least, saved, is_explained = current, np.inf, 0.0, False
    for i in range(len(velocities) + 4):
        if i < len(velocities):
            start, search = compose(target.ego, shift_by(velocities[i] * target.seconds)), close
        else:
            if i == len(velocities) and not is_explained:
                for shift in _votes(body, target, fit, reach):
                    starts.append(compose(shift_by(shift), target.ego))
            if is_explained or i - len(velocities) >= len(starts):
                break
            start, search = starts[i - len(velocities)], wide
        motion, cost = fit_body(body, target, fit, start, target.ego, search)
        is_explained |= i < len(velocities) and cost < _WELL_EXPLAINED * len(body.rows)
        plain, saving = _plain_cost(body, target, fit, motion)
        if (plain if body.on_wheels else cost) < least:
            best, least, saved = motion, plain if body.on_wheels else cost, saving
    return best, saved


@kernel
def _votes(body: Body, target: Sight, fit: Fit, reach: float) -> Points:
    """The shifts for which the worst-explained surfels vote, among those that nothing else explains."""
    misfit = np.empty(len(body.rows))
    for i, row in enumerate(body.rows):
        misfit[i] = fit.costs[row] ** 2 + fit.vacated[row] + 1e-3
    voters = move_surfels(take_surfels(body.surfels, draw(misfit, 48)[0]), target.ego)
    near, count = rows_around(target.tree, voters, reach), 0
    for i, cost in enumerate(costs_without(fit, body.members, near)):
        near[count] = near[i]
        count += cost > 0.5 and target.non_ground[near[i]]
    others = take_surfels(target.surfels, spread(near[:count], 2000))
    climb = reach * (0.15 if body.on_wheels else 1.0)
    return hough_votes(voters, others, target.upright, (reach, reach, climb), max(0.28, reach / 30), 3)


@kernel
def _plain_cost(body: Body, target: Sight, fit: Fit, motion: Matrix) -> tuple[float, float]:
    """A motion's cost for each surfel, and what it saves in all.

    The weights are even. Balanced ones fit well, but rank by a few odd surfels.
    """
    slots, total, saved = spread(np.arange(len(body.rows)), 100), 0.0, 0.0
    moved = move_surfels(take_surfels(body.surfels, slots), motion)
    costs, partners = match(moved, target.surfels, target.tree, 0.0)
    for i, other in enumerate(costs_without(fit, body.members, partners)):
        # Landing on what something else explains is little gain.
        total += costs[i] + 0.8 * (1 - costs[i]) * (1 - other)
        saved += fit.costs[body.rows[slots[i]]] - costs[i]
    # Two vehicles of one make fit each other, so speed costs too.
    speed = length(departure(motion, target.ego, body.middle)) / target.seconds
    return total / len(slots) + 0.003 * speed, saved * len(body.rows) / len(slots)


def polish(body: Body, target: Sight, fit: Fit, motion: RigidTransform, most: int) -> RigidTransform:
    """A close fit on `most` surfels. An object stays level and barely turns unless they say otherwise."""
    size = len(body.rows)

    def fitted(freedom: Freedom) -> tuple[RigidTransform, float]:
        search = Search(
            prior(freedom, target.up * body.on_wheels, target.seconds), _POLISH_SCALES, most, True
        )
        matrix, cost = fit_body(body, target, fit, motion.matrix, target.ego, search)
        return RigidTransform(matrix), cost

    # The errors of a large object's surfels are not independent, so the prior tightens with their number.
    driving, driving_cost = fitted(Freedom(*(value * (100 / (100 + size)) ** 0.5 for value in DRIVING)))
    if body.on_wheels and driving_cost < _WELL_EXPLAINED * size:
        return driving
    tumbling, tumbling_cost = fitted(_TUMBLING)
    return (
        driving
        if driving_cost < tumbling_cost + (3 + 0.08 * size) * (1 if body.on_wheels else 0.2)
        else tumbling
    )
