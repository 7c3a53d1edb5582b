"""What a step changes, and the optimiser that changes it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from spflow_jax.models.flownet3d import Variables
from spflow_jax.training.config import OptimizerConfig


class TrainState(NamedTuple):
    """The same on every device, and without a device axis, so a run resumes on any number of them."""

    variables: Variables
    optimizer: Any


def learning_rate(config: OptimizerConfig, epoch_steps: int, total_steps: int) -> optax.Schedule:
    def rate(step: Int[Array, ""]) -> Float[Array, ""]:
        if config.schedule == "steps":
            share = config.decay ** (step // (config.decay_epochs * epoch_steps))
        else:
            progress = jnp.maximum(step - config.warmup_steps, 0) / max(total_steps - config.warmup_steps, 1)
            share = (1 + jnp.cos(jnp.pi * progress)) / 2
        warmed = jnp.minimum((step + 1) / (config.warmup_steps + 1), 1)
        return warmed * jnp.maximum(config.rate * share, min(config.min_rate, config.rate))

    return rate


def make_optimizer(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    # The decay passes through Adam's moments, as in PyTorch's Adam. This is not AdamW.
    return optax.chain(
        optax.add_decayed_weights(config.weight_decay),
        optax.adam(rate, config.beta1, config.beta2, config.epsilon),
    )
