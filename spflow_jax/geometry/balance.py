"""Weights and samples that give each direction of a surface about the same say.

Only the ends of a long flank show how far it went, and only a few posts beside a guard rail.
"""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfels import Surfels
from spflow_jax.geometry.voxels import draw

_VAGUE_WEIGHT = 0.2
_MANY, _LONG, _END = 400, 6.0, 0.3  # Surfels and metres of more than a car, and the metres of an end.


@kernel
def balanced(surfels: Surfels, weights: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
    """The weights times the statistical leverage of each surfel's normal."""
    xx = yy = zz = 0.02 * weights.sum() + 1e-30
    xy = xz = yz = 0.0
    for i in range(len(weights)):
        x, y, z, weight = surfels[i, 3], surfels[i, 4], surfels[i, 5], weights[i]
        xx, yy, zz = xx + weight * x * x, yy + weight * y * y, zz + weight * z * z
        xy, xz, yz = xy + weight * x * y, xz + weight * x * z, yz + weight * y * z
    shared = np.empty(len(weights))
    for i in range(len(weights)):  # By the adjugate, which is the inverse to within a factor.
        x, y, z = surfels[i, 3], surfels[i, 4], surfels[i, 5]
        squares = (yy * zz - yz * yz) * x * x + (xx * zz - xz * xz) * y * y + (xx * yy - xy * xy) * z * z
        products = (xz * yz - xy * zz) * x * y + (xy * yz - xz * yy) * x * z + (xy * xz - xx * yz) * y * z
        shared[i] = weights[i] * (squares + 2 * products)
    return shared


@kernel
def favour_ends(surfels: Surfels, weights: Float[np.ndarray, "n"]) -> None:
    """Gives the ends of a long thing a third of the weight. From the side, it shows no other face."""
    if len(surfels) < _MANY:
        return
    axis, middle, longest = 0, 0.0, 0.0
    for a in range(3):
        low, high = np.inf, -np.inf
        for i in range(len(surfels)):
            low, high = min(low, surfels[i, a]), max(high, surfels[i, a])
        if high - low > longest:
            axis, middle, longest = a, (low + high) / 2, high - low
    is_end, total, ends = np.empty(len(surfels), np.bool_), 0.0, 1e-30
    for i in range(len(surfels)):
        is_end[i] = longest > _LONG and abs(surfels[i, axis] - middle) > longest / 2 - _END
        total, ends = total + weights[i], ends + weights[i] * is_end[i]
    for i in range(len(surfels)):
        if is_end[i]:
            weights[i] *= max(0.5 * total / ends, 1.0)


@kernel
def take_surfels(surfels: Surfels, rows: Rows) -> Surfels:
    """`surfels[rows]`, which numba takes seconds to compile."""
    taken = np.empty((len(rows), 9))
    for i in range(len(rows)):
        for a in range(9):
            taken[i, a] = surfels[rows[i], a]
    return taken


@kernel
def balanced_sample(
    surfels: Surfels, vague: Bool[np.ndarray, "n"], rows: Rows, most: int, balance: bool
) -> tuple[Rows, Float[np.ndarray, "picked"]]:
    """At most `most` of the rows, drawn evenly by weight, with weights that sum to `len(rows)`.

    `balance` suits vehicles. What tumbles needs its rotation fitted too, which even weights do better.
    """
    weights = np.empty(len(rows))
    for i in range(len(rows)):
        weights[i] = _VAGUE_WEIGHT if vague[rows[i]] else 1.0
    if balance:
        own = take_surfels(surfels, rows)
        weights = balanced(own, weights)
        favour_ends(own, weights)
    slots, shares = draw(weights, most) if len(rows) > most else (np.arange(len(rows)), weights)
    picked, scale = np.empty(len(slots), np.int64), len(rows) / shares.sum()
    for i in range(len(slots)):
        picked[i], shares[i] = rows[slots[i]], shares[i] * scale
    return picked, shares
