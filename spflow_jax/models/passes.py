"""Applying a trained network to a pair: once, as the paper does, or repeatedly to the warped source."""

from functools import partial
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from spflow_jax.geometry.ego_motion import dominant_motion
from spflow_jax.geometry.neighbours import mismatch_to
from spflow_jax.geometry.sampling import is_shuffled, random_rows
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import FlowNet3D, Variables
from spflow_jax.models.graph import Graph, Propagation, build_graph, build_propagation, stack
from spflow_jax.types import Vectors


class Predictor(NamedTuple):
    """The network knows one density of points: it encodes a sample of `size` and decodes every point."""

    variables: Variables
    config: ModelConfig
    size: int

    def flow(self, source: Vectors, target: Vectors) -> Vectors:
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
            if self.config.scenery_tolerance and np.isfinite(flow).all():
                scenery = dominant_motion(source[watched], flow[watched]).flow(source).astype(np.float32)
                # Walls show no motion along themselves, so at first everything follows the scenery.
                tolerance = np.inf if done < passes // 4 else self.config.scenery_tolerance
                flow = scenery + _beyond(flow - scenery, tolerance)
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
        graph = build_graph(source, target, config, spread=False)
        features = _encode(variables, stack([graph]), config)
        spread = build_propagation(queries, graph.source.centres, config)
        # One block size serves every cloud, so nothing compiles again.
        padded = (np.pad(part, ((0, -len(queries) % size), (0, 0))) for part in spread)
        blocks = zip(*(part.reshape(-1, 1, size, part.shape[1]) for part in padded), strict=True)
        flows = [_decode(variables, features, Propagation(*block), config) for block in blocks]
        return np.concatenate(jax.device_get(flows), axis=1)[0, : len(queries)]


def _beyond(motions: Vectors, tolerance: float) -> Vectors:
    """Motions well over `tolerance` as they are, and those well under it as zero."""
    excess = np.square(np.einsum("nd,nd->n", motions, motions, dtype=np.float64) / tolerance**2)
    return motions * (excess / (1 + excess)).astype(np.float32)[:, None]


@partial(jax.jit, static_argnames="config")
def _encode(variables: Variables, graph: Graph, config: ModelConfig) -> Float[Array, "1 c f"]:
    return cast(Array, FlowNet3D(config).apply(variables, graph, method="encode"))


@partial(jax.jit, static_argnames="config")
def _decode(
    variables: Variables, features: Array, spread: Propagation, config: ModelConfig
) -> Float[Array, "1 n 3"]:
    return cast(Array, FlowNet3D(config).apply(variables, features, spread, method="decode"))
