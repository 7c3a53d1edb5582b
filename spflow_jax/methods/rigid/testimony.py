"""What the other scans of a log say of a moving object: where it was, and whether it ever left a place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import eliminate
from spflow_jax.geometry.balance import favour_ends, take_surfels
from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.free_space import clearance, saw_through
from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.matching import match
from spflow_jax.geometry.matrices import Vector, compose, departure, invert, length, shift_by
from spflow_jax.geometry.rigid import Matrix
from spflow_jax.geometry.surfels import RADIUS, Surfels, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw
from spflow_jax.methods.rigid.body import DRIVING, UNSEEN_COST, Body, Search, fit_body, prior
from spflow_jax.methods.rigid.sight import SOURCE, TARGET, Fit, Sight

Costs = Float[np.ndarray, "sample"]
Path = Float[np.ndarray, "places 5"]  # Each row is a time, a place and a weight.

_SCALES = np.repeat([0.2, 0.1, 0.03], 2)
_ACCELERATION = 2.0  # Metres a second squared, typically.
WALKING = 2.5  # Metres a second, at most.


class Testimony(NamedTuple):
    """Shares are of the object's surfels."""

    motion: Matrix  # From source to target, on the path that all scans agree on.
    velocity: Vector  # In the source's frame.
    gain: float  # How much better the further scans fit it moving than static, for each surfel.
    agreement: float  # The share of those scans that fit it better moving.
    wander: float  # How far from the path the scans found it: 1 is a surfel's width, and more at speed.
    vacated: float  # The share whose place, at the source's time or another, was seen empty.
    refuted: float  # The share that scans saw through where the motion puts it.


@kernel
def hear_witnesses(body: Body, sights: Sequence[Sight], fit: Fit, motion: Matrix) -> Testimony:
    """Follows a body with this motion to the target through the other witnesses, nearest in time first."""
    source, target, weights = sights[SOURCE], sights[TARGET], np.ones(len(body.rows))
    favour_ends(body.surfels, weights)
    slots = draw(weights, 48)[0]
    sample, vacated = take_surfels(body.surfels, slots), np.zeros(len(slots), np.bool_)
    path, noise = np.zeros((len(sights), 5)), 0.01 + 0.2 / len(body.rows) ** 0.5
    gain = span = agreement = refuted = 0.0
    for slot in range(TARGET, len(sights)):
        sight, found = sights[slot], motion
        if slot > TARGET:
            found = _follow(body, sample, source, sight, fit, _travel(path, sight.seconds))
        costs = _costs(sample, sight, found)
        entered = saw_through(
            source.image, source.surfels, source.tree, sample, compose(invert(sight.ego), found)
        )
        through = saw_through(sight.image, sight.surfels, sight.tree, sample, found)
        for i in range(len(slots)):
            vacated[i] |= fit.vacated[body.rows[slots[i]]] or (entered[i] and costs[i] < 0.5)
            refuted += through[i] / (len(slots) * (len(sights) - 1))
        trust, way = max(1 - costs.mean() / 0.6, 0.01) / noise, departure(found, sight.ego, body.middle)
        path[slot, 0], path[slot, 4] = sight.seconds, (trust / (1 + 2 * abs(sight.seconds))) ** 2
        path[slot, 1], path[slot, 2], path[slot, 3] = way[0], way[1], way[2]
        if slot == TARGET:  # The source's own place is as sure as the target's.
            path[SOURCE, 4] = trust**2
            continue
        moving = _seen_cost(sample, sight, found, costs)
        saved = _seen_cost(sample, sight, sight.ego, _costs(sample, sight, sight.ego)) - moving
        # The further off in time a scan is, the better it tells slow from static.
        gain, span = gain + saved * abs(sight.seconds), span + abs(sight.seconds)
        agreement += (saved > 0.03) / (len(sights) - 2)
    radius = 0.0
    for i in range(len(slots)):
        radius += min(sample[i, RADIUS], 1.0) / len(slots)
    way, wander = _travel(path, target.seconds), 0.0
    for slot in range(TARGET, len(sights)):
        wander += length(path[slot, 1:4] - _travel(path, path[slot, 0])) / (len(sights) - 1)
    own = compose(shift_by(way - path[TARGET, 1:4]), compose(invert(target.ego), motion))
    velocity, gain = way / target.seconds, gain / (span + 1e-9)
    return Testimony(
        compose(target.ego, own),
        velocity,
        gain,
        agreement,
        wander / (0.1 + 0.1 * length(velocity) + 2 * radius),
        vacated.sum() / len(slots),
        refuted,
    )


