"""The bounded sample that a baseline fits, so that its cost stops growing with the cloud."""

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.sampling import random_rows


def at_most(points: Float[np.ndarray, "n 3"], count: int) -> Float[np.ndarray, "k 3"]:
    """All the points, or a seeded random `count` of them, in float64."""
    if len(points) > count:
        points = points[random_rows(len(points), count, np.random.default_rng(0))]
    return points.astype(np.float64)
