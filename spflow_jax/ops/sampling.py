"""Farthest point sampling."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from spflow_jax.ops.dense import columns, coordinates, row_argmax, usable


@partial(jax.jit, static_argnames="count")
def farthest_points(points: ArrayLike, count: int, mask: ArrayLike | None = None) -> Int[Array, "count"]:
    """Rows that cover a cloud evenly: each is the farthest from those before it.

    Args:
        points: (n, d) coordinates. Rows that are not finite are never chosen.
        count: How many rows to choose. A shorter sample is a prefix of a longer one.
        mask: (n,) booleans, true for the rows that may be chosen.

    Returns:
        (count,) rows, starting at the first usable one, which also fills up once the cloud is used up.
    """
    points = jax.lax.stop_gradient(coordinates(points))
    valid = usable(points, mask)
    axes = columns(jnp.where(valid[:, None], points, 0))

    def pick(gaps: Float[Array, "n"], _: None) -> tuple[Float[Array, "n"], Int[Array, ""]]:
        row = row_argmax(gaps)
        return jnp.minimum(gaps, reduce(jnp.add, (jnp.square(axis - axis[row]) for axis in axes))), row

    return jax.lax.scan(pick, jnp.where(valid, jnp.inf, -1).astype(points.dtype), length=count)[1]
