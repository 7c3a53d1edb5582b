"""The four standard measures of scene flow error, for one pair.

NumPy arrays are scored in float64. JAX arrays stay in JAX, so these work under `jit`, `vmap` and `grad`.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.types import HostOrDevice

Flow = Float[HostOrDevice, "n 3"]
Errors = Float[HostOrDevice, "n"]


class Metrics(NamedTuple):
    """The mean end-point error in metres, and three shares in [0, 1]: floats, or JAX scalars."""

    epe: HostOrDevice
    acc_strict: HostOrDevice
    acc_relaxed: HostOrDevice
    outliers: HostOrDevice


def point_errors(flow: Flow, truth: Flow) -> tuple[Errors, Errors]:
    """Each point's error in metres, and relative to the length of its true flow."""
    if any(getattr(each, "__array_namespace__", lambda: np)() is not np for each in (flow, truth)):
        from spflow_jax.ops.dense import coordinates, lengths  # Scoring on the host does not wait for JAX.

        truth = coordinates(truth)
        error: Errors = lengths(flow - truth)
        length: Errors = lengths(truth)
    else:
        truth = np.asarray(truth, np.float64)
        error, length = np.linalg.norm(np.asarray(flow) - truth, axis=-1), np.linalg.norm(truth, axis=-1)
    return error, error / (length + 1e-4)


def accurate(flow: Flow, truth: Flow, tolerance: float = 0.1) -> Bool[HostOrDevice, "n"]:
    """The points within `tolerance`, in metres or relatively. The default is that of relaxed accuracy."""
    error, relative = point_errors(flow, truth)
    return (error < tolerance) | (relative < tolerance)


def flow_metrics(flow: Flow, truth: Flow) -> Metrics:
    """EPE, strict and relaxed accuracy and the share of outliers, each a mean over the points.

    Args:
        flow, truth: The estimated and the true flow: (n, 3) in metres, in one frame. NumPy or JAX arrays.
    """
    error, relative = point_errors(flow, truth)
    strict, relaxed = ((error < most) | (relative < most) for most in (0.05, 0.1))
    inliers = (error <= 0.3) & (relative <= 0.1)  # Stated this way round, NaN is an outlier.
    means: list[Any] = [values.mean() for values in (error, strict, relaxed, ~inliers)]
    return Metrics(*(map(float, means) if isinstance(error, np.ndarray) else means))
