"""The cost of pairing a source point with a target point."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ott.geometry.costs import CostFn

from spflow_jax.labels.config import CostConfig
from spflow_jax.ops.dense import inner_products, squared_distances
from spflow_jax.plugins import resolve
from spflow_jax.types import Cloud

COSTS = {"paper": "spflow_jax.labels.cost.paper_cost"}


def matching_cost(warped: Cloud, target: Cloud, config: CostConfig) -> Float[Array, "n m"]:
    """The cost that `config.name` names, between every warped source point and every target point."""
    cost = resolve(COSTS.get(config.name, config.name), "cost")
    with jax.default_matmul_precision("highest"):
        if isinstance(cost, type) and issubclass(cost, CostFn):
            return cost(**config.options).all_pairs(warped.points, target.points)
        return cost(warped, target, config, **config.options)


def paper_cost(warped: Cloud, target: Cloud, config: CostConfig) -> Float[Array, "n m"]:
    """Position, plus normal and colour where their weights are not zero."""
    cost = 1 - jnp.exp(squared_distances(warped.points, target.points) * (-1 / config.position_scale))
    if config.normal_weight:
        assert warped.normals is not None and target.normals is not None
        cost += config.normal_weight * (1 - jnp.abs(inner_products(warped.normals, target.normals)))
    if config.color_weight:
        assert warped.colors is not None and target.colors is not None
        contrast = squared_distances(warped.colors, target.colors)
        cost += config.color_weight * (1 - jnp.exp(contrast * (-1 / config.color_scale)))
    return cost
