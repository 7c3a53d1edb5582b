"""No flow at all, which gives the other scores their scale."""

import numpy as np

from spflow_jax.types import Cloud, Vectors


def zero_flow(source: Cloud, target: Cloud) -> Vectors:
    """(n, 3) zeros."""
    return np.zeros(source.points.shape, np.float32)
