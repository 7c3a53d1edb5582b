"""How well a surfel lies on the nearest surfel of another scan.

Two scans never sample a surface at the same places. Measuring to a surfel, not to its centre, keeps
the scan pattern from passing for motion, while the rims still show where a surface ends.
"""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.compiled import inlined, kernel
from spflow_jax.geometry.kdtree import Tree
from spflow_jax.geometry.packets import nearest_one
from spflow_jax.geometry.surfels import ACROSS, RADIUS, RIM, Surfels

MATCH_RADIUS = 1.0  # Metres. A point with nothing this near has no partner.
_HALF_COST = 4.0  # The squared error, in standard deviations, that costs one half.

Costs = Float[np.ndarray, "q"]
Partners = Int[np.ndarray, "q"]


@kernel
def match(queries: Surfels, surfels: Surfels, tree: Tree, scale: float) -> tuple[Costs, Partners]:
    """Each query's cost on the nearest surfel, from 0 (on it) to 1 (no partner), and that surfel's row.

    `scale`, the kernel scale, widens every tolerance, in metres.
    """
    partners, costs = find_partners(queries, tree, scale), np.ones(len(queries))
    for i, j in enumerate(partners):
        if j < len(surfels):
            error = _error(queries, i, surfels, j, scale)[0]
            costs[i] = error / (error + _HALF_COST)
    return costs, partners


@kernel
def find_partners(queries: Surfels, tree: Tree, scale: float) -> Partners:
    """The row of each query's nearest surfel, or the number of surfels if none is near."""
    return nearest_one(tree, queries, MATCH_RADIUS + 2 * scale).reshape(-1)


@kernel
def linearise(
    queries: Surfels, surfels: Surfels, partners: Partners, scale: float
) -> tuple[Costs, Float[np.ndarray, "q 2 5"]]:
    """The costs of `match`, and for solvers the error across each partner and that beyond its rim.

    Each error is a direction, a length and the slope of the cost in the length's square.
    """
    costs, errors = np.ones(len(queries)), np.zeros((len(queries), 2, 5))
    for i, j in enumerate(partners):
        if j < len(surfels):
            error, across, along, beyond, across_weight, rim_weight = _error(queries, i, surfels, j, scale)
            costs[i], slope = error / (error + _HALF_COST), _HALF_COST / (error + _HALF_COST) ** 2
            for a in range(3):
                errors[i, 0, a] = surfels[j, 3 + a]
                errors[i, 1, a] = (queries[i, a] - surfels[j, a] - across * surfels[j, 3 + a]) / along
            errors[i, 0, 3], errors[i, 0, 4] = across, slope * across_weight
            errors[i, 1, 3], errors[i, 1, 4] = beyond, slope * rim_weight * (beyond > 0)
    return costs, errors


@inlined
def _error(
    queries: Surfels, i: int, surfels: Surfels, j: int, scale: float
) -> tuple[float, float, float, float, float, float]:
    """In variances; then the ways across the surfel, along it and beyond its rim; then two weights."""
    x, y, z = queries[i, 0] - surfels[j, 0], queries[i, 1] - surfels[j, 1], queries[i, 2] - surfels[j, 2]
    across = x * surfels[j, 3] + y * surfels[j, 4] + z * surfels[j, 5]
    along = np.sqrt(max(x * x + y * y + z * z - across * across, 1e-18))
    beyond = max(along - surfels[j, RADIUS], 0.0)
    across_weight = 1 / (queries[i, ACROSS] + surfels[j, ACROSS] + scale * scale)
    rim_weight = 1 / (surfels[j, RIM] + scale * scale)
    return (
        across**2 * across_weight + beyond**2 * rim_weight,
        across,
        along,
        beyond,
        across_weight,
        rim_weight,
    )
