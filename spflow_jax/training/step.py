"""One pure training step: predict, label, loss, update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from spflow_jax import losses
from spflow_jax.labels.generator import label_batch
from spflow_jax.models.flownet3d import FlowNet3D, Variables
from spflow_jax.models.graph import Graph, build_graphs_on_host
from spflow_jax.training.config import RunConfig
from spflow_jax.training.pipeline import Batch
from spflow_jax.training.state import TrainState

AXIS = "devices"
Metrics = dict[str, Float[Array, ""]]
Step = Callable[[TrainState, Batch], tuple[TrainState, Metrics]]


def batch_loss(
    variables: Variables, batch: Batch, config: RunConfig, cycle: bool
) -> tuple[Float[Array, ""], tuple[Any, Metrics]]:
    """The loss on one device's pairs, with the new running statistics and figures for the log."""
    model, stats = FlowNet3D(config.model, training=True, axis_name=AXIS), variables["batch_stats"]

    def predict(graph: Graph) -> Float[Array, "b n 3"]:
        nonlocal stats
        flow, changed = model.apply({**variables, "batch_stats": stats}, graph, mutable=["batch_stats"])
        stats = changed["batch_stats"]
        return flow

    def reduce(per_point: Float[Array, "b n"]) -> Float[Array, ""]:
        return config.loss.scale * getattr(per_point, config.loss.reduction)(axis=1).mean()

    flow, source, metrics = predict(batch.graph), batch.source.points, {}
    if config.loss.kind == "chamfer":
        per_point = jax.vmap(partial(losses.chamfer_loss, config=config.loss.chamfer))(
            source, batch.target.points, flow
        )
    elif config.loss.kind == "pseudo":
        labels = label_batch(batch.source, batch.target, flow, config.labels, batch.groups)
        per_point = labels.weight * losses.label_loss(flow, labels.flow)
        metrics["labelled"] = labels.matches.labelled.mean() * labels.weight.mean()
    else:
        assert batch.labels is not None
        per_point = (1 if batch.weights is None else batch.weights) * losses.label_loss(flow, batch.labels)
    loss = reduce(per_point)
    if cycle:
        backward = predict(build_graphs_on_host(source + flow, source, config.model, like=batch.graph))
        metrics["cycle_loss"] = reduce(losses.cycle_loss(flow, backward))
        loss = (loss + metrics["cycle_loss"]) / 2
    return loss, (stats, {"loss": loss, **metrics})


def train_step(
    state: TrainState, batch: Batch, config: RunConfig, optimizer: optax.GradientTransformation, cycle: bool
) -> tuple[TrainState, Metrics]:
    """One device's side of an update. `batch` has a leading axis of parts, whose gradients are averaged."""
    params = state.variables["params"]

    def accumulate(carry: tuple[Any, Any], part: Batch) -> tuple[tuple[Any, Any], Metrics]:
        stats, total = carry
        gradients, (stats, metrics) = jax.grad(
            lambda params: batch_loss({"params": params, "batch_stats": stats}, part, config, cycle),
            has_aux=True,
        )(params)
        return (stats, optax.tree.add_scale(total, 1 / config.train.accumulate, gradients)), metrics

    start = state.variables["batch_stats"], optax.tree.zeros_like(params)
    (stats, gradients), metrics = jax.lax.scan(accumulate, start, batch)
    gradients, metrics = jax.lax.pmean((gradients, jax.tree.map(jnp.mean, metrics)), AXIS)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    variables = {"params": optax.apply_updates(params, updates), "batch_stats": stats}
    return TrainState(variables, optimizer_state), {**metrics, "gradient_norm": optax.tree.norm(gradients)}


def parallel_step(config: RunConfig, optimizer: optax.GradientTransformation, cycle: bool = False) -> Any:
    """`train_step` under `jax.pmap`, for batches shaped (devices, parts, pairs, ...)."""
    step = partial(train_step, config=config, optimizer=optimizer, cycle=cycle)
    return jax.pmap(step, AXIS, in_axes=(None, 0), out_axes=None, donate_argnums=0)


def compile_step(step: Any, state: TrainState, batch: Batch) -> Step:
    if jax.default_backend() != "cpu" or jax.process_count() > 1:
        return step  # Compiled ahead of time, a pmap would want every host's share of the batch.
    # The CPU's default schedule keeps more arrays alive, for a concurrency that these large operations
    # do not need: it takes half as much memory again.
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    return step.lower(state, batch).compile(options)
