"""One pure training step: predict, label, loss, update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from spflow_jax.errors import SpflowError
from spflow_jax.labels.generator import label_batch
from spflow_jax.losses import Batch, cycle_loss
from spflow_jax.losses.protocol import find_loss
from spflow_jax.models.flownet3d import FlowNet3D
from spflow_jax.models.graph import find_graphs
from spflow_jax.models.protocol import Outputs, Variables, apply_network, build_network
from spflow_jax.training.config import RunConfig
from spflow_jax.training.state import TrainState

AXIS = "devices"
Metrics = dict[str, Float[Array, ""]]
Step = Callable[[TrainState, Batch], tuple[TrainState, Metrics]]


def batch_gradients(
    variables: Variables, batch: Batch, config: RunConfig, cycle: bool
) -> tuple[Any, Variables, Metrics]:
    """On one device's pairs: the loss's gradients, the variables with new statistics, and figures to log."""
    module = build_network(config.model, AXIS)
    keys = jax.random.split(jax.random.key(0 if batch.seed is None else batch.seed[0]))

    def differentiate(
        score: Callable[[Outputs], tuple[Array, Any]], variables: Variables, *given: Any
    ) -> Any:
        def loss(params: Any) -> tuple[Array, Any]:
            outputs, after = apply_network(module, {**variables, "params": params}, *given)
            values, metrics = score(outputs)
            if jnp.ndim(values) > 1:  # One for each point.
                values = getattr(values.reshape(len(values), -1), config.loss.reduction)(axis=1)
            total = config.loss.scale * jnp.mean(values)
            return total, (outputs["flow"], after, {**metrics, "loss": total})

        return jax.grad(loss, has_aux=True)(variables["params"])

    source, target, inputs = batch.source.points, batch.target.points, batch.inputs
    if inputs is None and type(module) is FlowNet3D:
        inputs = find_graphs(source, target, config.model)
    score = partial(_score, batch=batch, config=config)
    gradients, (flow, variables, metrics) = differentiate(score, variables, source, target, inputs, keys[0])
    if not cycle:
        return gradients, variables, metrics

    # No gradient passes through P + F. The pass back waits for this one to end, and reuses its memory.
    gradients, flow = jax.lax.optimization_barrier((gradients, flow))
    if type(module) is FlowNet3D:
        inputs = find_graphs(source + flow, source, config.model, known=inputs.source)
    elif inputs is not None:
        raise SpflowError(
            "Cycle consistency runs the network on clouds that the host never sees, and this one reads "
            "inputs from the host. Set loss.cycle_after_epoch=null."
        )
    further, (_, variables, back) = differentiate(
        lambda outputs: (cycle_loss(flow, outputs["flow"]), {}),
        variables,
        source + flow,
        source,
        inputs,
        keys[1],
    )
    metrics |= {"cycle_loss": back["loss"], "loss": (metrics["loss"] + back["loss"]) / 2}
    return jax.tree.map(lambda one, other: (one + other) / 2, gradients, further), variables, metrics


def _score(outputs: Outputs, batch: Batch, config: RunConfig) -> tuple[Array, Metrics]:
    loss, metrics = find_loss(config.loss), {}
    if "pseudo_labels" in loss.needs:
        labels = label_batch(batch.source, batch.target, outputs["flow"], config.labels, batch.links)
        weights = labels.weight if batch.weights is None else labels.weight * batch.weights
        batch = batch._replace(labels=labels.flow, weights=weights)
        metrics["labelled"] = labels.matches.labelled.mean() * labels.weight.mean()
    elif batch.labels is not None and batch.weights is None:
        batch = batch._replace(weights=jnp.ones(batch.labels.shape[:-1]))
    result = loss.function(outputs, batch)
    values, own = result if isinstance(result, tuple) else (result, {})
    return values, metrics | own


def train_step(
    state: TrainState, batch: Batch, config: RunConfig, optimizer: optax.GradientTransformation, cycle: bool
) -> tuple[TrainState, Metrics]:
    """One device's side of an update. `batch` has a leading axis of parts, whose gradients are averaged."""
    statistics = dict(state.variables)
    params = statistics.pop("params")

    def accumulate(carry: tuple[Any, Any], part: Batch) -> tuple[tuple[Any, Any], Metrics]:
        statistics, total = carry
        gradients, variables, metrics = batch_gradients({**statistics, "params": params}, part, config, cycle)
        total = optax.tree.add_scale(total, 1 / config.train.accumulate, gradients)
        return ({name: variables[name] for name in statistics}, total), metrics

    start = statistics, optax.tree.zeros_like(params)
    (statistics, gradients), metrics = jax.lax.scan(accumulate, start, batch)
    gradients, metrics = jax.lax.pmean((gradients, jax.tree.map(jnp.mean, metrics)), AXIS)
    if type(build_network(config.model)) is not FlowNet3D:  # Another's statistics may be each device's own.
        statistics = jax.tree.map(_agreed, statistics)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    variables = {**statistics, "params": optax.apply_updates(params, updates)}
    return TrainState(variables, optimizer_state), {**metrics, "gradient_norm": optax.tree.norm(gradients)}


def _agreed(value: Array) -> Array:
    return (jax.lax.pmean if jnp.issubdtype(value.dtype, jnp.inexact) else jax.lax.pmax)(value, AXIS)


def parallel_step(config: RunConfig, optimizer: optax.GradientTransformation, cycle: bool = False) -> Any:
    """`train_step` under `jax.pmap`, for batches shaped (devices, parts, pairs, ...)."""
    step = partial(train_step, config=config, optimizer=optimizer, cycle=cycle)
    return jax.pmap(step, AXIS, in_axes=(None, 0), out_axes=None, donate_argnums=0)


def compile_step(step: Any, state: TrainState, batch: Batch) -> Step:
    """`parallel_step`'s result, compiled for arguments like these."""
    if jax.default_backend() != "cpu" or jax.process_count() > 1:
        return step  # Compiled ahead of time, a pmap would want every host's share of the batch.
    # The CPU's default schedule keeps more arrays alive, for a concurrency that these large operations
    # do not need: it takes half as much memory again.
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    return step.lower(state, batch).compile(options)
