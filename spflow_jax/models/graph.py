"""FlowNet3D's neighbourhoods, found in JAX or, which is quicker on a CPU, by KD-trees on the host."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from spflow_jax import ops
from spflow_jax.models.config import ModelConfig
from spflow_jax.ops.dense import map_batch
from spflow_jax.types import HostOrDevice

Points = Float[HostOrDevice, "n 3"]
Rows = Int[HostOrDevice, "*batch queries k"]


class Pyramid(NamedTuple):
    """One cloud's levels. Farthest point samples nest, so each level is a prefix of the first."""

    centres: Int[HostOrDevice, "*batch c"]  # Rows of the cloud.
    balls: tuple[Rows, ...]  # For each level, rows of the level below.
    partners: Rows | None = None  # For each point of the first balls, the other cloud's nearest.


class Graph(NamedTuple):
    source: Pyramid
    target: Pyramid
    embedding: Rows  # For each second-level source centre, the target's nearest.
    upconv: tuple[Rows, ...]  # For levels 3, 2 and 1, the nearest centres of the level above.
    propagation: Rows | None  # For each source point, the nearest first-level centres.


class _Searches(NamedTuple):
    """Builds the graph of one pair from either implementation of the two searches."""

    nearest: Callable[..., Rows]
    ball_query: Callable[..., Rows]
    config: ModelConfig

    def graph(self, source: Points, target: Points, own: Pyramid, other: Pyramid, propagate: bool) -> Graph:
        """`own` and `other` have their centres, and may have balls already."""
        config, nearest = self.config, self.nearest
        levels = [source[own.centres[:count]] for count in config.centres]
        return Graph(
            self.pyramid(source, target, own, depth=4),
            self.pyramid(target, source, other, depth=2),
            nearest(levels[1], target[other.centres[: config.centres[1]]], config.embedding_neighbours),
            tuple(nearest(levels[i], levels[i + 1], config.upconv_neighbours) for i in (2, 1, 0)),
            nearest(source, levels[0], config.propagation_neighbours) if propagate else None,
        )

    def pyramid(self, points: Points, other: Points, known: Pyramid, depth: int) -> Pyramid:
        config, partners = self.config, None
        levels = [points, *(points[known.centres[:count]] for count in config.centres)]
        balls = known.balls[:depth] or tuple(
            self.ball_query(levels[i + 1], levels[i], config.radii[i], config.ball_sizes[i])
            for i in range(depth)
        )
        if config.nearest_offsets and balls[0].size < len(points):
            partners = self.nearest(points[balls[0].ravel()], other, 1).reshape(balls[0].shape)
        elif config.nearest_offsets:
            partners = self.nearest(points, other, 1)[balls[0], 0]
        return Pyramid(known.centres, balls, partners)


@partial(jax.jit, static_argnames="config")
def find_graphs(
    source: Float[Array, "b n 3"],
    target: Float[Array, "b m 3"],
    config: ModelConfig,
    known: Pyramid | None = None,
) -> Graph:
    """The graphs of a batch, in pure JAX. `known` is the target's pyramid from an earlier search."""
    source, target = jax.lax.stop_gradient((source, target))
    sample = partial(map_batch, partial(ops.farthest_points, count=config.centres[0]))
    if known is not None:
        own = sample(source)
    else:
        # Sampling is a long chain of small steps, so both clouds share one. It never picks the padding.
        size = max(source.shape[1], target.shape[1])
        padded = [jnp.pad(c, ((0, 0), (0, size - c.shape[1]), (0, 0)), mode="edge") for c in (source, target)]
        own, other = jnp.split(sample(jnp.concatenate(padded)), 2)
        known = Pyramid(other, ())
    build = partial(_Searches(ops.nearest, ops.ball_query, config).graph, propagate=True)
    return map_batch(build, source, target, Pyramid(own, ()), known)


def find_graph_on_host(source: Points, target: Points, config: ModelConfig, propagate: bool = True) -> Graph:
    """The graph of one pair of NumPy clouds. Without `propagate` it has no rows for the source's points."""
    from spflow_jax.geometry.neighbours import ball_query, nearest  # The pure path does not wait for numba.
    from spflow_jax.geometry.sampling import farthest_points

    source, target = np.asarray(source, np.float32), np.asarray(target, np.float32)
    own, other = (Pyramid(farthest_points(cloud, config.centres[0]), ()) for cloud in (source, target))
    return _Searches(nearest, ball_query, config).graph(source, target, own, other, propagate)


def stack[Tree](examples: Sequence[Tree]) -> Tree:
    """Equally shaped graphs, or other trees of arrays, as one batch."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *examples)
