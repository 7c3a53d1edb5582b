"""What a loss is: `loss(outputs, batch, **options)`, and what it needs of that batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jaxtyping import Float, Int, UInt32

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.losses.config import LossConfig
from spflow_jax.plugins import resolve
from spflow_jax.types import Cloud, HostOrDevice

LOSSES = {
    "pseudo": "spflow_jax.losses.regression.pseudo",
    "teacher": "spflow_jax.losses.regression.teacher",
    "supervised": "spflow_jax.losses.regression.supervised",
    "chamfer": "spflow_jax.losses.chamfer.chamfer",
    "tiles": "spflow_jax.losses.tiles.tile_loss",
}
_LABELS = ("pseudo_labels", "teacher_labels", "true_flow")
_NEEDS = (*_LABELS, "normals", "colors")


class Batch(NamedTuple):
    """What a step sees, in metres in the frame of training. One example has the same form."""

    source: Cloud
    target: Cloud
    labels: Float[HostOrDevice, "*batch n 3"] | None = None  # Of the kind that the loss needs.
    weights: Float[HostOrDevice, "*batch n"] | None = None  # Each label's share in the loss, from 0 to 1.
    inputs: Any = None  # Arrays from the host, for the network.
    extras: Any = None  # Arrays from a custom sampler, for the loss.
    links: Int[HostOrDevice, "*batch n k"] | None = None  # For the rigid refiner.
    seed: UInt32[HostOrDevice, "*batch"] | None = None  # For a network that draws random numbers.


class Loss(NamedTuple):
    function: Callable[..., Any]
    needs: frozenset[str]


def needs[Function: Callable[..., Any]](*fields: str) -> Callable[[Function], Function]:
    """A decorator by which a loss asks for more than points.

    Args:
        fields: "normals" and "colors" fill those fields of both clouds. One of "pseudo_labels",
            "teacher_labels" and "true_flow" fills `batch.labels` and `batch.weights`.
    """
    for field in fields:
        if field not in _NEEDS:
            raise unknown_name("need of a loss", field, _NEEDS)
    if len(set(fields) & set(_LABELS)) > 1:
        raise SpflowError(f"A batch has one kind of labels, so a loss cannot need all of {fields}.")

    def declare(function: Any) -> Any:
        function.needs = frozenset(fields)
        return function

    return declare


def find_loss(config: LossConfig) -> Loss:
    """The loss that `config.kind` names, as a function of the outputs and the batch alone."""
    function = resolve(LOSSES.get(config.kind, config.kind), "loss")
    own = {"config": config.chamfer} if config.kind == "chamfer" else {}
    return Loss(partial(function, **own | config.options), getattr(function, "needs", frozenset()))
