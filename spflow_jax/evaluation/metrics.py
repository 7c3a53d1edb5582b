"""The four standard measures of scene flow error, for one pair."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.types import Vectors


class Metrics(NamedTuple):
    """The mean end-point error in metres, and three shares in [0, 1]."""

    epe: float
    acc_strict: float
    acc_relaxed: float
    outliers: float


def point_errors(flow: Vectors, truth: Vectors) -> tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    """Each point's error in metres, and relative to the length of its true flow."""
    truth = np.asarray(truth, np.float64)
    error = np.linalg.norm(np.asarray(flow) - truth, axis=-1)
    return error, error / (np.linalg.norm(truth, axis=-1) + 1e-4)


def accurate(flow: Vectors, truth: Vectors, tolerance: float = 0.1) -> Bool[np.ndarray, "n"]:
    """The points within `tolerance`, in metres or relatively. The default is that of relaxed accuracy."""
    return np.minimum(*point_errors(flow, truth)) < tolerance


def flow_metrics(flow: Vectors, truth: Vectors) -> Metrics:
    error, relative = point_errors(flow, truth)
    lesser = np.minimum(error, relative)
    inliers = (error <= 0.3) & (relative <= 0.1)  # Stated this way round, NaN is an outlier.
    return Metrics(*(float(np.mean(values)) for values in (error, lesser < 0.05, lesser < 0.1, ~inliers)))