@kernel
def stays_behind(surfels: Surfels, sights: Sequence[Sight], velocity: Vector) -> Costs:
    """How much better the furthest scan fits each source surfel static than at this velocity, if at all."""
    sight = sights[len(sights) - 1]
    moved = compose(sight.ego, shift_by(velocity * sight.seconds))
    return np.maximum(_costs(surfels, sight, moved) - _costs(surfels, sight, sight.ego), 0.0)


@kernel
def _travel(path: Path, when: float) -> Vector:
    """The way from time 0 to `when` on the parabola through a path."""
    system = np.zeros((3, 6))
    system[0, 0], system[1, 1] = _ACCELERATION**-2, 1e-9
    for i in range(len(path)):
        row = (path[i, 0] ** 2 / 2, path[i, 0], 1.0, path[i, 1], path[i, 2], path[i, 3])
        for a in range(3):
            for b in range(6):
                system[a, b] += row[a] * row[b] * path[i, 4]
    eliminate(system)
    way = np.empty(3)
    for a in range(3):
        way[a] = when * (system[1, 3 + a] + system[0, 3 + a] * when / 2)
    return way


@kernel
def _follow(body: Body, sample: Surfels, source: Sight, sight: Sight, fit: Fit, travel: Vector) -> Matrix:
    """The body's motion to a witness, given about how far it travels by then."""
    when = abs(sight.seconds)
    search = Search(prior(DRIVING, sight.up, when), _SCALES.copy(), 32, True)
    for a in range(3, 6):
        search.stiffness[a, a] += 1 / (0.1 + when) ** 2
    unexplained = Fit(fit.costs, fit.vacated, fit.target_costs[:0], fit.reverse[:0])  # Only the target is.
    start, reach = compose(sight.ego, shift_by(travel)), WALKING * when
    motion = fit_body(body, sight, unexplained, start, start, search)[0]
    cost = _costs(sample, sight, motion).mean() if when > 0.25 and length(travel) < reach else 0.0
    if cost > 0.1:
        # A walker's step is lost in the spacing of the rays. So look for what stands where nothing stood.
        voters, count = move_surfels(sample, sight.ego), 0
        near = rows_around(sight.tree, voters, reach)
        others = take_surfels(sight.surfels, near)
        for i, is_new in enumerate(
            saw_through(source.image, source.surfels, source.tree, others, invert(sight.ego))
        ):
            near[count] = near[i]
            count += is_new and sight.non_ground[near[i]]
        others = take_surfels(sight.surfels, near[:count])
        for shift in hough_votes(voters, others, sight.upright, (reach, reach, 0.2 * reach), 0.2, 1):
            start = compose(shift_by(shift), sight.ego)
            other = fit_body(body, sight, unexplained, start, start, search)[0]
            if _costs(sample, sight, other).mean() < cost:
                return other
    return motion


@kernel
def _costs(sample: Surfels, sight: Sight, motion: Matrix) -> Costs:
    return match(move_surfels(sample, motion), sight.surfels, sight.tree, 0.02)[0]


@kernel
def _seen_cost(sample: Surfels, sight: Sight, motion: Matrix, costs: Costs) -> float:
    """The mean cost, where a scan that could not see a place says little against the body's being there."""
    total = 0.0
    for i, beyond in enumerate(clearance(sight.image, sample, motion)):
        total += costs[i] if beyond > -0.5 else min(costs[i], UNSEEN_COST)
    return total / len(costs)
