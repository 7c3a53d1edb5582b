"""Exact neighbour search. One pass over all pairs sums up each tile of points; few tiles are then opened."""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from spflow_jax.ops.dense import coordinates, map_blocks, usable

_LANES = 16
_WORD = 32  # Bits.
_BLOCK_PAIRS = 2**21


@partial(jax.jit, static_argnames="k")
def nearest(
    queries: ArrayLike, points: ArrayLike, k: int, mask: ArrayLike | None = None
) -> Int[Array, "q k"]:
    """The k nearest points of each query.

    Args:
        queries: (q, d) coordinates.
        points: (n, d) coordinates in the same frame. Rows that are not finite are never found.
        k: How many to find.
        mask: (n,) booleans, true for the points that may be found.

    Returns:
        (q, k) rows of `points`, nearest first; of equally near ones, the lowest first. A short list repeats
        its first entry, and an empty one holds row 0.
    """
    # This size balances ranking the tiles against opening k of them.
    size = 1 << math.isqrt(jnp.shape(points)[0] // (3 * k)).bit_length()
    queries, tiles = _prepared(queries, points, mask, size)

    def search(block: Float[Array, "b d"]) -> Int[Array, "b k"]:
        if size > 4:  # The k nearest points lie in the k tiles that come nearest.
            least = _fold(jnp.minimum, jnp.array(jnp.inf, block.dtype), block, tiles)
            chosen = jnp.sort(jax.lax.top_k(-least, k)[1], axis=1)
        else:
            chosen = jnp.arange(len(tiles))[None]
        opened = jax.lax.optimization_barrier(tiles[chosen])  # Whole tiles are copied faster than points.
        gaps = _squared_distances(block, jnp.moveaxis(opened, 2, 0)).reshape(len(block), -1)
        # Without the barrier, a slice of the result turns `top_k` into a full sort.
        closeness, places = jax.lax.optimization_barrier(jax.lax.top_k(-gaps, min(k, gaps.shape[1])))
        rows = jnp.take_along_axis(chosen, places // size, axis=1) * size + places % size
        return _filled(rows, closeness > -jnp.inf, k)

    return map_blocks(search, queries, _block_rows(tiles))


@partial(jax.jit, static_argnames="k")
def ball_query(
    centres: ArrayLike, points: ArrayLike, radius: float, k: int, mask: ArrayLike | None = None
) -> Int[Array, "q k"]:
    """The first k points, in row order, that are closer than `radius` to each centre, as in PointNet++.

    Args:
        centres: (q, d) coordinates.
        points: (n, d) coordinates in the same frame. Rows that are not finite are never found.
        radius: In the units of the coordinates.
        k: How many to find.
        mask: (n,) booleans, true for the points that may be found.

    Returns:
        (q, k) rows of `points`. A short list repeats its first entry, and an empty one holds row 0.
    """
    centres, tiles = _prepared(centres, points, mask, _WORD)
    slots, lowest_bits = jnp.arange(k), (2 << jnp.arange(_WORD, dtype=jnp.uint32)) - 1

    def search(block: Float[Array, "b d"]) -> Int[Array, "b k"]:
        # A tile's hits are the bits of one word. Each slot finds its word by counting, then its bit.
        words = _fold(lambda word, gaps: 2 * word + (gaps < radius**2), jnp.uint32(0), block, tiles)
        ends = jnp.cumsum(_ones(words), axis=1)
        tile = jax.vmap(lambda row: jnp.searchsorted(row, slots, side="right"))(ends)
        word, end = (jnp.take_along_axis(each, tile, axis=1, mode="clip") for each in (words, ends))
        rank = slots - end + _ones(word)
        bit = (_ones(word[..., None] & lowest_bits) <= rank[..., None]).sum(axis=2, dtype=jnp.int32)
        return _filled(tile * _WORD + bit, tile < len(tiles), k)

    return map_blocks(search, centres, _block_rows(tiles))


def _prepared(
    queries: ArrayLike, points: ArrayLike, mask: ArrayLike | None, size: int
) -> tuple[Float[Array, "q d"], Float[Array, "tiles d size"]]:
    """Tiles of consecutive rows. Points that may not be found, and those that fill up, lie at infinity."""
    queries, points = jax.lax.stop_gradient((coordinates(queries), coordinates(points)))
    dtype = jnp.result_type(queries, points)
    points = jnp.where(usable(points, mask)[:, None], points, jnp.inf).astype(dtype)
    spare = -len(points) % (size * _LANES)  # Loops over a ragged number of tiles are several times slower.
    points = jnp.pad(points, ((0, spare), (0, 0)), constant_values=jnp.inf)
    return queries.astype(dtype), points.reshape(-1, size, points.shape[1]).swapaxes(1, 2)


def _fold(
    combine: Callable[[Array, Array], Array], start: Array, queries: Float[Array, "b d"], tiles: Array
) -> Shaped[Array, "b tiles"]:
    """Combines the squared distances to each tile's points, last point first, and stores none of them."""

    def step(state: Array, points: Float[Array, "d tiles"]) -> tuple[Array, None]:
        return combine(state, _squared_distances(queries, points[:, None])), None

    return jax.lax.scan(step, jnp.full((len(queries), len(tiles)), start), tiles.T, reverse=True)[0]


def _block_rows(tiles: Array) -> int:
    return max(_BLOCK_PAIRS // (len(tiles) * tiles.shape[2]), 1)


def _squared_distances(
    queries: Float[Array, "b d"], points: Float[Array, "d #b ..."]
) -> Float[Array, "b ..."]:
    queries = queries.T.reshape(len(points), -1, *[1] * (points.ndim - 2))
    return reduce(jnp.add, (jnp.square(axis - query) for axis, query in zip(points, queries, strict=True)))


def _ones(words: Array) -> Array:
    return jax.lax.population_count(words).astype(jnp.int32)


def _filled(rows: Int[Array, "b found"], found: Array, k: int) -> Int[Array, "b k"]:
    first = jnp.where(found[:, :1], rows[:, :1], 0)
    return jnp.concatenate([jnp.where(found, rows, first), first.repeat(k - rows.shape[1], axis=1)], axis=1)
