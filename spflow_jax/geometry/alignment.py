"""Iterative closest surfels: the local search for one rigid motion."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import Tree
from spflow_jax.geometry.matching import find_partners, linearise
from spflow_jax.geometry.matrices import invert
from spflow_jax.geometry.rigid import Matrix, Points
from spflow_jax.geometry.surfels import Surfels, move_surfels

Stiffness = Float[np.ndarray, "6 6"]

_SETTLED = 1e-3  # Metres that a step must move the body for another to follow.
_SAME_PARTNERS = 0.015  # Metres that the body may move before they are searched again.


class Side(NamedTuple):
    """Some of a thing's surfels with their weights, and all of them with their tree."""

    sample: Surfels
    weights: Float[np.ndarray, "n"]
    surfels: Surfels
    tree: Tree


@kernel
def align(
    body: Side,
    target: Side,
    other_costs: Float[np.ndarray, "m"],
    start: Matrix,
    expected: Matrix,
    stiffness: Stiffness,
    scales: Float[np.ndarray, "steps"],
) -> tuple[Matrix, float, float]:
    """The motion near `start` with the least cost: that motion, its cost, and what it saves in the target.

    The body's sample should land on the target. The target's sample should lie on the moved body, unless
    something else explains it for `other_costs`. And the motion should stay near `expected`: `stiffness`
    weighs the rotation vector and the shift of the body's centre between the two. Each scale gets one step.
    """
    sample, weights, wanted = body.sample, body.weights, target.sample
    motion, step, cost = start.copy(), 0, 0.0
    middle = np.zeros((1, 9))
    for i in range(len(sample)):
        for a in range(3):
            middle[0, a] += sample[i, a] / len(sample)
    size = 0.0
    for i in range(len(sample)):
        for a in range(3):
            size += (sample[i, a] - middle[0, a]) ** 2 / len(sample)
    previous, strayed = np.zeros(6), np.inf
    forth = back = np.empty(0, np.int64)
    home = move_surfels(middle, expected)[0]
    while True:
        scale = scales[min(step, len(scales) - 1)]
        centre = move_surfels(middle, motion)[0]
        system = np.zeros((6, 7))  # The normal equations, with the gradient as last column.

        moved, returned = move_surfels(sample, motion), move_surfels(wanted, invert(motion))
        if strayed > _SAME_PARTNERS:
            forth, back = find_partners(moved, target.tree, scale), find_partners(returned, body.tree, scale)
            strayed = 0.0
        costs, errors = linearise(moved, target.surfels, forth, scale)
        _accumulate(system, moved, centre, errors, weights, np.eye(4), 1.0)
        cost = 0.0
        for i in range(len(costs)):
            cost += weights[i] * costs[i]

        costs, errors = linearise(returned, body.surfels, back, scale)
        active, saving = target.weights.copy(), 0.0
        for i in range(len(costs)):
            saving += target.weights[i] * max(other_costs[i] - costs[i], 0.0)
            active[i] *= costs[i] < other_costs[i]
        _accumulate(system, wanted, centre, errors, active, motion, -1.0)

        departure = np.zeros(6)
        for a in range(3):
            b, c = (a + 1) % 3, (a + 2) % 3
            departure[3 + a] = centre[a] - home[a]
            for k in range(3):
                departure[a] += (motion[c, k] * expected[b, k] - motion[b, k] * expected[c, k]) / 2
        for a in range(6):
            for b in range(6):
                system[a, b] += stiffness[a, b]
                system[a, 6] += stiffness[a, b] * departure[b]
                cost += departure[a] * stiffness[a, b] * departure[b]
            # Damping keeps a direction that the surfels leave open where it started.
            system[a, a] += (1 if a >= 3 else size + 0.01) * 0.05 / (0.01 + scale * scale)
        if step >= len(scales):
            return motion, cost, saving

        eliminate(system)
        change, travel, before, shared = np.empty(6), 0.0, 1e-18, 0.0
        for a in range(6):
            change[a], weight = -system[a, 6], size if a < 3 else 1.0
            travel, before = travel + weight * change[a] ** 2, before + weight * previous[a] ** 2
            shared += weight * change[a] * previous[a]
        # A surface that slides along itself creeps in ever shorter steps. Aitken's method leaps to their sum.
        leap = 1 / max(1 - shared / before, 0.2) if shared > 0.8 * np.sqrt(travel * before) else 1.0
        for a in range(6):
            previous[a], change[a] = change[a] * (leap == 1), change[a] * leap
        motion, travel = _advance(motion, change, centre), travel * leap**2
        step, strayed = step + 1, strayed + np.sqrt(travel)
        if travel < (_SETTLED + 0.05 * scale) ** 2:
            while step < len(scales) and scales[step] == scale:
                step += 1


@kernel
def _accumulate(
    system: Float[np.ndarray, "6 7"],
    places: Points,
    centre: Float[np.ndarray, "3"],
    errors: Float[np.ndarray, "n 2 5"],
    weights: Float[np.ndarray, "n"],
    turn: Matrix,
    sign: float,
) -> None:
    """Adds the errors of `match`, whose directions `turn` brings into the target's frame."""
    row = np.empty(7)
    for i in range(len(errors)):
        x, y, z = places[i, 0] - centre[0], places[i, 1] - centre[1], places[i, 2] - centre[2]
        for part in range(2):
            weight = weights[i] * errors[i, part, 4]
            if weight == 0:
                continue
            u, v, w = errors[i, part, 0], errors[i, part, 1], errors[i, part, 2]
            for a in range(3):
                row[3 + a] = turn[a, 0] * u + turn[a, 1] * v + turn[a, 2] * w
            row[0], row[1], row[2] = y * row[5] - z * row[4], z * row[3] - x * row[5], x * row[4] - y * row[3]
            row[6] = sign * errors[i, part, 3]
            for a in range(6):
                for b in range(7):
                    system[a, b] += weight * row[a] * row[b]


@kernel
def eliminate(system: Float[np.ndarray, "n columns"]) -> None:
    """Turns B of [A B] into A⁻¹B, in place. A is positive definite, so it needs no pivoting."""
    for a in range(len(system)):
        for b in range(len(system)):
            factor = system[b, a] / system[a, a] * (a != b)
            for c in range(a + 1, system.shape[1]):
                system[b, c] -= factor * system[a, c]
        for c in range(system.shape[1] - 1, a - 1, -1):
            system[a, c] /= system[a, a]


@kernel
def _advance(motion: Matrix, change: Float[np.ndarray, "6"], centre: Float[np.ndarray, "3"]) -> Matrix:
    """The motion followed by a small turn about `centre` (by Cayley's formula) and a shift."""
    squared = (change[0] ** 2 + change[1] ** 2 + change[2] ** 2) / 4
    turn, result = np.empty((3, 3)), np.eye(4)
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        turn[a, a] = 1 - squared + change[a] ** 2 / 2
        turn[a, b] = change[a] * change[b] / 2 - change[c]
        turn[a, c] = change[a] * change[c] / 2 + change[b]
    for a in range(3):
        for b in range(4):
            result[a, b] = centre[a] + change[3 + a] if b == 3 else 0.0
            for k in range(3):
                result[a, b] += turn[a, k] / (1 + squared) * (motion[k, b] - centre[k] * (b == 3))
    return result
