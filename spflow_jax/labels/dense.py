"""All-pairs arithmetic, written so that XLA fuses it into single passes and never rounds it to TF32."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_ACCELERATOR_ROWS = 8192  # Few launches, and still bounded memory for a whole scan.


def squared_distances(a: Float[Array, "n 3"], b: Float[Array, "m 3"]) -> Float[Array, "n m"]:
    x, y, z = (u[:, None] - v for u, v in zip(a.T, _columns(b), strict=True))
    return x * x + y * y + z * z


def inner_products(a: Float[Array, "n 3"], b: Float[Array, "m 3"]) -> Float[Array, "n m"]:
    x, y, z = (u[:, None] * v for u, v in zip(a.T, _columns(b), strict=True))
    return x + y + z


def _columns(vectors: Float[Array, "m 3"]) -> Float[Array, "3 m"]:
    # XLA would fold a plain transpose into the all-pairs loop, whose strided reads do not vectorise.
    return product(jnp.eye(3, dtype=vectors.dtype), vectors.T)


def product(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.matmul(a, b, precision="highest")


def row_argmax(scores: Float[Array, "n m"]) -> Int[Array, "n"]:
    """`argmax` along rows as two plain reductions, which vectorise on a CPU."""
    width = scores.shape[1]
    best = scores == scores.max(axis=1, keepdims=True)
    return jnp.where(best, jnp.arange(width, dtype=jnp.float32), width - 1).min(axis=1).astype(jnp.int32)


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

    def in_blocks(size: int, rows: Rows) -> Results:
        def split(array: Array) -> Array:
            return jnp.pad(array, ((0, -count % size), (0, 0))).reshape(-1, size, array.shape[1])

        results = jax.lax.map(function, jax.tree.map(split, rows))
        return jax.tree.map(lambda blocks: blocks.reshape(-1, *blocks.shape[2:])[:count], results)

    cpu, others = (partial(in_blocks, min(count, most)) for most in (size, _ACCELERATOR_ROWS))
    return jax.lax.platform_dependent(rows, cpu=cpu, default=others)
