"""The network's neighbourhoods. They depend on the points alone, so the host finds them ahead of the step."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from spflow_jax.geometry.neighbours import ball_query, nearest
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.io.parallel import map_in_order
from spflow_jax.models.config import ModelConfig
from spflow_jax.types import HostOrDevice

Rows = Int[HostOrDevice, "*batch centres k"]


class Pyramid(NamedTuple):
    """One cloud's levels. Farthest point samples nest, so each level is a prefix of the first."""

    centres: Float[HostOrDevice, "*batch c 3"]
    # From each first-level centre to the points in its ball, then perhaps from those to the other cloud.
    offsets: Float[HostOrDevice, "*batch c k d"]
    balls: tuple[Rows, ...]  # For each further level, rows of the level below.


class Propagation(NamedTuple):
    """How points interpolate the first level."""

    rows: Int[HostOrDevice, "*batch n k"]
    weights: Float[HostOrDevice, "*batch n k"]


class Graph(NamedTuple):
    source: Pyramid
    target: Pyramid
    across: Rows  # For each second-level source centre, the target's nearest.
    up: tuple[Rows, ...]  # For levels 3, 2 and 1, the nearest centres of the level above.
    spread: Propagation | None  # To the source's own points. Prediction spreads to others instead.


def build_graph(
    source: Float[np.ndarray, "n 3"],
    target: Float[np.ndarray, "m 3"],
    config: ModelConfig,
    spread: bool = True,
) -> Graph:
    own, other = _pyramid(source, target, config, depth=4), _pyramid(target, source, config, depth=2)
    levels = [own.centres[:count] for count in config.centres]
    return Graph(
        source=own,
        target=other,
        across=nearest(levels[1], other.centres[: config.centres[1]], config.embedding_neighbours),
        up=tuple(nearest(levels[level], levels[level + 1], config.up_neighbours) for level in (2, 1, 0)),
        spread=build_propagation(source, own.centres, config) if spread else None,
    )


def build_propagation(
    points: Float[np.ndarray, "n 3"], centres: Float[np.ndarray, "c 3"], config: ModelConfig
) -> Propagation:
    rows = nearest(points, centres, config.spread_neighbours)
    offsets = centres.take(rows, axis=0) - points[:, None]
    closeness = 1 / np.maximum(np.sqrt(np.einsum("nkd,nkd->nk", offsets, offsets)), 1e-10)
    return Propagation(rows, (closeness / closeness.sum(axis=1, keepdims=True)).astype(np.float32))


def _pyramid(
    points: Float[np.ndarray, "n 3"], other: Float[np.ndarray, "m 3"], config: ModelConfig, depth: int
) -> Pyramid:
    points = np.asarray(points, np.float32)
    centres = points[farthest_points(points, config.centres[0])]
    levels = [points, *(centres[:count] for count in config.centres[:depth])]
    first, *further = (
        ball_query(levels[level + 1], levels[level], config.radii[level], config.ball_sizes[level])
        for level in range(depth)
    )
    offsets = points.take(first, axis=0) - centres[:, None]
    if config.nearest_offsets:
        used, places = np.unique(first, return_inverse=True)
        gaps = other[nearest(points[used], other, 1)[:, 0]] - points[used]
        # Bounded, and steepest near zero, where the last passes work.
        gaps = gaps / (0.3 + np.sqrt(np.einsum("nd,nd->n", gaps, gaps)))[:, None]
        offsets = np.concatenate([offsets, gaps.take(places, axis=0)], axis=-1, dtype=np.float32)
    return Pyramid(centres, offsets, tuple(further))


def stack[Tree](examples: Sequence[Tree]) -> Tree:
    """Equally shaped graphs, or other trees of arrays, as one batch."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *examples)


def build_graphs_on_host(
    source: Float[Array, "b n 3"], target: Float[Array, "b m 3"], config: ModelConfig, like: Graph
) -> Graph:
    """Graphs, shaped as `like`, for clouds that only exist inside a compiled step."""

    def build(sources: np.ndarray, targets: np.ndarray) -> Graph:
        pairs = zip(
            np.nan_to_num(np.asarray(sources), posinf=0, neginf=0).clip(-1e9, 1e9),
            np.asarray(targets),
            strict=True,
        )
        # The step's own check reports non-finite values; the search must only survive them.
        return stack(list(map_in_order(lambda pair: build_graph(pair[0], pair[1], config), pairs)))

    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), like)
    return jax.pure_callback(build, shapes, *jax.lax.stop_gradient((source, target)))
