"""ChamferSmoothCurvature (Wu et al., 2020), the paper's rival loss."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from spflow_jax.losses.config import ChamferConfig
from spflow_jax.losses.protocol import Batch
from spflow_jax.ops import nearest
from spflow_jax.ops.dense import lengths

Vectors = Float[Array, "n 3"]


def chamfer(outputs: dict[str, Array], batch: Batch, config: ChamferConfig) -> Float[Array, "b n"]:
    """`chamfer_loss` of each pair."""
    each = jax.vmap(partial(chamfer_loss, config=config))
    return each(batch.source.points, batch.target.points, outputs["flow"])


def chamfer_loss(
    source: Vectors, target: Float[Array, "m 3"], flow: Vectors, config: ChamferConfig
) -> Float[Array, "n"]:
    """The loss of one pair of clouds in metres, as (n,) shares that add up to the published sum."""
    flow, target = jnp.asarray(flow), jnp.asarray(target)
    warped = source + flow
    ahead = nearest(warped, target, config.interpolation_neighbours)
    squared_gaps = jnp.square(target[ahead] - warped[:, None]).sum(axis=-1)
    back = jnp.square(warped[nearest(target, warped, 1)[:, 0]] - target).sum() / len(warped)

    around = _others(source, max(config.smoothness_neighbours, config.laplacian_neighbours))
    smoothness = lengths(flow[around[:, : config.smoothness_neighbours]] - flow[:, None]).mean(axis=1)

    own_laplacian = warped[around[:, : config.laplacian_neighbours]].mean(axis=1) - warped
    target_laplacian = target[_others(target, config.laplacian_neighbours)].mean(axis=1) - target
    closeness = 1 / (squared_gaps + 1e-8)
    weights = closeness / closeness.sum(axis=1, keepdims=True)
    interpolated = (weights[..., None] * target_laplacian[ahead]).sum(axis=1)
    curvature = jnp.square(own_laplacian - interpolated).sum(axis=-1)
    regularisers = config.smoothness_weight * smoothness + config.curvature_weight * curvature
    return squared_gaps[:, 0] + back + regularisers


def _others(points: Vectors, k: int) -> Int[Array, "n k"]:
    return nearest(points, points, k + 1)[:, 1:]
