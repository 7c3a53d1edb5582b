"""SweepFlow's losses, which weigh each mover alike whatever its size and speed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from optax import sigmoid_binary_cross_entropy

from spflow_jax.losses.protocol import Batch, needs
from spflow_jax.models.sweep_flow import matching
from spflow_jax.models.sweep_flow.network import TileFlow
from spflow_jax.types import HostOrDevice

_NEIGHBOURHOOD = 1.5  # Metres.


class TileLabels(NamedTuple):
    """For each source sample: its own flow, its mover (0 for none), and how much it counts."""

    flow: Float[HostOrDevice, "*batch p s 3"]
    objects: Int[HostOrDevice, "*batch p s"]
    weights: Float[HostOrDevice, "*batch p s"]


def _length(vectors: Array, floor: float = 1e-4) -> Array:
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + floor**2)


def _mean(values: Array, weights: Array) -> Float[Array, ""]:
    return (values * weights).sum() / (weights.sum() + 1e-3)


@needs("teacher_labels")
def tile_loss(outputs: dict[str, Any], batch: Batch) -> tuple[Float[Array, ""], dict[str, Array]]:
    """The loss on flow, votes, affinities and `moving` against `batch.extras`, and figures for the log."""
    output: TileFlow = outputs["tiles"]
    shape = output.moving.shape
    labels = TileLabels._make(field.reshape(*shape, *field.shape[3:]) for field in batch.extras)
    dt = (batch.inputs[1].time - batch.inputs[0].time).repeat(shape[0] // len(batch.extras.flow))
    moves = labels.objects > 0
    objects = labels.objects.max(axis=-1)
    member = labels.weights * (moves & (labels.objects == objects[..., None]))
    together = (objects[:, :, None] == objects[:, None]).astype(jnp.float32)
    size = jnp.einsum("bij,bj->bi", together, (member > 0).sum(axis=-1).astype(jnp.float32))
    weights = member * jax.lax.rsqrt(size + 10)[..., None]
    pillar_weights = weights.sum(axis=-1)

    # Beyond a speed's worth of error the match is simply wrong, and says little about the weights.
    scale = jnp.sqrt(_length(labels.flow) + 0.05)
    errors = _length(output.rounds - labels.flow[:, None], 0.005)
    penalties = 0.3 * jnp.log1p(errors / 0.3) / scale[:, None]
    emphasis = 1.5 ** jnp.arange(errors.shape[1])
    flow = _mean(jnp.einsum("brps,r->bps", penalties, emphasis / emphasis.sum()), weights)

    shift = (labels.flow * member[..., None]).sum(axis=2) / (member.sum(axis=2)[..., None] + 1e-6)
    shift /= matching.voting_cell(dt)[:, None, None]
    x, y = (jax.nn.relu(1 - jnp.abs(matching.SHIFTS[:, axis] - shift[..., axis, None])) for axis in (0, 1))
    votes = _mean(-(x * y * jax.nn.log_softmax(output.shifts)).sum(axis=-1), pillar_weights)

    present = labels.weights.max(axis=-1) > 0
    pairs = sigmoid_binary_cross_entropy(output.affinities, together[:, None]).mean(axis=1)
    affinity = _mean(
        (pairs * present[:, None]).sum(axis=-1) / jnp.sqrt(together.sum(axis=-1) + 4), pillar_weights
    )

    # A lone pillar is a pedestrian or a false mover, where one of a hedge or a bus matters little.
    places = batch.inputs[0].pillars.points[:, :, 0].reshape(*shape[:2], 3)
    crowd = ((_length(places[:, :, None] - places[:, None]) < _NEIGHBOURHOOD) & present[:, None]).sum(axis=-1)
    balance = labels.weights * jax.lax.rsqrt(crowd + 1.0)[..., None]
    balance *= jnp.where(moves, 0.5 + 4 * jax.lax.rsqrt(size + 10)[..., None], 1)
    # A motion is worth reporting only if it is nearer to the label than standing still is.
    worthwhile = moves & (errors[:, -1] < _length(labels.flow))
    moving = _mean(sigmoid_binary_cross_entropy(output.moving, worthwhile), balance)

    suspects = _mean(sigmoid_binary_cross_entropy(output.suspects[..., None], moves), balance)

    said = output.moving > 0
    metrics = {
        "flow_loss": flow,
        "vote_loss": votes,
        "affinity_loss": affinity,
        "moving_loss": moving,
        "suspect_loss": suspects,
        "relative_error": _mean(errors[:, -1], weights) / (_mean(_length(labels.flow), weights) + 1e-6),
        "recall": _mean(said, weights),
        "false_share": _mean(said, labels.weights * ~moves),
    }
    return 4 * flow + 0.1 * votes + 0.05 * affinity + 4 * moving + suspects, metrics
