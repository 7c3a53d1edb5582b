"""A trained network as a flow method, for clouds of any size in any frame."""

import logging
from functools import partial
from pathlib import Path
from typing import cast

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from spflow_jax.axes import conversion, guess_axes
from spflow_jax.checkpoints import load_checkpoint
from spflow_jax.checkpoints.network import SHIPPED_WEIGHTS, Network
from spflow_jax.geometry.ground import find_ground
from spflow_jax.geometry.neighbours import mismatch_to
from spflow_jax.geometry.sampling import random_rows
from spflow_jax.geometry.scenery import dominant_motion
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import FlowNet3D, Variables
from spflow_jax.models.graph import Graph, Spread, build_graph, build_spread, stack
from spflow_jax.types import Cloud, FlowMethod, Vectors

Mask = Bool[np.ndarray, "_"]

_log = logging.getLogger(__name__)
_ONE_WAY_PASSES = 2
_LEAST_GROUND = 0.1  # Of the points, for a cloud to count as a whole sweep.
_LEAST_REACH = 40.0  # Metres.


def load_network(checkpoint: str | Path | None, axes: str | None = None) -> FlowMethod:
    """Without a checkpoint, the shipped weights. `axes` is the frame of the clouds to come.

    By default that is the frame of a checkpoint's data; the shipped network guesses it from each source.
    """
    network = load_checkpoint(SHIPPED_WEIGHTS if checkpoint is None else checkpoint)
    if axes is None and checkpoint is None:
        return lambda source, target: network_method(network, guess_axes(source.points))(source, target)
    if axes is None and network.axes is not None:
        axes = network.data_axes or network.axes
        _log.info("Taking the clouds to have the axes '%s' of the network's training data.", axes)
    return network_method(network, axes)


def network_method(network: Network, axes: str | None = None) -> FlowMethod:
    to_trained = conversion(axes, network.axes) if axes and network.axes else np.eye(3, dtype=np.float32)
    variables = jax.device_put(network.variables)

    def predict(source: Cloud, target: Cloud) -> Vectors:
        origin = source.points[0]
        start, goal = (
            ((cloud.points - origin) @ to_trained).astype(np.float32) for cloud in (source, target)
        )
        shown = _standing_near(start, goal) if len(start) > network.points else None
        if shown is None:
            return _all_passes(variables, network, start, goal) @ to_trained.T
        own = start[shown[0]]
        found = _all_passes(variables, network, own, goal[shown[1]])
        flow = dominant_motion(own, found).flow(start).astype(np.float32)
        flow[shown[0]] = found
        return flow @ to_trained.T

    return predict


def _standing_near(source: Vectors, target: Vectors) -> tuple[Mask, Mask] | None:
    """For whole sweeps, the part that networks train on. The ground and the distance follow the scenery."""
    ground = find_ground(source)
    if ground.mean() < _LEAST_GROUND:
        return None
    middle = np.median(source, axis=0)
    own, other = (np.linalg.norm(points - middle, axis=1) for points in (source, target))
    reach = max(_LEAST_REACH, np.quantile(own, 0.9))
    shown = ~ground & (own < reach), ~find_ground(target) & (other < reach)
    return shown if shown[0].any() and shown[1].any() else None


def _all_passes(variables: Variables, network: Network, source: Vectors, target: Vectors) -> Vectors:
    rng, passes = np.random.default_rng(0), network.config.passes

    def rows(points: Vectors) -> Int[np.ndarray, "_"] | slice:
        # The network knows one density of points: it encodes such a sample and decodes every point.
        return random_rows(len(points), network.points, rng) if len(points) > network.points else slice(None)

    def step_from(warped: Vectors, both_ways: bool) -> Vectors:
        own, other = warped[rows(warped)], target[rows(target)]
        ahead = _one_pass(variables, network, own, other, warped)
        if not both_ways:
            return ahead
        # Once the clouds nearly agree, the flow back is the opposite but the network's bias is the same.
        return (ahead - _one_pass(variables, network, other, own, warped)) / 2

    flow = step_from(source, both_ways=False)
    if passes == 1 or not np.isfinite(flow).all():
        return flow
    watched, mismatch = rows(source), mismatch_to(target)
    least = mismatch(source[watched] + flow[watched])
    for done in range(1, passes):
        # The later passes take ever shorter steps, which averages out the chance of each sample.
        share = 1 / max(1, 1 + (done - passes // 2) / 2)
        tried = flow + share * step_from(source + flow, both_ways=done >= _ONE_WAY_PASSES)
        # On unfamiliar scenes the passes could drift away, so one that fits worse does not count.
        if (found := mismatch(source[watched] + tried[watched])) < least:
            flow, least = tried, found
    return flow


def _one_pass(
    variables: Variables, network: Network, source: Vectors, target: Vectors, queries: Vectors
) -> Vectors:
    config = network.config
    size = network.points  # One block size serves every cloud: nothing compiles again.
    graph = build_graph(source, target, config, spread=False)
    features = _encode(variables, stack([graph]), config)
    padded = np.pad(queries, ((0, -len(queries) % size), (0, 0)), mode="edge")
    flows = [
        _decode(variables, features, stack([build_spread(block, graph.source.centres, config)]), config)
        for block in padded.reshape(-1, size, 3)
    ]
    return np.concatenate(jax.device_get(flows), axis=1)[0, : len(queries)]


@partial(jax.jit, static_argnames="config")
def _encode(variables: Variables, graph: Graph, config: ModelConfig) -> Float[Array, "1 c f"]:
    return cast(Array, FlowNet3D(config).apply(variables, graph, method="encode"))


@partial(jax.jit, static_argnames="config")
def _decode(
    variables: Variables, features: Array, spread: Spread, config: ModelConfig
) -> Float[Array, "1 n 3"]:
    return cast(Array, FlowNet3D(config).apply(variables, features, spread, method="decode"))
