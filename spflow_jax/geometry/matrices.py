"""Rigid motions as 4 × 4 matrices, for compiled loops. Python code has `RigidTransform`."""

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Matrix

Vector = Float[np.ndarray, "3"]


@kernel
def invert(motion: Matrix) -> Matrix:
    inverse = np.eye(4)
    for a in range(3):
        for b in range(3):
            inverse[a, b] = motion[b, a]
            inverse[a, 3] -= motion[b, a] * motion[b, 3]
    return inverse


@kernel
def compose(second: Matrix, first: Matrix) -> Matrix:
    product = np.zeros((4, 4))
    for a in range(4):
        for b in range(4):
            for k in range(4):
                product[a, b] += second[a, k] * first[k, b]
    return product


@kernel
def shift_by(offset: Vector) -> Matrix:
    motion = np.eye(4)
    for a in range(3):
        motion[a, 3] = offset[a]
    return motion


@kernel
def departure(motion: Matrix, ego: Matrix, point: Vector) -> Vector:
    """How far beyond the `ego` motion a motion takes a point, in the frame that both start from."""
    own, way = compose(invert(ego), motion), np.empty(3)
    for a in range(3):
        way[a] = own[a, 0] * point[0] + own[a, 1] * point[1] + own[a, 2] * point[2] + own[a, 3] - point[a]
    return way


@kernel
def length(vector: Vector) -> float:
    return np.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)
