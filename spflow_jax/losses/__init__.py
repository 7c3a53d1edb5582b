"""Losses for one pair, unreduced: one value for each point."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from spflow_jax.constraints import Count, Natural, NonNegative, Positive
from spflow_jax.geometry.neighbours import nearest

Vectors = Float[Array, "n 3"]


@dataclass(frozen=True)
class ChamferConfig:
    smoothness_weight: NonNegative = 1.0
    curvature_weight: NonNegative = 0.3
    smoothness_neighbours: Count = 8
    laplacian_neighbours: Count = 9
    interpolation_neighbours: Count = 5


@dataclass(frozen=True)
class LossConfig:
    # `pseudo` labels are made in the step; `teacher` labels were stored with the data set.
    kind: Literal["pseudo", "teacher", "chamfer", "supervised"] = "pseudo"
    reduction: Literal["mean", "sum"] = "mean"  # Over points. Pairs are always averaged.
    scale: Positive = 1.0
    cycle_after_epoch: Natural | None = None  # From then on, the loss is averaged with cycle consistency.
    chamfer: ChamferConfig = ChamferConfig()


def lengths(vectors: Float[Array, "*rows 3"]) -> Float[Array, "*rows"]:
    """Euclidean norms, with a zero gradient at zero. NaN stays NaN."""
    squared = jnp.square(vectors).sum(axis=-1)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def label_loss(flow: Float[Array, "*rows 3"], labels: Float[Array, "*rows 3"]) -> Float[Array, "*rows"]:
    return lengths(flow - jax.lax.stop_gradient(labels))


def cycle_loss(flow: Float[Array, "*rows 3"], backward: Float[Array, "*rows 3"]) -> Float[Array, "*rows"]:
    """How far flow from the warped source, `backward`, misses the start. Only `backward` gets a gradient."""
    return label_loss(backward, -flow)


def chamfer_loss(source: Vectors, target: Vectors, flow: Vectors, config: ChamferConfig) -> Float[Array, "n"]:
    """ChamferSmoothCurvature (Wu et al., 2020) for clouds of equal size."""
    warped, target = source + flow, jnp.asarray(target)
    ahead = _nearest(warped, target, config.interpolation_neighbours)
    squared_gaps = jnp.square(target[ahead] - warped[:, None]).sum(axis=-1)
    chamfer = squared_gaps[:, 0] + jnp.square(warped[_nearest(target, warped, 1)[:, 0]] - target).sum(axis=-1)

    around = _others(source, max(config.smoothness_neighbours, config.laplacian_neighbours))
    smoothness = lengths(flow[around[:, : config.smoothness_neighbours]] - flow[:, None]).mean(axis=1)

    own_laplacian = warped[around[:, : config.laplacian_neighbours]].mean(axis=1) - warped
    target_laplacian = target[_others(target, config.laplacian_neighbours)].mean(axis=1) - target
    closeness = 1 / (squared_gaps + 1e-8)
    weights = closeness / closeness.sum(axis=1, keepdims=True)
    interpolated = (weights[..., None] * target_laplacian[ahead]).sum(axis=1)
    curvature = jnp.square(own_laplacian - interpolated).sum(axis=-1)
    return chamfer + config.smoothness_weight * smoothness + config.curvature_weight * curvature


def _others(points: Vectors, k: int) -> Int[Array, "n k"]:
    return _nearest(points, points, k + 1)[:, 1:]


def _nearest(queries: Vectors, points: Vectors, k: int) -> Int[Array, "n k"]:
    """A KD-tree on the host, so that no n × n matrix is formed."""
    clouds = jax.lax.stop_gradient((jnp.nan_to_num(queries), jnp.nan_to_num(points)))
    result = jax.ShapeDtypeStruct((len(queries), k), np.int32)
    return jax.pure_callback(partial(nearest, k=k), result, *clouds, vmap_method="sequential")
