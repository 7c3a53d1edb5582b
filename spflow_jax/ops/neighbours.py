"""Exact neighbour search. One pass over all pairs sums up each tile of points; few tiles are then opened."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from spflow_jax.ops.dense import coordinates, map_blocks, usable

_TILE = 32  # Consecutive rows, and the bits of a word.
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
    queries, tiles = _prepared(queries, points, mask)
    across = tiles.transpose(1, 2, 0)

    def search(block: Float[Array, "b d"]) -> Int[Array, "b k"]:
        if len(tiles) > 2 * k:  # The k nearest points lie in the k tiles that come nearest.
            least = _squared_distances(block, across[None]).min(axis=1)
            chosen = jnp.sort(jax.lax.top_k(-least, k)[1], axis=1)
        else:
            chosen = jnp.arange(len(tiles))[None]
        gaps = _squared_distances(block, tiles[chosen].swapaxes(1, 2)).reshape(len(block), -1)
        # Without the barrier, a slice of the result turns `top_k` into a full sort.
        closeness, places = jax.lax.optimization_barrier(jax.lax.top_k(-gaps, min(k, gaps.shape[1])))
        rows = jnp.take_along_axis(chosen, places // _TILE, axis=1) * _TILE + places % _TILE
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
    centres, tiles = _prepared(centres, points, mask)
    across, slots = tiles.transpose(1, 2, 0), jnp.arange(k)
    bits = jnp.uint32(1) << jnp.arange(_TILE, dtype=jnp.uint32)

    def search(block: Float[Array, "b d"]) -> Int[Array, "b k"]:
        inside = _squared_distances(block, across[None]) < radius**2
        words = jnp.where(inside, bits[:, None], 0).sum(axis=1, dtype=jnp.uint32)
        ends = jnp.cumsum(_ones(words), axis=1)
        tile = (ends[:, None] <= slots[:, None]).sum(axis=2, dtype=jnp.int32)
        word, end = (jnp.take_along_axis(each, tile, axis=1, mode="clip") for each in (words, ends))
        rank = slots - end + _ones(word)
        bit = (_ones(word[..., None] & (2 * bits - 1)) <= rank[..., None]).sum(axis=2, dtype=jnp.int32)
        return _filled(tile * _TILE + bit, tile < len(tiles), k)

    return map_blocks(search, centres, _block_rows(tiles))


def _prepared(
    queries: ArrayLike, points: ArrayLike, mask: ArrayLike | None
) -> tuple[Float[Array, "q d"], Float[Array, "tiles d 32"]]:
    """Points that may not be found, and those that fill the last tile, lie at infinity."""
    queries, points = jax.lax.stop_gradient((coordinates(queries), coordinates(points)))
    points = jnp.where(usable(points, mask)[:, None], points, jnp.inf)
    points = jnp.pad(points, ((0, -len(points) % _TILE), (0, 0)), constant_values=jnp.inf)
    return queries, points.reshape(-1, _TILE, points.shape[1]).swapaxes(1, 2)


def _block_rows(tiles: Array) -> int:
    return max(_BLOCK_PAIRS // (len(tiles) * _TILE), 1)


def _squared_distances(
    queries: Float[Array, "b d"], points: Float[Array, "#b d i j"]
) -> Float[Array, "b i j"]:
    gaps = (points[:, axis] - queries[:, axis, None, None] for axis in range(queries.shape[1]))
    return reduce(jnp.add, map(jnp.square, gaps))


def _ones(words: Array) -> Array:
    return jax.lax.population_count(words).astype(jnp.int32)


def _filled(rows: Int[Array, "b found"], found: Array, k: int) -> Int[Array, "b k"]:
    first = jnp.where(found[:, :1], rows[:, :1], 0)
    return jnp.concatenate([jnp.where(found, rows, first), first.repeat(k - rows.shape[1], axis=1)], axis=1)
