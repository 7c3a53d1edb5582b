"""Applying a trained network to a pair: once, as the paper does, or repeatedly to the warped source."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from spflow_jax.geometry.ego_motion import dominant_motion
from spflow_jax.geometry.neighbours import mismatch_to, nearest
from spflow_jax.geometry.sampling import is_shuffled, random_rows
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import FlowNet3D, interpolation_weights
from spflow_jax.models.graph import find_graph_on_host, stack
from spflow_jax.models.layers import gather
from spflow_jax.models.protocol import Points, Variables, apply_network, build_network
from spflow_jax.types import Vectors


class Predictor(NamedTuple):
    """The network knows one density of points: it encodes a sample of `size` and decodes every point."""

    variables: Variables
    config: ModelConfig
    size: int

    def flow(self, source: Vectors, target: Vectors) -> Vectors:
        """The (n, 3) flow of float32 clouds of any size, in metres in the frame of training."""
        rng, passes = np.random.default_rng(0), self.config.passes

        def rows(points: Vectors) -> Int[np.ndarray, "_"] | slice:
            # A ball holds its first rows, which in scan order all lie to one side.
            if passes == 1 and len(points) <= self.size and is_shuffled(points):
                return slice(None)
            return random_rows(len(points), min(len(points), self.size), rng)

        def step_from(warped: Vectors, both_ways: bool) -> Vectors:
            own, other = warped[rows(warped)], target[rows(target)]
            ahead = self._once(own, other, warped)
            # Once the clouds nearly agree, the flow back is the opposite but the network's bias is the same.
            return (ahead - self._once(other, own, warped)) / 2 if both_ways else ahead

        flow = step_from(source, both_ways=False)
        if passes == 1 or not np.isfinite(flow).all():
            return flow
        watched, mismatch = rows(source), mismatch_to(target)

        def settled(flow: Vectors, done: int) -> tuple[Vectors, float]:
            if self.config.static_tolerance and np.isfinite(flow).all():
                ego = dominant_motion(source[watched], flow[watched]).flow(source).astype(np.float32)
                # Walls show no motion along themselves, so at first everything follows the ego motion.
                tolerance = np.inf if done < passes // 4 else self.config.static_tolerance
                flow = ego + _beyond(flow - ego, tolerance)
            return flow, mismatch(source[watched] + flow[watched])

        flow, least = settled(flow, 0)
        for done in range(1, passes):
            # The later passes take ever shorter steps, which averages out the chance of each sample.
            share = 1 / max(1, 1 + (done - passes // 2) / 2)
            step = step_from(source + flow, both_ways=done >= max(passes // 2, 2))
            tried, found = settled(flow + share * step, done)
            # On unfamiliar scenes the passes could drift away, so one that fits worse does not count.
            if found < least:
                flow, least = tried, found
        return flow

    def _once(self, source: Vectors, target: Vectors, queries: Vectors) -> Vectors:
        variables, config, size = self
        module, clouds = build_network(config), [np.resize(cloud, (size, 3)) for cloud in (source, target)]
        inputs: Any
        if type(module) is FlowNet3D:
            inputs = find_graph_on_host(source, target, config, propagate=False)
            anchors = source[inputs.source.centres]
        else:
            inputs, anchors = module.host_inputs(*clouds) if hasattr(module, "host_inputs") else None, source
        encoded = _encode(variables, *stack([(*clouds, inputs)]), config)
        # One block size serves every cloud, so nothing compiles again.
        parts = queries, nearest(queries, anchors, config.propagation_neighbours)
        padded = (np.pad(part, ((0, -len(queries) % size), (0, 0))) for part in parts)
        blocks = zip(*(part.reshape(-1, 1, size, part.shape[1]) for part in padded), strict=True)
        flows = [_decode(variables, *encoded, *block, config) for block in blocks]
        return np.concatenate(jax.device_get(flows), axis=1)[0, : len(queries)]


def _beyond(motions: Vectors, tolerance: float) -> Vectors:
    """Motions well over `tolerance` as they are, and those well under it as zero."""
    excess = np.square(np.einsum("nd,nd->n", motions, motions, dtype=np.float64) / tolerance**2)
    return motions * (excess / (1 + excess)).astype(np.float32)[:, None]


@partial(jax.jit, static_argnames="config")
def _encode(variables: Variables, source: Points, target: Points, inputs: Any, config: ModelConfig) -> Any:
    """Anchor points and what to interpolate between them: FlowNet3D's features, or any other's flow."""
    if type(module := build_network(config)) is FlowNet3D:
        return module.apply(variables, source, target, inputs, method="encode")
    return source, apply_network(module, variables, source, target, inputs)[0]["flow"]


@partial(jax.jit, static_argnames="config")
def _decode(
    variables: Variables,
    anchors: Points,
    values: Float[Array, "1 a c"],
    queries: Points,
    rows: Int[Array, "1 n k"],
    config: ModelConfig,
) -> Any:
    if type(module := build_network(config)) is FlowNet3D:
        return module.apply(variables, anchors, values, queries, rows, method="decode")
    weights = interpolation_weights(gather(anchors, rows) - queries[:, :, None])
    return (weights[..., None] * gather(values, rows)).sum(axis=2)
