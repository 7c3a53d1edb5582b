"""All-pairs arithmetic, written so that XLA fuses it into single passes and never rounds it to TF32."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

_ACCELERATOR_BLOCKS = 64  # At once: few launches, and still bounded memory for a whole scan.


def coordinates(points: ArrayLike) -> Float[Array, "..."]:
    """`points` in float32, or in float64 where JAX has it enabled."""
    points = jnp.asarray(points)
    return points.astype(jnp.promote_types(points.dtype, jnp.float32))


def usable(points: Float[Array, "n d"], mask: ArrayLike | None) -> Bool[Array, "n"]:
    """The rows that are finite and, if there is a mask, true in it."""
    finite = jnp.isfinite(points).all(axis=-1)
    return finite if mask is None else finite & jnp.asarray(mask, bool)


def lengths(vectors: Float[Array, "*rows d"]) -> Float[Array, "*rows"]:
    """Euclidean norms, with a zero gradient at zero. NaN stays NaN."""
    squared = jnp.square(vectors).sum(axis=-1)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def squared_distances(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    """Between every row of `a` and every row of `b`."""
    return reduce(jnp.add, (jnp.square(u[:, None] - v) for u, v in zip(a.T, columns(b), strict=True)))


def inner_products(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    """Of every row of `a` with every row of `b`."""
    return reduce(jnp.add, (u[:, None] * v for u, v in zip(a.T, columns(b), strict=True)))


def columns(vectors: Float[Array, "m d"]) -> Float[Array, "d m"]:
    """A transpose that is stored. XLA would fold a plain one into the all-pairs loop, as strided reads."""
    return product(jnp.eye(vectors.shape[1], dtype=vectors.dtype), vectors.T)


def product(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """`a @ b` in full float32 on every device."""
    return jnp.matmul(a, b, precision="highest")


def row_argmax(scores: Float[Array, "*rows m"]) -> Int[Array, "*rows"]:
    """The first maximum of each row. On a CPU it takes two plain reductions, which vectorise."""
    in_one_pass = partial(jax.lax.argmax, axis=scores.ndim - 1, index_dtype=jnp.int32)

    def in_two_passes(scores: Array) -> Array:
        width = scores.shape[-1]
        best = scores == scores.max(axis=-1, keepdims=True)
        places = jnp.where(best, jnp.arange(width, dtype=jnp.float32), width).min(-1).astype(jnp.int32)
        # XLA may compute the scores anew for each pass and round them differently. Then none is the maximum.
        return jax.lax.cond((places < width).all(), lambda _: places, in_one_pass, scores)

    if scores.shape[-1] >= 2**24:  # Past the integers that float32 holds.
        return in_one_pass(scores)
    return jax.lax.platform_dependent(scores, cpu=in_two_passes, default=in_one_pass)


def rough_row_minimum(costs: Float[Array, "n m"]) -> tuple[Int[Array, "n"], Float[Array, "n"]]:
    """Where each row is least, and its value, to about one part in 2²³ / m.

    The column takes the place of each cost's lowest bits, so one reduction finds both. A least cost of
    exactly zero may lose its column, since subnormal numbers are flushed.
    """
    low_bits = (1 << (costs.shape[1] - 1).bit_length()) - 1
    tagged = (costs.view(jnp.int32) & ~low_bits) | jnp.arange(costs.shape[1])
    least = tagged.view(jnp.float32).min(axis=1)
    return least.view(jnp.int32) & low_bits, least


def map_blocks[Rows, Results](function: Callable[[Rows], Results], rows: Rows, size: int) -> Results:
    """Apply a row-wise function to a tree of arrays in blocks: on a CPU of `size` rows, to fit its cache."""
    count = len(jax.tree.leaves(rows)[0])
    if count <= size:
        return function(rows)

    def in_blocks(size: int, rows: Rows) -> Results:
        def split(array: Array) -> Array:
            padded = jnp.pad(array, ((0, -count % size), *[(0, 0)] * (array.ndim - 1)))
            return padded.reshape(-1, size, *array.shape[1:])

        results = jax.lax.map(function, jax.tree.map(split, rows))
        return jax.tree.map(lambda blocks: blocks.reshape(-1, *blocks.shape[2:])[:count], results)

    cpu, others = (partial(in_blocks, min(count, most)) for most in (size, size * _ACCELERATOR_BLOCKS))
    return jax.lax.platform_dependent(rows, cpu=cpu, default=others)


def map_batch[Results](function: Callable[..., Results], *batches: object) -> Results:
    """`vmap` on an accelerator. A CPU takes one example at a time, whose arrays fit its cache."""
    return jax.lax.platform_dependent(
        *batches,
        cpu=lambda *batches: jax.lax.map(lambda example: function(*example), batches),
        default=jax.vmap(function),
    )
