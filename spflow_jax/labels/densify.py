"""Propagate the seeds' labels to every point."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from spflow_jax.labels.config import DensifyConfig
from spflow_jax.ops.dense import map_blocks, product, squared_distances

_BLOCK_ROWS = 1024  # A block of distances stays in a CPU's cache.
_TWIN_WEIGHT = 2.0**60  # Beside this, all other weights vanish in float32, so one matrix serves both cases.


def densify(
    points: Float[Array, "n 3"],
    seeds: Float[Array, "s 3"],
    labels: Float[Array, "s c"],
    labelled: Bool[Array, "s"],
    config: DensifyConfig,
) -> Float[Array, "n c"]:
    """A point on top of seeds takes their mean label; any other, a Gaussian mean over the labelled ones."""
    counted = jnp.concatenate([labels, jnp.ones_like(labels[:, :1])], axis=1)

    def propagate(block: Float[Array, "b 3"]) -> Float[Array, "b c"]:
        reach = squared_distances(block, seeds)
        weight = jnp.exp(reach * (-1 / config.scale)) * labelled
        sums = product(jnp.where(reach < config.twin_squared_distance, _TWIN_WEIGHT, weight), counted)
        return sums[:, :-1] / (sums[:, -1:] + config.damping)

    return map_blocks(propagate, points, _BLOCK_ROWS)
