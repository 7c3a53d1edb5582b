"""Losses that pull the flow towards labels. Each gives one value for each point, in metres."""

import jax
from jaxtyping import Array, Float

from spflow_jax.losses.protocol import Batch, needs
from spflow_jax.ops.dense import lengths


def label_loss(flow: Float[Array, "*rows 3"], labels: Float[Array, "*rows 3"]) -> Float[Array, "*rows"]:
    """The distance from each flow vector to its label. Only `flow` gets a gradient."""
    return lengths(flow - jax.lax.stop_gradient(labels))


def cycle_loss(flow: Float[Array, "*rows 3"], backward: Float[Array, "*rows 3"]) -> Float[Array, "*rows"]:
    """How far flow from the warped source, `backward`, misses the start. Only `backward` gets a gradient."""
    return label_loss(backward, -flow)


def _regression_to(labels: str) -> object:
    @needs(labels)
    def loss(outputs: dict[str, Array], batch: Batch) -> Float[Array, "b n"]:
        assert batch.labels is not None and batch.weights is not None
        return batch.weights * label_loss(outputs["flow"], batch.labels)

    return loss


pseudo, teacher, supervised = map(_regression_to, ("pseudo_labels", "teacher_labels", "true_flow"))
