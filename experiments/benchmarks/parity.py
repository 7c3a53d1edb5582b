"""Whether an accelerator computes what the CPU computes. TF32 matrix products are the usual reason if not."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from experiments.benchmarks.recipes import first_batch
from spflow_jax.labels.generator import label_batch
from spflow_jax.losses import Batch, label_loss
from spflow_jax.models.flownet3d import FlowNet3D
from spflow_jax.models.graph import find_graph_on_host, find_graphs, stack
from spflow_jax.models.protocol import initial_variables
from spflow_jax.training.config import RunConfig

# The bounds within which this project agrees with the authors' code. Rounding may swap tied neighbours.
TOLERANCES = {
    "other_neighbours": 1e-3,
    "other_matches": 0.005,
    "label_metres": 1e-3,
    "flow_metres": 1e-4,
    "gradient_share": 0.01,
}


class Outputs(NamedTuple):
    neighbours: Int[Array, "rows"]
    partners: Int[Array, "b seeds"]
    labels: Float[Array, "b n 3"]
    flow: Float[Array, "b n 3"]
    gradient: Float[Array, "parameters"]


def outputs(config: RunConfig, batch: Batch, device: Any) -> Outputs:
    """Searches, labels and network get fixed inputs, so that a difference in one passes to no other."""
    variables = initial_variables(config.model, 0)
    pairs = zip(batch.source.points, batch.target.points, strict=True)
    batch = batch._replace(inputs=stack([find_graph_on_host(*pair, config.model) for pair in pairs]))

    def loss(params: Any, batch: Batch) -> tuple[Array, Any]:
        apply = partial(
            FlowNet3D(config.model).apply, training=True, inputs=batch.inputs, mutable=["batch_stats"]
        )
        flow = apply({**variables, "params": params}, batch.source.points, batch.target.points)[0]
        return label_loss(flow, 0.05 * batch.source.points).mean(), flow

    @jax.jit
    def compute(params: Any, batch: Batch) -> Outputs:
        labels = label_batch(batch.source, batch.target, 0 * batch.source.points, config.labels)
        gradient, flow = jax.grad(loss, has_aux=True)(params, batch)
        graph = find_graphs(batch.source.points, batch.target.points, config.model)
        return Outputs(
            ravel_pytree(graph)[0], labels.matches.partner, labels.flow, flow, ravel_pytree(gradient)[0]
        )

    return jax.device_get(compute(*jax.device_put((variables["params"], batch), device)))


def compare(found: Outputs, expected: Outputs) -> dict[str, float]:
    differences = {
        "other_neighbours": np.mean(found.neighbours != expected.neighbours),
        "other_matches": np.mean(found.partners != expected.partners),
        "label_metres": np.linalg.norm(found.labels - expected.labels, axis=-1).mean(),
        "flow_metres": np.abs(found.flow - expected.flow).max(),
        "gradient_share": np.linalg.norm(found.gradient - expected.gradient)
        / np.linalg.norm(expected.gradient),
    }
    passed = all(differences[name] <= most for name, most in TOLERANCES.items())
    return {**{name: float(value) for name, value in differences.items()}, "passed": passed}


def against_cpu(recipe: str) -> dict[str, float]:
    config, batch = first_batch(recipe)
    few = jax.tree.map(lambda array: array[:2], batch)
    return compare(outputs(config, few, jax.devices()[0]), outputs(config, few, jax.devices("cpu")[0]))
