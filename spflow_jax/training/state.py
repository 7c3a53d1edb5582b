"""What a step changes, and the optimiser that changes it."""

from typing import Any, NamedTuple

import optax
from jaxtyping import Array, Float, Int

from spflow_jax.models.protocol import Variables
from spflow_jax.training.config import OptimizerConfig


class TrainState(NamedTuple):
    """The same on every device, and without a device axis, so a run resumes on any number of them."""

    variables: Variables
    optimizer: Any


def learning_rate(config: OptimizerConfig, epoch_steps: int, total_steps: int) -> optax.Schedule:
    """The rate at each step, in JAX or NumPy as the step is: the log must not wait for a busy device."""

    def rate(step: Int[Array, ""]) -> Float[Array, ""]:
        xp = step.__array_namespace__()
        if config.schedule == "steps":
            share = config.decay ** (step // (config.decay_epochs * epoch_steps))
        else:
            progress = xp.maximum(step - config.warmup_steps, 0) / max(total_steps - config.warmup_steps, 1)
            share = (1 + xp.cos(xp.pi * progress)) / 2
        warmed = xp.minimum((step + 1) / (config.warmup_steps + 1), 1)
        return warmed * xp.maximum(config.rate * share, min(config.min_rate, config.rate))

    return rate


def make_optimizer(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    # The decay passes through Adam's moments, as in PyTorch's Adam. This is not AdamW.
    clip = [optax.clip_by_global_norm(config.clip_norm)] if config.clip_norm else []
    return optax.chain(
        *clip,
        optax.add_decayed_weights(config.weight_decay),
        optax.adam(rate, config.beta1, config.beta2, config.epsilon),
    )
