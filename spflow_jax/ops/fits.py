"""Least-squares fits of planes and rigid motions. Each is an eigenvector of a small symmetric matrix."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, ArrayLike, Float

from spflow_jax.ops.dense import coordinates, product, usable
from spflow_jax.ops.neighbours import nearest


@partial(jax.jit, static_argnames="k")
def estimate_normals(
    points: ArrayLike,
    k: int = 32,
    radius: float = jnp.inf,
    queries: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Float[Array, "q 3"]:
    """Surface normals, by principal component analysis of the nearest points.

    Args:
        points: (n, 3) coordinates. Rows that are not finite take no part.
        k: The most points in a neighbourhood, the query's own included.
        radius: Points this far from the query, or further, are left out.
        queries: (q, 3) places to give normals for, by default every point.
        mask: (n,) booleans, true for the points that take part.

    Returns:
        (q, 3) unit vectors of either sign, in the frame of the points. Their direction is arbitrary where
        fewer than three points take part.
    """
    points = coordinates(points)
    queries = points if queries is None else coordinates(queries)
    rows = nearest(queries, points, k, mask)
    offsets = points[rows] - queries[:, None]
    distinct = (rows != rows[:, :1]).at[:, 0].set(True)
    counted = (distinct & (jnp.square(offsets).sum(axis=-1) < radius**2))[..., None]
    offsets = jnp.where(counted, offsets, 0)
    mean = offsets.sum(axis=1, keepdims=True) / jnp.maximum(counted.sum(axis=1, keepdims=True), 1)
    centred = jnp.where(counted, offsets - mean, 0)
    return _least_eigenvector(product(centred.mT, centred))


@jax.jit
def fit_rigid(
    source: ArrayLike, target: ArrayLike, weights: ArrayLike | None = None, stiffness: float = 0.0
) -> Float[Array, "*fits 4 4"]:
    """The rigid motion that takes each source row to its target row with the least weighted squared error.

    Args:
        source, target: (n, 3) corresponding points. Rows that are not finite take no part.
        weights: (n,) weights or a mask, or (fits, n) for several fits at once. Fits share an origin, so
            one that is 10,000 times smaller than its distance from the others should be a call of its own.
        stiffness: Holds back rotation, in weight × squared length.

    Returns:
        (4, 4) or (fits, 4, 4) matrices [[R, t], [0, 1]], with `target ≈ source @ R.T + t`. Where the points
        leave a rotation open it is the smallest one, and with no weight the motion is the identity.
    """
    source, target = coordinates(source), coordinates(target)
    weights = coordinates(jnp.ones(len(source)) if weights is None else weights)
    both = jnp.concatenate([source, target], axis=1)
    weights = weights * usable(both, None)
    overall = weights.reshape(-1, len(both)).sum(axis=0)
    both = jnp.where(overall[:, None] > 0, both, 0)
    origin = jax.lax.stop_gradient(product(overall, both) / jnp.maximum(overall.sum(), 1e-30))
    both -= origin

    mass = weights.sum(axis=-1, keepdims=True)
    means = product(weights, both) / jnp.where(mass > 0, mass, 1)
    moments = product(weights, (both[:, 3:, None] * both[:, None, :3]).reshape(-1, 9))
    hold = stiffness + 1e-6 * jnp.abs(moments).max(axis=-1) + 1e-20
    covariance = (
        moments.reshape(*mass.shape[:-1], 3, 3) - (mass * means)[..., 3:, None] * means[..., None, :3]
    )
    rotation = _nearest_rotation(covariance + hold[..., None, None] * jnp.eye(3))
    start, end = jnp.split(jnp.where(mass > 0, means + origin, 0), 2, axis=-1)
    upper = jnp.concatenate([rotation, end[..., None] - product(rotation, start[..., None])], axis=-1)
    return jnp.broadcast_to(jnp.eye(4), (*mass.shape[:-1], 4, 4)).at[..., :3, :].set(upper)


def _nearest_rotation(matrix: Float[Array, "*fits 3 3"]) -> Float[Array, "*fits 3 3"]:
    """Horn's quaternion method. Unlike an SVD, it has a gradient for symmetric shapes too."""
    trace = jnp.trace(matrix, axis1=-2, axis2=-1)[..., None, None]
    twist = (matrix - matrix.mT)[..., (2, 0, 1), (1, 2, 0)][..., None]
    form = jnp.block([[matrix + matrix.mT - trace * jnp.eye(3), twist], [twist.mT, trace]])
    quaternions = _least_eigenvector(-form)
    with jax.default_matmul_precision("highest"):
        return Rotation.from_quat(quaternions.reshape(-1, 4)).as_matrix().reshape(matrix.shape)


def _decomposed(matrix: Float[Array, "*batch d d"]) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        return jnp.linalg.eigh(matrix)


@jax.custom_jvp
def _least_eigenvector(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d"]:
    return _decomposed(matrix)[1][..., 0]


@_least_eigenvector.defjvp
def _least_eigenvector_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's own rule divides by the gap between every two eigenvalues, which is zero on a round patch.
    values, vectors = _decomposed(*primals)
    least, gaps = vectors[..., :1], values[..., :1] - values
    distinct = -gaps > 1e-6 * jnp.abs(values).max(axis=-1, keepdims=True)
    gains = jnp.where(distinct, 1 / jnp.where(distinct, gaps, 1), 0)[..., None]
    return least[..., 0], product(vectors, gains * product(vectors.mT, product(tangents[0], least)))[..., 0]
