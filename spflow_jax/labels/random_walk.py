"""Smooth raw labels by a random walk among the source points."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from spflow_jax.labels.config import LabelConfig, WalkConfig
from spflow_jax.labels.matches import Matched
from spflow_jax.ops.dense import product, squared_distances

Flow = Float[Array, "n 3"]


def refine_by_walk(pair: Matched, config: LabelConfig) -> Flow:
    """The paper's refiner, which labels the seeds."""
    return random_walk(pair.seeds.points, pair.raw, pair.matches.labelled, config.walk)


def random_walk(
    points: Float[Array, "n 3"], raw: Flow, labelled: Bool[Array, "n"], config: WalkConfig
) -> Flow:
    """Labelled points blend their own label with their neighbours'; the others take their neighbours'."""
    if config.steps == 0:
        return raw
    known = labelled[:, None].astype(raw.dtype)
    affinity = jnp.exp(squared_distances(points, points) * (-1 / config.scale))
    affinity = affinity.at[jnp.diag_indices(len(points))].set(0)
    degree = product(affinity, known) + config.damping

    def average(labels: Flow) -> Flow:
        return product(affinity, known * labels) / degree

    def step(labels: Flow) -> Flow:
        own_share = known * (1 - config.smoothing)
        return (1 - own_share) * average(labels) + own_share * raw

    if config.steps == "infinite":
        # Unlabelled rows feed nothing back, so one more step settles them once the others have converged.
        return step(_fixed_point(step, raw, config.smoothing, config.tolerance))
    return jax.lax.fori_loop(0, config.steps, lambda _, labels: step(labels), raw)


def _fixed_point(step: Callable[[Flow], Flow], start: Flow, radius: float, tolerance: float) -> Flow:
    """Chebyshev iteration for an affine `step` whose eigenvalues are real and within ±radius."""
    shrinkage = radius / (1 + math.sqrt(1 - radius**2))
    count = math.ceil(math.log(tolerance / 2) / math.log(shrinkage))

    def accelerate(_: int, state: tuple[Flow, Flow, Array]) -> tuple[Flow, Flow, Array]:
        previous, current, weight = state
        weight = 1 / (1 - radius**2 * weight / 4)
        return current, previous + weight * (step(current) - previous), weight

    return jax.lax.fori_loop(1, count, accelerate, (start, step(start), jnp.float32(2)))[1]
